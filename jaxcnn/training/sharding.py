"""How a training step is divided among devices, and into microbatches."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, prod
from typing import Any

import jax
import optax
from jax import lax
from jax.sharding import PartitionSpec

from jaxcnn.model.summary import Summary
from jaxcnn.run import sharding

ACCELERATOR_CORES = 200  # An accelerator is about as fast as so many cores.
# On a CPU, a batch with more activations than this is cut up, to bound the memory.
MICROBATCH_ACTIVATIONS = 32_000_000
ACTIVATIONS_PER_PARAMETER = 6


@dataclass(frozen=True)
class TrainSharding(sharding.Sharding):
    microbatch_size: int | None = None  # set when the batch's gradient is a sum of smaller ones
    unpadded_size: int | None = None  # set when BatchNorm or Dropout must not see padding

    def unpadded(self, batch: Any) -> Any:
        if self.unpadded_size is None:
            return batch
        real = jax.tree.map(lambda array: array[: self.unpadded_size], batch)
        return lax.with_sharding_constraint(real, PartitionSpec(sharding.BATCH))

    def accumulated(self, function: Callable) -> Callable:
        """`function(params, batch)`, summed over microbatches if the model allows."""
        size = self.microbatch_size
        return optax.microbatch(function, 1, size) if size else function


def for_training(model: Summary, batch_size: int, tuned: bool) -> TrainSharding:
    """Use every device that JAX has. The CPU kernels, if `tuned`, share out their own work."""
    devices, cores = sharding.all_devices(), sharding.core_count()
    on_cpu, shard = devices[0].platform == "cpu", ceil(batch_size / len(devices))
    work = shard * model.work // (cores if on_cpu else ACCELERATOR_CORES)
    per_call = sharding.batches_per_call(batch_size * prod(model[0].input_shape), work)
    if on_cpu and not tuned:  # `Program.loops` says why.
        per_call = 1
    if not all(row.node.frozen or row.node.layer.separable for row in model):
        unpadded = batch_size if batch_size % len(devices) else None
        return TrainSharding(devices, shard, per_call, unpadded_size=unpadded)
    # Each microbatch's gradient is added to the others, so large weights need large microbatches.
    room = max(MICROBATCH_ACTIVATIONS, ACTIVATIONS_PER_PARAMETER * model.parameters)
    fitting = max(cores, room // model.activations)
    sizes = [n for n in range(max(cores, fitting // 4), fitting + 1) if shard % n == 0]
    is_split = tuned and shard > fitting
    return TrainSharding(devices, shard, per_call, max(sizes, default=None) if is_split else None)


def vmap_width(model: Summary, batch_size: int) -> int:
    """How many runs to train side by side. One alone keeps a CPU busy."""
    fitting = sharding.ACCELERATOR_ACTIVATIONS // (batch_size * model.activations)
    return 1 if sharding.all_devices()[0].platform == "cpu" else max(1, min(fitting, 64))

"""How a training step is divided among devices, and into microbatches that fit a core's cache."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, prod, sqrt
from typing import Any

import jax
import optax
from jax import lax
from jax.flatten_util import ravel_pytree
from jax.sharding import PartitionSpec

from jaxcnn.model.summary import Summary
from jaxcnn.ops.tuned import BATCH, shared_out
from jaxcnn.run import sharding

# What each core adds to the exchange of gradients, in multiply-adds: a wait, and the gradients.
WORK_PER_EXCHANGE = 2_000_000
WORK_PER_PARAMETER = 20
ACCELERATOR_CORES = 200  # An accelerator is about as fast as so many cores.


@dataclass(frozen=True)
class TrainSharding(sharding.Sharding):
    microbatch_size: int | None = None  # set when every core can find its shard's gradient alone
    unpadded_size: int | None = None  # set when BatchNorm or Dropout must not see padding

    def unpadded(self, batch: Any) -> Any:
        size = self.unpadded_size
        return jax.tree.map(lambda array: shared_out(array[:size], 0), batch) if size else batch

    def accumulated(self, function: Callable) -> Callable:
        """`function(params, batch)`, summed over microbatches and devices if the model allows."""
        if self.microbatch_size is None:
            return function
        if self.microbatch_size < self.shard_size:
            function = optax.microbatch(function, 1, self.microbatch_size)
        if len(self.devices) == 1:
            return function

        def total(params: Any, shard: Any) -> Any:
            # Cores wait for each other once for every array that they exchange, so make it one.
            numbers, unravel = ravel_pytree(function(params, shard))
            return unravel(lax.psum(numbers, BATCH))

        whole, sharded = PartitionSpec(), PartitionSpec(BATCH)
        return jax.shard_map(total, in_specs=(whole, sharded), out_specs=whole, check_vma=False)


def for_training(model: Summary, batch_size: int) -> TrainSharding:
    """Use every device that JAX has. If that is one CPU, use as many cores as are faster."""
    devices = sharding.all_devices()
    on_cpu = devices[0].platform == "cpu"
    # On n cores a step takes work / n + exchange · n, which is least at n = √(work / exchange).
    exchange = WORK_PER_EXCHANGE + WORK_PER_PARAMETER * model.parameters
    if on_cpu and len(devices) == 1:
        best = round(sqrt(batch_size * model.work / exchange))
        count = max(1, min(best, sharding.core_count(), batch_size))
        devices = sharding.cores(ceil(batch_size / ceil(batch_size / count)))
    shard = ceil(batch_size / len(devices))  # Padding evens out the shards.
    work = shard * model.work // (1 if on_cpu else ACCELERATOR_CORES)
    per_call = sharding.batches_per_call(batch_size * prod(model[0].input_shape), work)
    if not all(row.node.frozen or row.node.layer.separable for row in model):
        unpadded = batch_size if batch_size % len(devices) else None
        return TrainSharding(devices, shard, per_call, unpadded_size=unpadded)
    fitting = max(1, min(shard, sharding.CORE_ACTIVATIONS // model.activations))
    microbatch = max(size for size in range(1, fitting + 1) if shard % size == 0)
    # Each microbatch's gradient must be added to the others, which is much like an exchange.
    microbatch = microbatch if microbatch * model.work > 2 * len(devices) * exchange else shard
    return TrainSharding(devices, shard, per_call, microbatch if on_cpu else None)


def vmap_width(model: Summary, batch_size: int) -> int:
    """How many runs to train side by side. One alone keeps a CPU busy."""
    fitting = sharding.ACCELERATOR_ACTIVATIONS // (batch_size * model.activations)
    return 1 if sharding.all_devices()[0].platform == "cpu" else max(1, min(fitting, 64))

"""Which devices work on a batch, and in what portions.

XLA can spread each operation over a CPU's cores, but then the data moves between their caches
at every operation. It is faster to treat each core as a device with its own share of the
images. The program is still written for the whole batch: the compiler inserts the sums across
devices, so batch norm, dropout and a user's own layer mean what they do on one device. A model
with none of those lets each core work alone until the gradients are added up.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import ceil, prod, sqrt
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxcnn.hardware.costs import cost_of
from jaxcnn.hardware.devices import (
    all_devices,
    calling_thread,
    core_count,
    cores,
    is_own,
    own_devices,
)
from jaxcnn.layers.base import Layer, Shape
from jaxcnn.ops.tuned import BATCH

# What each core adds to the exchange of gradients: a wait, and the gradients themselves.
WORK_PER_EXCHANGE = 2_000_000
WORK_PER_PARAMETER = 20
# Each call touches fresh memory, so calls should be long; but progress and checkpoints wait.
WORK_PER_CALL = 48_000_000_000  # for each core: two or three seconds
ACCELERATOR_CORES = 200  # about as fast as so many cores
BYTES_PER_CALL = 4_000_000
# The activations that a device works on at a time. On a CPU, more would fall out of the cache.
CORE_ACTIVATIONS = 1_000_000
ACCELERATOR_ACTIVATIONS = 200_000_000

# A small network's kernels take less time to run than to launch. With convolutions and loops
# added to what XLA may record in a CUDA graph, a whole call is one launch.
_CUDA_GRAPHS = {
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,"
    "DYNAMIC_SLICE_FUSION,CONVOLUTION,WHILE",
    "xla_gpu_graph_min_graph_size": 1,
}
# XLA aborts the process when one core has waited 40 s for another, as after Ctrl-Z or sleep.
_PATIENCE = {"xla_cpu_collective_call_terminate_timeout_seconds": 1_000_000}
# Splitting a loop among threads only costs time when they are all busy.
_SERIAL: dict[str, Any] = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


@dataclass(frozen=True)
class Placement:
    devices: tuple[Any, ...]  # that share each batch
    batch_size: int  # with any fillers
    batches_per_call: int
    pieces: int | None = None  # in which each core takes its share, if it can work alone
    counted: int | None = None  # the batch without fillers, if layers would notice them

    @property
    def capacity(self) -> tuple[int, int]:
        return self.batches_per_call, self.batch_size

    @property
    def on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    @property
    def is_shared(self) -> bool:
        return len(self.devices) > 1

    @property
    def own_images(self) -> slice:
        """The part of each batch that is for this host's devices."""
        share = self.batch_size // len(self.devices)
        places = [place for place, device in enumerate(self.devices) if is_own(device)]
        return slice(places[0] * share, (places[-1] + 1) * share)

    def jit(self, function: Callable, whole_results: bool = False) -> Callable:
        if not self.is_shared:
            is_gpu = self.devices[0].platform == "gpu"
            return jax.jit(function, compiler_options=_CUDA_GRAPHS if is_gpu else None)

        def on_devices(*arguments: Any) -> Any:
            with jax.sharding.use_abstract_mesh(_sharding(self.devices).mesh.abstract_mesh):
                return function(*arguments)

        options = _PATIENCE | (_SERIAL if len(self.devices) >= core_count() else {})
        results: Any = {"out_shardings": _sharding(self.devices)} if whole_results else {}
        return jax.jit(on_devices, compiler_options=options if self.on_cpu else None, **results)

    def replicate(self, tree: Any) -> Any:
        """A copy of the arrays on every device."""
        return self._put(tree, _sharding(self.devices))

    def share(self, tree: Any) -> Any:
        """Each device's part of every batch, from arrays of shape (batches, own images, ...)."""
        return self._put(tree, _sharding(self.devices, None, BATCH))

    def _put(self, tree: Any, sharding: NamedSharding) -> Any:
        if sharding.is_fully_addressable:
            return jax.device_put(tree, sharding)
        return jax.make_array_from_process_local_data(sharding, jax.tree.map(np.asarray, tree))


def for_training(model: Layer, shape: Shape, batch: int) -> Placement:
    """Use every device that JAX has. If that is one CPU, use as many cores as are faster."""
    devices, image = all_devices(), cost_of(model, shape)
    # On n cores a step takes work / n + exchange · n, which is least at n = √(work / exchange).
    exchange = WORK_PER_EXCHANGE + WORK_PER_PARAMETER * image.parameters
    on_cpu = devices[0].platform == "cpu"
    if on_cpu and len(devices) == 1:
        most = max(1, min(core_count(), batch, round(sqrt(batch * image.work / exchange))))
        devices = cores(ceil(batch / ceil(batch / most)))
    # Filler images even out the shares.
    share = ceil(batch / len(devices))
    counted = None if image.separable or batch % len(devices) == 0 else batch
    piece = _largest_divisor(share, CORE_ACTIVATIONS // image.activations)
    # Each piece's gradient must be added to the others, which is much like an exchange.
    pays = piece * image.work > 2 * len(devices) * exchange
    work = share * image.work // (1 if on_cpu else ACCELERATOR_CORES)
    per_call = _batches_per_call(batch * prod(shape), work)
    pieces = (share // piece if pays else 1) if on_cpu and image.separable else None
    return Placement(devices, len(devices) * share, per_call, pieces, counted)


def for_prediction(model: Layer, shape: Shape, count: int) -> Placement:
    """A few images make one batch, whose size is a power of two so that few sizes compile."""
    devices, image = own_devices(), cost_of(model, shape)
    on_cpu = devices[0].platform == "cpu"
    room = CORE_ACTIVATIONS // 2 if on_cpu else ACCELERATOR_ACTIVATIONS
    # Large weights do not stay in the cache either, so each reading must serve several images.
    share = max(1, min(max(room, image.parameters) // image.activations, 4096))
    if count <= share:
        size = min(share, 1 << (count - 1).bit_length())
        return Placement((calling_thread(),) if on_cpu else devices[:1], size, 1)
    if not on_cpu:
        return Placement(devices, share * len(devices), 1)
    batch = share * core_count()
    per_call = _batches_per_call(batch * prod(shape), share * image.work)
    return Placement(cores(core_count()), batch, min(per_call, 24))


def most_members(model: Layer, shape: Shape, batch: int) -> int:
    """How many runs to train side by side. One alone keeps a CPU busy."""
    if all_devices()[0].platform == "cpu":
        return 1
    return max(1, min(ACCELERATOR_ACTIVATIONS // (batch * cost_of(model, shape).activations), 64))


def _batches_per_call(batch_bytes: int, work_per_core: int) -> int:
    # At least 16, unless their images would take very much memory.
    fitting = min(max(BYTES_PER_CALL // batch_bytes, 16), 16 * BYTES_PER_CALL // batch_bytes)
    return max(1, min(fitting, WORK_PER_CALL // work_per_core, 4096))


def _largest_divisor(number: int, limit: int) -> int:
    return max(d for d in range(1, max(1, min(number, limit)) + 1) if number % d == 0)


@cache
def _sharding(devices: tuple[Any, ...], *axes: str | None) -> NamedSharding:
    return NamedSharding(Mesh(np.array(devices), (BATCH,)), PartitionSpec(*axes))

"""The devices that there are, and how a batch is sharded among them.

A program is written for the whole batch. The compiler inserts the sums across devices, so batch
norm, dropout and a user's own layer mean what they do on one device.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxcnn.model.summary import Summary
from jaxcnn.ops.cpu.codegen.memory import round_up
from jaxcnn.ops.cpu.codegen.target import core_count

BATCH = "jaxcnn_batch"  # the mesh axis along which devices share a batch

# Each call touches fresh memory, so calls should be long; but progress and checkpoints wait.
WORK_PER_CALL = 48_000_000_000  # multiply-adds for each core: two or three seconds
BYTES_PER_CALL = 4_000_000
# The activations that a device works on at a time. On a CPU, more would fall out of the cache.
CORE_ACTIVATIONS = 1_000_000
ACCELERATOR_ACTIVATIONS = 200_000_000

# Compiler options for a program that runs once or twice, on a few images.
QUICK_TO_COMPILE = {"xla_backend_optimization_level": 0}
# A small network's kernels take less time to run than to launch. With convolutions and loops
# added to what XLA may record in a CUDA graph, a whole call is one launch.
_CUDA_GRAPHS = {
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,"
    "DYNAMIC_SLICE_FUSION,CONVOLUTION,WHILE",
    "xla_gpu_graph_min_graph_size": 1,
}
# XLA aborts the process when one CPU device has waited 40 s for another, as after Ctrl-Z or sleep.
_NO_TIMEOUT = {"xla_cpu_collective_call_terminate_timeout_seconds": 1_000_000}


@dataclass(frozen=True)
class Sharding:
    """Each compiled call takes a stack of batches, and each device takes a shard of each batch."""

    devices: tuple[Any, ...]
    shard_size: int
    batches_per_call: int = 1

    @property
    def batch_size(self) -> int:
        """With any padding."""
        return self.shard_size * len(self.devices)

    @property
    def on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    @property
    def local_rows(self) -> slice:
        """The part of each batch that is for this host's devices."""
        places = [place for place, device in enumerate(self.devices) if is_local(device)]
        return slice(places[0] * self.shard_size, (places[-1] + 1) * self.shard_size)

    def jit(self, function: Callable, replicate_results: bool = False) -> Callable:
        if len(self.devices) == 1:
            is_gpu = self.devices[0].platform == "gpu"
            return jax.jit(function, compiler_options=_CUDA_GRAPHS if is_gpu else None)

        def on_mesh(*arguments: Any) -> Any:
            with jax.sharding.use_abstract_mesh(_named(self.devices).mesh.abstract_mesh):
                return function(*arguments)

        results: Any = {"out_shardings": _named(self.devices)} if replicate_results else {}
        return jax.jit(on_mesh, compiler_options=_NO_TIMEOUT if self.on_cpu else None, **results)

    def replicate(self, tree: Any) -> Any:
        """Put a copy of the arrays on every device."""
        return _put(tree, _named(self.devices))

    def shard(self, tree: Any) -> Any:
        """Give each device its part of arrays of shape (batches, local rows, ...)."""
        return _put(tree, _named(self.devices, None, BATCH))


def for_prediction(model: Summary, count: int) -> Sharding:
    """A few images make one batch, whose size is a power of two so that few sizes compile."""
    devices = local_devices()
    on_cpu = devices[0].platform == "cpu"
    cores = core_count()
    room = CORE_ACTIVATIONS * cores if on_cpu else ACCELERATOR_ACTIVATIONS
    # Large weights do not stay in the cache either, so each reading must serve several images.
    shard = max(1, min(max(room, 2 * model.parameters) // model.activations, 4096))
    if on_cpu:  # Eight if memory allows, and equally many for each core.
        shard = round_up(max(shard, min(8, 40 * room // model.activations)), cores)
    if count <= shard:
        return Sharding(devices[:1], min(shard, 1 << (count - 1).bit_length()))
    if not on_cpu:
        return Sharding(devices, shard)
    values, work = shard * prod(model[0].input_shape), shard * model.work // cores
    return Sharding(devices[:1], shard, min(batches_per_call(values, work), 24))


def batches_per_call(batch_bytes: int, work_per_core: int) -> int:
    # At least 16, unless their images would take very much memory.
    fitting = min(max(BYTES_PER_CALL // batch_bytes, 16), 16 * BYTES_PER_CALL // batch_bytes)
    return max(1, min(fitting, WORK_PER_CALL // max(work_per_core, 1), 4096))


def padded(array: np.ndarray, length: int) -> np.ndarray:
    """The array with zeros after its last row."""
    if len(array) == length:
        return array
    return np.concatenate([array, np.zeros((length - len(array), *array.shape[1:]), array.dtype)])


def all_devices() -> tuple[Any, ...]:
    """Those of every host, host by host; or the one that `jax.default_device` names."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    if isinstance(chosen, jax.Device):
        return (chosen,)
    return tuple(sorted(jax.devices(chosen), key=lambda device: (device.process_index, device.id)))


def local_devices() -> tuple[Any, ...]:
    return tuple(filter(is_local, all_devices()))


def is_local(device: Any) -> bool:
    return bool(device.process_index == device.client.process_index())


@cache
def _named(devices: tuple[Any, ...], *axes: str | None) -> NamedSharding:
    return NamedSharding(Mesh(np.array(devices), (BATCH,)), PartitionSpec(*axes))


def _put(tree: Any, sharding: NamedSharding) -> Any:
    if sharding.num_devices == 1:  # A mesh would slow every call.
        return jax.device_put(tree, *sharding.device_set)
    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)
    return jax.make_array_from_process_local_data(sharding, jax.tree.map(np.asarray, tree))

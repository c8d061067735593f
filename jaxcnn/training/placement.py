"""Which devices work on a batch, and in what portions.

XLA can spread each operation over a CPU's cores, but then the data moves between their caches
at every operation. It is faster to treat each core as a device with its own share of the
images. The program is still written for the whole batch: the compiler inserts the sums across
devices, so batch norm, dropout and a user's own layer mean what they do on one device.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from math import prod, sqrt
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib import xla_client

from jaxcnn import layers
from jaxcnn.layers.base import Layer, Shape
from jaxcnn.model.shapes import summarize
from jaxcnn.ops.tuned import CORES

# Work is counted in the multiply-adds of a forward pass, and so many for each activation.
WORK_PER_ACTIVATION = 20
# What each core adds to the exchange of gradients: a wait, and the gradients themselves.
WORK_PER_EXCHANGE = 2_000_000
WORK_PER_PARAMETER = 20
# Each call touches fresh memory, so calls should be long; but progress and Ctrl-C wait for them.
WORK_PER_CALL = 40_000_000_000  # for each core: a second or two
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
    pieces: int = 1  # in which a training batch is taken

    @property
    def capacity(self) -> tuple[int, int]:
        return self.batches_per_call, self.batch_size

    @property
    def on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    @property
    def is_shared(self) -> bool:
        return len(self.devices) > 1

    def jit(self, function: Callable) -> Callable:
        if not self.is_shared:
            is_gpu = self.devices[0].platform == "gpu"
            return jax.jit(function, compiler_options=_CUDA_GRAPHS if is_gpu else None)

        def on_cores(*arguments: Any) -> Any:
            with jax.sharding.use_abstract_mesh(_sharding(self.devices).mesh.abstract_mesh):
                return function(*arguments)

        no_core_is_idle = len(self.devices) == _core_count()
        return jax.jit(on_cores, compiler_options=_PATIENCE | (_SERIAL if no_core_is_idle else {}))

    def replicate(self, tree: Any) -> Any:
        """A copy of the arrays on every device."""
        return jax.device_put(tree, _sharding(self.devices))

    def share(self, tree: Any) -> Any:
        """Each device's part of every batch, from arrays of shape (batches, images, ...)."""
        return jax.device_put(tree, _sharding(self.devices, None, CORES))


def for_training(model: Layer, shape: Shape, batch: int) -> Placement:
    """On a CPU, use as many cores as make a step faster."""
    device, image = default_device(), _cost(model, shape)
    if device.platform != "cpu":
        return Placement((device,), batch, _batches_per_call(batch * prod(shape), 1))
    # On n cores a step takes work / n + exchange · n, which is least at n = √(work / exchange).
    exchange = WORK_PER_EXCHANGE + WORK_PER_PARAMETER * image.parameters
    most = max(1, min(_core_count(), batch, round(sqrt(batch * image.work / exchange))))
    # Filler images can even out the shares, unless a layer would notice them.
    share = -(-batch // (most if image.separable else _largest_divisor(batch, most)))
    cores = -(-batch // share)
    piece = _largest_divisor(share, CORE_ACTIVATIONS // image.activations)
    # Each piece costs an exchange of its own.
    pieces = share // piece if image.separable and piece * image.work > 2 * cores * exchange else 1
    per_call = _batches_per_call(batch * prod(shape), share * image.work)
    return Placement(_cores(cores), cores * share, per_call, pieces)


def for_prediction(model: Layer, shape: Shape, count: int) -> Placement:
    """A few images make one batch, whose size is a power of two so that few sizes compile."""
    device, image = default_device(), _cost(model, shape)
    on_cpu = device.platform == "cpu"
    room = CORE_ACTIVATIONS // 2 if on_cpu else ACCELERATOR_ACTIVATIONS
    share = max(1, min(room // image.activations, 4096))
    if count <= share:
        size = min(share, 1 << (count - 1).bit_length())
        return Placement((_calling_thread() if on_cpu else device,), size, 1)
    if not on_cpu:
        return Placement((device,), share, 1)
    batch = share * _core_count()
    per_call = _batches_per_call(batch * prod(shape), share * image.work)
    return Placement(_cores(_core_count()), batch, min(per_call, 24))


def _batches_per_call(batch_bytes: int, work_per_core: int) -> int:
    # At least 16, unless their images would take very much memory.
    fitting = min(max(BYTES_PER_CALL // batch_bytes, 16), 16 * BYTES_PER_CALL // batch_bytes)
    return max(1, min(fitting, WORK_PER_CALL // work_per_core, 4096))


def default_device() -> Any:
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return chosen if isinstance(chosen, jax.Device) else _first_device(chosen)


def to_default_device(tree: Any) -> Any:
    """Arrays that mix freely with the user's own."""
    return jax.device_put(jax.device_get(tree))


class _Cost(NamedTuple):
    """What one image costs in a model."""

    work: int
    activations: int
    parameters: int
    separable: bool  # whether a batch's gradient is the sum of its pieces' gradients


@lru_cache(maxsize=64)
def _cost(model: Layer, shape: Shape) -> _Cost:
    rows = summarize(model, shape)
    activations = prod(shape) + sum(prod(row.output_shape) for row in rows if row.multiply_adds)
    separable = {getattr(layers, name) for name in layers.__all__}
    separable -= {layers.BatchNorm, layers.Dropout}
    return _Cost(
        sum(row.multiply_adds for row in rows) + WORK_PER_ACTIVATION * activations,
        activations,
        sum(row.parameters for row in rows),
        all(type(row.node.layer) in separable for row in rows),
    )


def _largest_divisor(number: int, limit: int) -> int:
    return max(d for d in range(1, max(1, min(number, limit)) + 1) if number % d == 0)


def _core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _cores(count: int) -> tuple[Any, ...]:
    return (default_device(),) if count == 1 else _all_cores(_core_count())[:count]


@cache
def _all_cores(count: int) -> tuple[Any, ...]:
    # A client of our own: JAX's has one CPU device, unless an option was set before it started.
    client: Any = xla_client.make_cpu_client(num_devices=count)
    return tuple(client.devices())


@cache
def _calling_thread() -> Any:
    """A CPU device that computes at once: waking another thread takes as long as a small image."""
    client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
    return client.devices()[0]


@cache
def _first_device(platform: str | None) -> Any:
    return jax.local_devices(backend=platform)[0]


@cache
def _sharding(devices: tuple[Any, ...], *axes: str | None) -> NamedSharding:
    return NamedSharding(Mesh(np.array(devices), (CORES,)), PartitionSpec(*axes))

"""Which devices work on a batch, and in what pieces.

XLA can spread each operation over a CPU's cores, but then the data moves between their caches
at every operation. It is faster to treat each core as a device with its own share of the
images. The program is still written for the whole batch: the compiler inserts the sums across
devices, so batch norm, dropout and a user's own layer mean what they do on one device.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from math import prod
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib import xla_client

from jaxcnn import layers
from jaxcnn.layers.base import Layer, Shape
from jaxcnn.model.shapes import summarize
from jaxcnn.ops.tuned import CORES

# Work is counted in multiply-adds. A core must have this much of a forward pass to do, and so
# much more for each parameter whose gradient it has to exchange, to be worth waiting for.
LEAST_WORK = 2_000_000
WORK_PER_PARAMETER = 20
WORK_PER_ACTIVATION = 20
# Activations that a core works on at a time. Beyond that they fall out of the cache.
CACHED_ACTIVATIONS = 1_000_000
ACCELERATOR_ACTIVATIONS = 200_000_000
# XLA aborts the process when one core has waited 40 s for another, as after Ctrl-Z or sleep.
OPTIONS = {"xla_cpu_collective_call_terminate_timeout_seconds": 1_000_000}


@dataclass(frozen=True)
class Workload:
    """What one image costs in a model."""

    work: int
    activations: int
    parameters: int
    separable: bool  # whether training on a batch in pieces gives the same gradient

    @staticmethod
    @lru_cache(maxsize=64)
    def of(model: Layer, shape: Shape) -> "Workload":
        rows = summarize(model, shape)
        weighted = [prod(row.output_shape) for row in rows if row.multiply_adds]
        activations = prod(shape) + sum(weighted)
        known = {getattr(layers, name) for name in layers.__all__}
        known -= {layers.BatchNorm, layers.Dropout}
        return Workload(
            sum(row.multiply_adds for row in rows) + WORK_PER_ACTIVATION * activations,
            activations,
            sum(row.parameters for row in rows),
            all(type(row.node.layer) in known for row in rows),
        )


@dataclass(frozen=True)
class Placement:
    """The devices that share each batch, and the number of pieces in which they take it."""

    devices: tuple[Any, ...]
    pieces: int = 1

    @property
    def on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    def jit(self, function: Callable) -> Callable:
        """Compile `function` for these devices."""
        if len(self.devices) == 1:
            return jax.jit(function)

        def on_mesh(*arguments: Any) -> Any:
            with jax.sharding.use_abstract_mesh(_sharding(self.devices, None).mesh.abstract_mesh):
                return function(*arguments)

        return jax.jit(on_mesh, compiler_options=dict(OPTIONS))

    def replicate(self, tree: Any) -> Any:
        return jax.device_put(tree, _sharding(self.devices, None))

    def share(self, tree: Any, axis: int) -> Any:
        return jax.device_put(tree, _sharding(self.devices, axis))


def place(load: Workload, batch: int, train: bool) -> Placement:
    """Use as many cores as divide the batch evenly and have enough to do."""
    device = default_device()
    if device.platform != "cpu":
        return Placement((device,))
    least = LEAST_WORK + train * WORK_PER_PARAMETER * load.parameters
    cores = _largest_divisor(batch, min(_core_count(), batch * load.work // least))
    share = batch // cores
    piece = _largest_divisor(share, CACHED_ACTIVATIONS // load.activations)
    # Each piece costs an exchange of gradients, so it needs several times the least work.
    pieces = share // piece if train and load.separable and piece * load.work > 4 * least else 1
    return Placement(_cores()[:cores] if cores > 1 else (device,), pieces)


def prediction_batch(load: Workload, count: int) -> int:
    """How many images to predict at a time: one of a few sizes, so that few are compiled."""
    on_cpu = default_device().platform == "cpu"
    cores, room = (_core_count(), CACHED_ACTIVATIONS) if on_cpu else (1, ACCELERATOR_ACTIVATIONS)
    most = cores * max(1, min(room // load.activations, 4096))
    return min(most, 1 << (count - 1).bit_length())


def default_device() -> Any:
    chosen = jax.config.jax_default_device
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def to_default_device(tree: Any) -> Any:
    """Arrays that mix freely with the user's own."""
    return jax.device_put(jax.device_get(tree))


def _largest_divisor(number: int, limit: int) -> int:
    return max(d for d in range(1, max(1, min(number, limit)) + 1) if number % d == 0)


def _core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _cores() -> tuple[Any, ...]:
    # A client of our own: JAX's has one CPU device, unless an option was set before its start.
    return tuple(xla_client.make_cpu_client(num_devices=_core_count()).devices())


@cache
def _sharding(devices: tuple[Any, ...], axis: int | None) -> NamedSharding:
    spec = PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, CORES)
    return NamedSharding(Mesh(np.array(devices), (CORES,)), spec)

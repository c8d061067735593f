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
from math import prod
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
# To be worth waiting for, a core needs this much to do, and more for each gradient it exchanges.
LEAST_WORK = 2_000_000
WORK_PER_PARAMETER = 20
# Each call touches fresh memory, so calls should be long; but progress and Ctrl-C wait for them.
WORK_PER_CALL = 40_000_000_000  # for each core: a second or two
BYTES_PER_CALL = 4_000_000
# The activations that a device works on at a time. On a CPU, more would fall out of the cache.
CORE_ACTIVATIONS = 1_000_000
ACCELERATOR_ACTIVATIONS = 200_000_000

# XLA aborts the process when one core has waited 40 s for another, as after Ctrl-Z or sleep.
_PATIENCE = {"xla_cpu_collective_call_terminate_timeout_seconds": 1_000_000}


@dataclass(frozen=True)
class Placement:
    """The `devices` that share each batch, the `pieces` it is cut into, and the batches to a call."""

    devices: tuple[Any, ...]
    pieces: int = 1
    steps_per_call: int = 1

    @property
    def on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    def jit(self, function: Callable) -> Callable:
        if len(self.devices) == 1:
            return jax.jit(function)

        def on_cores(*arguments: Any) -> Any:
            with jax.sharding.use_abstract_mesh(_sharding(self.devices, None).mesh.abstract_mesh):
                return function(*arguments)

        return jax.jit(on_cores, compiler_options=_PATIENCE)

    def replicate(self, tree: Any) -> Any:
        """A copy of the arrays on every device."""
        return jax.device_put(tree, _sharding(self.devices, None))

    def share(self, tree: Any, axis: int) -> Any:
        """A part of the arrays on each device."""
        return jax.device_put(tree, _sharding(self.devices, axis))


def for_training(model: Layer, shape: Shape, batch: int) -> Placement:
    """On a CPU, use as many cores as divide the batch evenly and have enough to do."""
    device, image = default_device(), _cost(model, shape)
    batches_in = lambda size: size // (batch * prod(shape))  # noqa: E731
    # At least 16 steps, unless their images would take very much memory.
    steps = max(1, min(max(batches_in(BYTES_PER_CALL), 16), batches_in(16 * BYTES_PER_CALL), 4096))
    if device.platform != "cpu":
        return Placement((device,), steps_per_call=steps)
    least = LEAST_WORK + WORK_PER_PARAMETER * image.parameters
    cores = _largest_divisor(batch, min(_core_count(), batch * image.work // least))
    share = batch // cores
    piece = _largest_divisor(share, CORE_ACTIVATIONS // image.activations)
    # Each piece costs an exchange of gradients, so it needs several times the least work.
    pieces = share // piece if image.separable and piece * image.work > 4 * least else 1
    steps = int(np.clip(WORK_PER_CALL // (share * image.work), 1, steps))
    return Placement(_cores(cores), pieces, steps)


def for_prediction(model: Layer, shape: Shape, count: int) -> tuple[Placement, int]:
    """Where to predict `count` images, and how many to a batch: one of few sizes to compile."""
    device, image = default_device(), _cost(model, shape)
    room = CORE_ACTIVATIONS if device.platform == "cpu" else ACCELERATOR_ACTIVATIONS
    most = int(np.clip(room // image.activations, 1, 4096))
    cores = _core_count() if device.platform == "cpu" and count > most else 1
    return Placement(_cores(cores)), cores * min(most, 1 << (-(-count // cores) - 1).bit_length())


def default_device() -> Any:
    chosen = jax.config.jax_default_device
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
    return tuple(xla_client.make_cpu_client(num_devices=count).devices())


@cache
def _first_device(platform: str | None) -> Any:
    return jax.local_devices(backend=platform)[0]


@cache
def _sharding(devices: tuple[Any, ...], axis: int | None) -> NamedSharding:
    spec = PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, CORES)
    return NamedSharding(Mesh(np.array(devices), (CORES,)), spec)

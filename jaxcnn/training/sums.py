"""Adding up a function of a batch over its parts, where the images do not affect each other."""

from collections.abc import Callable
from typing import Any

import jax
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.sharding import PartitionSpec

from jaxcnn.ops.tuned import BATCH, device_count


def sum_over_devices(function: Callable, *arrays: Array) -> Any:
    """Add up `function` of each device's share of the arrays."""
    if device_count() == 1:
        return function(*arrays)

    def total(*shares: Array) -> Any:
        # Cores wait for each other once for every array that they exchange, so make it one.
        numbers, restore = ravel_pytree(function(*shares))
        return restore(lax.psum(numbers, BATCH))

    shared, whole = PartitionSpec(BATCH), PartitionSpec()
    return jax.shard_map(total, in_specs=shared, out_specs=whole, check_vma=False)(*arrays)


def sum_over_pieces(function: Callable, pieces: int, *arrays: Array) -> Any:
    """Add up `function` of each piece of the arrays, which keeps its activations in the cache."""
    if pieces == 1:
        return function(*arrays)
    stacks = [array.reshape(pieces, -1, *array.shape[1:]) for array in arrays]
    zeros = optax.tree.zeros_like(jax.eval_shape(function, *(stack[0] for stack in stacks)))

    def add(total: Any, piece: list[Array]) -> tuple[Any, None]:
        return optax.tree.add(total, function(*piece)), None

    return lax.scan(add, zeros, stacks)[0]

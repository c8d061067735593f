"""Choosing how to convolve, from the shapes alone, so that results are reproducible."""

from collections.abc import Callable
from itertools import product
from math import prod

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import PartitionSpec

from jaxcnn.ops.geometry import Window
from jaxcnn.ops.tuned import patches, winograd

Tile = tuple[int, int]
Lowering = Callable[[Array, Array, Window, Tile, Array | None], Array]

CORES = "jaxcnn_cores"  # the mesh axis along which the batch may be shared

# Costs are counted in the multiply-adds of a large matrix product.
GATHER = 12  # to copy one number into a patch
TRANSFORM = 24  # to take one number through Winograd's transforms
KERNEL = 32  # to prepare one weight, which matters when patches are few
LANES = 8  # A matrix's width counts in whole vector registers.


def conv(x: Array, w: Array, window: Window, bias: Array | None = None) -> Array:
    """Convolve the planes `x` with the HWIO kernel `w` in the cheapest way, and add `bias`."""

    def convolve(x: Array, w: Array, bias: Array | None) -> Array:
        lowering, tile = cheapest(window, x.shape[2], *w.shape[2:])
        # Winograd's transforms magnify rounding errors, which 16-bit numbers cannot afford.
        wide = jnp.promote_types(x.dtype, jnp.float32)
        return lowering(x.astype(wide), w.astype(wide), window, tile, bias).astype(x.dtype)

    if CORES not in jax.sharding.get_abstract_mesh().auto_axes:
        return convolve(x, w, bias)
    # The lowerings merge the batch with other axes, where the compiler cannot follow its shares.
    planes, whole = PartitionSpec(None, None, CORES), PartitionSpec()
    return jax.shard_map(
        convolve, in_specs=(planes, whole, whole), out_specs=planes, check_vma=False
    )(x, w, bias)


def cheapest(window: Window, batch: int, channels: int, maps: int) -> tuple[Lowering, Tile]:
    """The lowering and tile with the least estimated cost of arithmetic and memory traffic."""
    costs: dict[tuple[Lowering, Tile], int] = {}
    for down, across in product(range(1, 5), repeat=2):
        tile, patch = (down, across), (window[0].tiled(down), window[1].tiled(across))
        count = batch * prod(slide.count for slide in patch)
        pixels = prod(slide.size for slide in patch)
        if max(tile) <= 2:
            row = _padded(down * across * maps) * (count + KERNEL) + GATHER * count
            costs[patches.conv, tile] = pixels * channels * row
        if winograd.supports(window, tile):
            inputs, outputs = _padded(channels * window[0].stride * window[1].stride), _padded(maps)
            point = inputs * outputs * (count + KERNEL) + TRANSFORM * count * (inputs + outputs)
            points = prod(
                cells.tiled(n).size for cells, n in zip(winograd.at_stride_one(window), tile)
            )
            costs[winograd.conv, tile] = points * point
    return min(costs, key=costs.__getitem__)


def _padded(width: int) -> int:
    return -(-width // LANES) * LANES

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
Lowering = Callable[[Array, Array, Window, Tile], Array]

CORES = "jaxcnn_cores"  # the mesh axis along which the batch may be shared

# Costs are counted in multiply-adds of a large matrix product.
MOVE = 12  # to write one number to memory and read it back
LANES = 16  # A product's width is in effect rounded up to whole vector registers.


def conv(x: Array, w: Array, window: Window) -> Array:
    """Convolve the planes `x` with the HWIO kernel `w` in the cheapest way."""

    def convolve(x: Array, w: Array) -> Array:
        lowering, tile = cheapest(window, *x.shape[2:], maps=w.shape[3])
        # Winograd's transforms magnify rounding errors, which 16-bit numbers cannot afford.
        wide = jnp.promote_types(x.dtype, jnp.float32)
        return lowering(x.astype(wide), w.astype(wide), window, tile).astype(x.dtype)

    if CORES not in jax.sharding.get_abstract_mesh().auto_axes:
        return convolve(x, w)
    # The lowerings merge the batch with other axes, where the compiler cannot follow its shares.
    planes, whole = PartitionSpec(None, None, CORES), PartitionSpec()
    return jax.shard_map(convolve, in_specs=(planes, whole), out_specs=planes, check_vma=False)(x, w)


def cheapest(window: Window, batch: int, channels: int, maps: int) -> tuple[Lowering, Tile]:
    """The lowering and tile with the least estimated cost of arithmetic and memory traffic."""
    rows, columns = window
    width = lambda count: -(-count // LANES) * LANES  # noqa: E731
    costs: dict[tuple[Lowering, Tile], float] = {}
    for down, across in product(range(1, 5), repeat=2):
        tile, patch = (down, across), (rows.tiled(down), columns.tiled(across))
        tiles = batch * prod(slide.count for slide in patch)
        pixels = prod(slide.size for slide in patch)
        if 3 not in tile:  # Odd tiles would straddle the windows of a 2×2 pool.
            inputs, outputs = pixels * channels, down * across * maps
            costs[patches.conv, tile] = tiles * (
                inputs * width(outputs) + MOVE * (inputs + outputs)
            ) + 4 * MOVE * inputs * outputs
        if all(
            slide.stride == 1 and slide.size > 1 and cut.size <= winograd.LARGEST_PATCH
            for slide, cut in zip(window, patch)
        ):
            costs[winograd.conv, tile] = pixels * (
                tiles * (channels * width(maps) + 1.5 * MOVE * (channels + width(maps)))
                + 4 * MOVE * channels * maps
            )
    return min(costs, key=costs.__getitem__)

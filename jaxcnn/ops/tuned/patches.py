"""Convolution as one matrix product of image patches and kernels.

Neighbouring outputs read almost the same pixels, so one slightly larger patch serves a whole
*tile* of them, with the kernel zero-padded into each place in the tile. A 2×2 tile gathers a
quarter as many patches and makes the product four times as wide, for a few wasted
multiplications. Under a 2×2 pool a tile is exactly one pool window, and XLA pools the product
where it lies.
"""

from math import inf

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcnn.ops.geometry import Slide, Window
from jaxcnn.ops.tuned.linear import linear, materialize, materialize_gradient
from jaxcnn.ops.tuned.product import in_registers, matmul
from jaxcnn.ops.tuned.windows import overlap_add, pad, to_images

GATHER = 12  # Copying a number into a patch costs as much as so many multiply-adds.


def cost(
    window: Window, tile: tuple[int, int], batch: int, channels: int, maps: int, weight_cost: int
) -> float:
    """An estimate, in the multiply-adds of a large matrix product."""
    if max(tile) > 2:
        return inf
    rows, columns = map(Slide.tiled, window, tile)
    count = batch * rows.count * columns.count
    per_input = in_registers(tile[0] * tile[1] * maps) * (count + weight_cost) + GATHER * count
    return rows.size * columns.size * channels * per_input


def conv(
    x: Array, matrix: Array, window: Window, tile: tuple[int, int], bias: Array | None = None
) -> Array:
    """Convolve the planes `x` with the `matrix` from `kernel`, one `tile` of outputs to a patch."""
    rows, columns = window
    patches = _patches(x, (rows.tiled(tile[0]), columns.tiled(tile[1])))
    down, across, batch, _ = patches.shape
    y = matmul(lax.collapse(patches, 0, 3), matrix)
    if bias is not None:  # Added here, its gradient is a sum of the product's own.
        y += jnp.tile(bias.astype(y.dtype), (1, tile[0] * tile[1]))
    y = materialize_gradient(y.reshape(down, across, batch, *tile, -1))
    y = y.transpose(0, 3, 1, 4, 2, 5)
    return y.reshape(down * tile[0], across * tile[1], batch, -1)[: rows.count, : columns.count]


def kernel(w: Array, window: Window, tile: tuple[int, int]) -> Array:
    """The matrix that takes a patch to a tile: (patch pixels · channels, tile pixels · maps)."""
    for axis, (slide, count) in enumerate(zip(window, tile)):
        edges = [(0, 0)] * w.ndim
        copies = []
        for place in range(count):
            edges[axis] = (place * slide.stride, (count - 1 - place) * slide.stride)
            copies.append(jnp.pad(w, edges))
        w = jnp.stack(copies, axis=-2)
    return lax.collapse(lax.collapse(w, 3), 0, 3)


def _patches(x: Array, window: Window) -> Array:
    """Planes to (patch row, patch column, batch, patch pixels · channels)."""
    rows, columns = window
    channels = x.shape[-1]
    if rows.size == columns.size == rows.stride == columns.stride == 1:
        return pad(x, window)

    def forward(x: Array) -> Array:
        # Within one image, a row of a patch is a single run of memory.
        images = lax.collapse(materialize(to_images(pad(x, window))), 2)
        corners = np.mgrid[: rows.count, : columns.count].transpose(1, 2, 0)
        patches = lax.gather(
            images,
            corners * (rows.stride, columns.stride * channels),
            lax.GatherDimensionNumbers((2, 3, 4), (), start_index_map=(1, 2)),
            slice_sizes=(len(images), rows.size, columns.size * channels),
            mode="promise_in_bounds",
        )
        return lax.collapse(materialize(patches), 3)

    def transpose(patches: Array) -> Array:
        patches = patches.reshape(*patches.shape[:3], rows.size, columns.size, channels)
        # Rows first: that pass is the larger, and it keeps the long runs of memory.
        lines = materialize(overlap_add(patches.transpose(0, 3, 1, 2, 4, 5), rows, axis=0))
        return materialize(overlap_add(lines.transpose(0, 1, 3, 2, 4), columns, axis=1))

    return linear(forward, transpose, x)

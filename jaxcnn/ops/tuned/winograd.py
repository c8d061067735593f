"""Convolution with fewer multiplications, by Winograd's minimal filtering.

Along one axis, `m` outputs of a kernel `g` of `k` weights on the pixels `d` are

    y = Aᵀ [(G g) ⊙ (Bᵀ d)]

which takes m + k − 1 multiplications instead of m · k. In two dimensions, a 4×4 tile of a 3×3
convolution takes 36 instead of 144. The constant matrices A, G and B are applied once per
channel, while the multiplications are needed for every pair of channels, so this pays when
channels are many. A stride is first turned into channels, which leaves a smaller kernel.
"""

from dataclasses import replace
from functools import cache, partial, reduce
from math import ceil, inf

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcnn.ops.geometry import Slide, Window
from jaxcnn.ops.reference import per_channel
from jaxcnn.ops.tuned.linear import linear, materialize
from jaxcnn.ops.tuned.product import in_registers, matmul
from jaxcnn.ops.tuned.windows import pad

# Opposite pairs put zeros into the matrices, and magnitudes near one keep rounding small.
_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
TRANSFORM = 24  # Taking a number through the transforms costs as much as so many multiply-adds.


def cost(
    window: Window, tile: tuple[int, int], batch: int, channels: int, maps: int, weight_cost: int
) -> float:
    """An estimate, in the multiply-adds of a large matrix product."""
    cells = at_stride_one(window)
    rows, columns = map(Slide.tiled, cells, tile)
    if min(cells[0].size, cells[1].size) == 1 or max(rows.size, columns.size) > len(_POINTS) + 1:
        return inf
    count = batch * rows.count * columns.count
    inputs = in_registers(channels * window[0].stride * window[1].stride)
    outputs = in_registers(maps)
    per_point = inputs * outputs * (count + weight_cost) + TRANSFORM * count * (inputs + outputs)
    return rows.size * columns.size * per_point


def at_stride_one(window: Window) -> Window:
    """The same window over cells of stride × stride pixels, each cell's pixels as channels."""

    def over_cells(slide: Slide) -> Slide:
        size = ceil(slide.size / slide.stride)
        return Slide(slide.count + size - 1, size, 1, 0, slide.count)

    rows, columns = window
    return window if rows.stride == columns.stride == 1 else (over_cells(rows), over_cells(columns))


def kernel(w: Array, window: Window, tile: tuple[int, int]) -> Array:
    """G g for the HWIO weights `w`: a matrix of (channels, maps) for each point."""
    extra = [(0, -slide.size % slide.stride) for slide in window]
    w = _cut_into_cells(jnp.pad(w, [*extra, (0, 0), (0, 0)]), window).swapaxes(1, 2)
    w = lax.collapse(w, 2, 5)
    _, kernels, _ = zip(*map(_transforms, at_stride_one(window), tile))
    transform = np.kron(*kernels).astype(w.dtype)
    return (transform @ w.reshape(transform.shape[1], -1)).reshape(-1, *w.shape[2:])


def conv(
    x: Array, matrix: Array, window: Window, tile: tuple[int, int], bias: Array | None = None
) -> Array:
    """Convolve the planes `x` with the `matrix` from `kernel`, a `tile` of outputs at a time."""
    if (cells := at_stride_one(window)) != window:
        rows, columns = (replace(s, size=s.size + -s.size % s.stride) for s in window)
        x = _cut_into_cells(pad(x, (rows, columns)), window).transpose(0, 2, 4, 1, 3, 5)
        x = lax.collapse(materialize(x), 3)
    inputs, _, outputs = zip(*map(_transforms, cells, tile))
    tiles = linear(partial(_to_tiles, *inputs), partial(_from_tiles, *inputs), x)
    products = matmul(tiles.reshape(len(matrix), -1, x.shape[-1]), matrix)
    products = products.reshape(*tiles.shape[:-1], -1)
    y = linear(partial(_from_tiles, *outputs), partial(_to_tiles, *outputs), products)
    return y if bias is None else y + per_channel(bias, y)


def _cut_into_cells(array: Array, window: Window) -> Array:
    """(height, width, ...) to (cell row, row in it, cell column, column in it, ...)."""
    (height, _, *rest), (rows, columns) = array.shape, window
    return array.reshape(height // rows.stride, rows.stride, -1, columns.stride, *rest)


@cache
def _transforms(slide: Slide, tile: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Bᵀ, G and A for one axis; Bᵀ and A for all tiles at once, as (point, tile, pixel).

    Convolving is the transpose of multiplying polynomials. That is done by evaluating both at
    some points (A and G), multiplying the values, and interpolating (B).
    """
    patch = slide.tiled(tile)

    def evaluation(terms: int) -> np.ndarray:
        finite = np.vander(_POINTS[: patch.size - 1], terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]])  # The last point is infinity.

    def along_axis(matrix: np.ndarray, before: int, length: int) -> np.ndarray:
        pixels = np.arange(matrix.shape[1])[:, None] + np.arange(patch.count) * tile - before
        return np.tensordot(matrix, pixels[..., None] == np.arange(length), 1)

    interpolation = np.linalg.inv(evaluation(patch.size)).T.round(12)
    return (
        along_axis(interpolation, slide.before, slide.length),
        evaluation(slide.size),
        along_axis(evaluation(tile), 0, slide.count),
    )


def _to_tiles(rows: np.ndarray, columns: np.ndarray, x: Array) -> Array:
    """Planes to (row point, column point, tile row, tile column, batch, channels)."""
    pixels, lines, tiles = _numbering(rows, columns)
    y = _sparse_product(_flat(rows), materialize(x).reshape(pixels.size, -1), pixels, lines)
    y = _sparse_product(_flat(columns), y, lines.T, tiles.T)
    return y.reshape(len(rows), len(columns), rows.shape[1], columns.shape[1], *x.shape[2:])


def _from_tiles(rows: np.ndarray, columns: np.ndarray, x: Array) -> Array:
    """The transpose of `_to_tiles`."""
    pixels, lines, tiles = _numbering(rows, columns)
    y = _sparse_product(_flat(columns).T, x.reshape(tiles.size, -1), tiles.T, lines.T)
    y = _sparse_product(_flat(rows).T, y, lines, pixels)
    return y.reshape(*pixels.shape, *x.shape[4:])


def _flat(transform: np.ndarray) -> np.ndarray:
    return transform.reshape(-1, transform.shape[2])


def _numbering(rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, ...]:
    """Where each cell lies in memory before, between and after the two passes, as 2-D grids."""
    (p, down, height), (q, across, width) = rows.shape, columns.shape
    pixels = np.arange(height * width).reshape(height, width)
    lines = np.arange(p * down * width).reshape(p * down, width)
    tiles = np.arange(p * q * down * across).reshape(p, q, down, across)
    return pixels, lines, tiles.transpose(0, 2, 1, 3).reshape(p * down, q * across)


def _sparse_product(matrix: np.ndarray, x: Array, source: np.ndarray, target: np.ndarray) -> Array:
    """The `y` with y[target] = matrix @ x[source], for a matrix that is mostly zeros.

    As a weighted sum of a few gathers, one pass over memory does the padding, the cutting into
    overlapping tiles, the transform and the reordering.
    """
    terms = max(1, np.count_nonzero(matrix, axis=1).max())
    nonzero = np.argsort(matrix == 0, axis=1, kind="stable")[:, :terms]
    weights = np.take_along_axis(matrix, nonzero, axis=1).astype(x.dtype)
    row, column = np.unravel_index(np.argsort(target, axis=None), target.shape)
    products = (
        weights[row, term, None]
        * x.at[source[nonzero[row, term], column]].get(mode="promise_in_bounds")
        for term in range(terms)
    )
    return materialize(reduce(jnp.add, products))

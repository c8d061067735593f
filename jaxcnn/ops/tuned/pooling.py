"""Pooling as elementwise arithmetic on the pixels of a window.

The gradient of `lax.reduce_window` visits one element at a time. Here it is a broadcast and a
mask, which run on whole vectors and fuse with their neighbours.
"""

from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcnn.ops.geometry import Window
from jaxcnn.ops.tuned.linear import linear, materialize
from jaxcnn.ops.tuned.windows import overlap_add, pad, taps, window_pixels


def sum_pool(x: Array, window: Window) -> Array:
    """The sum of each window of the planes `x`."""
    rows, columns = window

    def forward(x: Array) -> Array:
        x = pad(x, window)
        x = reduce(jnp.add, taps(x, rows, axis=0))
        return reduce(jnp.add, taps(x, columns, axis=1))

    def transpose(y: Array) -> Array:
        shape = (rows.count, rows.size, columns.count, columns.size, *y.shape[2:])
        return _from_windows(jnp.broadcast_to(y[:, None, :, None], shape), window)

    return materialize(linear(forward, transpose, x))


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def max_pool(x: Array, window: Window) -> Array:
    """The largest value in each window of the planes `x`."""
    return reduce(jnp.maximum, window_pixels(x, window, -jnp.inf))


@max_pool.defjvp
def _max_pool_jvp(window: Window, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    rows, columns = window
    largest = materialize(max_pool(x, window))
    winner = jnp.zeros(largest.shape, jnp.float32)
    # From last to first, so that the first of tied pixels wins.
    for place, pixel in reversed(list(enumerate(window_pixels(x, window, -jnp.inf)))):
        winner = jnp.where(pixel == largest, place, winner)
    places = np.arange(rows.size * columns.size, dtype=np.float32)
    distance = materialize(winner)[:, None, :, None] - places.reshape(1, rows.size, 1, -1, 1, 1)
    # One at the winner and zero elsewhere. A comparison here would compile to a branch.
    chosen = jnp.maximum(1 - jnp.abs(distance), 0).astype(x.dtype)
    windows = linear(partial(_to_windows, window=window), partial(_from_windows, window=window), dx)
    return largest, materialize((chosen * windows).sum((1, 3)))


def _to_windows(x: Array, window: Window) -> Array:
    """Planes to (window row, row in it, window column, column in it, batch, channels)."""
    pixels = jnp.stack(window_pixels(x, window))
    pixels = pixels.reshape(window[0].size, window[1].size, *pixels.shape[1:])
    return pixels.transpose(2, 0, 3, 1, 4, 5)


def _from_windows(windows: Array, window: Window) -> Array:
    return overlap_add(overlap_add(windows, window[1], axis=2), window[0], axis=0)

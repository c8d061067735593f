"""Convolution, pooling and normalisation as plain `lax` operations on NHWC batches.

GPUs and TPUs run these, and the tests hold the CPU kernels to them.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcnn.ops.geometry import Size, Window, pair


def conv(x: Array, w: Array, window: Window, groups: int = 1, dilation: Size = 1) -> Array:
    """y[n, i, j, o] = Σ x[n, i·stride + a, j·stride + b, c] · w[a, b, c, o] over a, b and c.

    With `groups`, c runs only over the inputs in the group of o. `dilation` multiplies a and b.
    """
    return lax.conv_general_dilated(
        x, w, [slide.stride for slide in window], _padding(window), rhs_dilation=pair(dilation),
        dimension_numbers=("NHWC", "HWIO", "NHWC"), feature_group_count=groups,
    )  # fmt: skip


def max_pool(x: Array, window: Window) -> Array:
    """The largest value in each window. Among ties, the first gets the gradient."""
    return lax.reduce_window(x, -jnp.inf, lax.max, *_pool_geometry(window))


def sum_pool(x: Array, window: Window) -> Array:
    """The sum of each window."""
    return lax.reduce_window(x, 0.0, lax.add, *_pool_geometry(window))


def pixels_per_window(window: Window) -> np.ndarray:
    """How many pixels of the image, padding not counted, lie in each window."""
    counts = []
    for slide in window:
        starts = np.arange(slide.count) * slide.stride - slide.before
        counts.append(np.minimum(starts + slide.size, slide.length) - np.maximum(starts, 0))
    return np.outer(*counts)


def batch_norm(x: Array, gain: Array, bias: Array, epsilon: float) -> tuple[Array, Array, Array]:
    """Normalise each channel over the batch. Returns the result, the means and the variances."""
    axes = tuple(range(x.ndim - 1))
    mean, variance = x.mean(axes), x.var(axes)
    return scale_channels(x, gain * lax.rsqrt(variance + epsilon), bias, mean), mean, variance


def layer_norm(x: Array, gain: Array, bias: Array, epsilon: float) -> Array:
    """Normalise over the last axis, in at least 32 bits."""
    wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    centred = wide - wide.mean(-1, keepdims=True)
    y = centred * lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + epsilon)
    return (y * per_channel(gain, y) + per_channel(bias, y)).astype(x.dtype)


def scale_channels(x: Array, gain: Array, bias: Array, centre: Array) -> Array:
    """(x − centre) · gain + bias, with one of each per channel."""
    return (x - per_channel(centre, x)) * per_channel(gain, x) + per_channel(bias, x)


def exact_gelu(x: Array) -> Array:
    return x * (1 + lax.erf(x * 0.5**0.5)) / 2


def per_channel(values: Array, x: Array) -> Array:
    """One value per channel, with the rank and type that broadcast against `x`."""
    return lax.broadcast_to_rank(values.astype(x.dtype), x.ndim)


def _padding(window: Window) -> list[tuple[int, int]]:
    return [(slide.before, max(slide.after, 0)) for slide in window]


def _pool_geometry(window: Window) -> tuple[tuple[int, ...], tuple[int, ...], list]:
    rows, columns = window
    sizes, strides = (1, rows.size, columns.size, 1), (1, rows.stride, columns.stride, 1)
    return sizes, strides, [(0, 0), *_padding(window), (0, 0)]

"""Batch normalisation with its derivative written out.

The gradient then needs only two sums over the batch, and both can be exchanged between cores at
once. Autodiff would need more, one after another.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcnn.ops.reference import per_channel, scale_channels
from jaxcnn.ops.tuned.linear import materialize


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def batch_norm(x: Array, gain: Array, bias: Array, epsilon: float) -> tuple[Array, Array, Array]:
    """Normalise each channel over the batch. Returns the result, the means and the variances."""
    x = materialize(x)
    mean = _channel_means(x)
    variance = _channel_means(jnp.square(x - per_channel(mean, x)))
    return scale_channels(x, gain * lax.rsqrt(variance + epsilon), bias, mean), mean, variance


@batch_norm.defjvp
def _batch_norm_jvp(epsilon: float, primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    (x, gain, bias), (dx, dgain, dbias) = primals, tangents
    y, mean, variance = batch_norm(x, gain, bias, epsilon)
    inverse_deviation = lax.rsqrt(variance + epsilon)
    centred = x - per_channel(mean, x)
    dmean, dvariance = _channel_means(dx), 2 * _channel_means(centred * dx)
    scale = gain * inverse_deviation
    dscale = (dgain - scale * inverse_deviation * dvariance / 2) * inverse_deviation
    dshift = dbias - scale * dmean
    dy = dx * per_channel(scale, x) + centred * per_channel(dscale, x) + per_channel(dshift, x)
    return (y, mean, variance), (dy, dmean, dvariance)


def _channel_means(x: Array) -> Array:
    return x.mean(range(x.ndim - 1))

"""The initial weights of a layer, drawn by the name of a rule."""

from math import prod, sqrt
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

Initializer = Literal["he", "glorot", "lecun", "normal", "uniform", "identity", "zeros"]


def draw_weights(
    rule: Initializer, key: Array, shape: tuple[int, ...], density: float = 1
) -> Array:
    """Draw weights of shape (..., inputs, outputs), of which the fraction `density` will be used.

    `he`, `glorot` and `lecun` are uniform, with variance 2 / fan-in, 2 / (fan-in + fan-out) and
    1 / fan-in. `normal` is standard and `uniform` spans ±1. `identity` passes each input to the
    output of the same number, and draws any further outputs as `lecun` does.
    """
    if rule == "zeros":
        return jnp.zeros(shape)
    # A flat draw gives the same numbers as a shaped one and compiles several times faster.
    if rule == "normal":
        return jax.random.normal(key, (prod(shape),)).reshape(shape)
    uniform = jax.random.uniform(key, (prod(shape),), minval=-1, maxval=1).reshape(shape)
    *window, inputs, outputs = shape
    fan_in, fan_out = (prod(window) * count * density for count in (inputs, outputs))
    if rule == "identity":
        centre = tuple(size // 2 for size in window)
        passing = jnp.zeros(shape).at[centre].set(jnp.eye(inputs, outputs))
        return passing.at[..., inputs:].set(uniform[..., inputs:] * sqrt(3 / fan_in))
    variance = {"he": 2 / fan_in, "glorot": 2 / (fan_in + fan_out), "lecun": 1 / fan_in}
    return uniform if rule == "uniform" else uniform * sqrt(3 * variance[rule])

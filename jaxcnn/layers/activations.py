"""Layers that treat each number by itself."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from jaxcnn.errors import ModelError
from jaxcnn.layers.base import Arrays, Function, Key, Layer, Result
from jaxcnn.options import Fraction


class Relu(Function):
    """max(x, 0)."""

    def function(self, x: Array) -> Array:
        return jax.nn.relu(x)


class Sigmoid(Function):
    """1 / (1 + exp(−x))."""

    def function(self, x: Array) -> Array:
        return jax.nn.sigmoid(x)


class Tanh(Function):
    """The hyperbolic tangent."""

    def function(self, x: Array) -> Array:
        return jnp.tanh(x)


class Gelu(Function):
    """x · Φ(x), with the normal distribution function Φ in its usual tanh approximation."""

    def function(self, x: Array) -> Array:
        return jax.nn.gelu(x)


@dataclass(frozen=True)
class Dropout(Layer):
    """In training, zero the fraction `rate` of the values, and scale the rest to keep the mean."""

    rate: Fraction

    def apply(self, params: Arrays, state: Arrays, x: Array, *, train: bool, key: Key) -> Result:
        if not train or self.rate == 0:
            return x, state
        if key is None:
            raise ModelError("Dropout draws random numbers in training: pass apply a key.")
        kept = jax.random.bernoulli(key, 1 - self.rate, x.shape)
        return jnp.where(kept, x / (1 - self.rate), 0), state

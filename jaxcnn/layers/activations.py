"""Layers that treat each number by itself."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from jaxcnn.errors import ModelError
from jaxcnn.layers.base import Arrays, Function, Key, Layer, Result, Shape
from jaxcnn.ops import reference
from jaxcnn.options import Fraction, Switch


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


@dataclass(frozen=True)
class Gelu(Function):
    """x · Φ(x). The normal distribution function Φ is approximated by tanh, unless `exact`."""

    exact: Switch = False

    def function(self, x: Array) -> Array:
        return reference.exact_gelu(x) if self.exact else jax.nn.gelu(x)


class Silu(Function):
    """x · sigmoid(x), also called swish."""

    def function(self, x: Array) -> Array:
        return jax.nn.silu(x)


class HardSigmoid(Function):
    """(x + 3) / 6, clipped to between 0 and 1."""

    def function(self, x: Array) -> Array:
        return jax.nn.hard_sigmoid(x)


class HardSwish(Function):
    """x · hard_sigmoid(x)."""

    def function(self, x: Array) -> Array:
        return jax.nn.hard_swish(x)


@dataclass(frozen=True)
class Dropout(Layer):
    """In training, zero the fraction `rate` of the values, and scale the rest to keep the mean."""

    rate: Fraction

    def apply(self, params: Arrays, state: Arrays, x: Array, *, train: bool, key: Key) -> Result:
        if not train or self.rate == 0:
            return x, state
        if key is None:
            name = type(self).__name__
            raise ModelError(f"{name} draws random numbers in training: pass apply a key.")
        kept = jax.random.bernoulli(key, 1 - self.rate, self.mask_shape(x.shape))
        return jnp.where(kept, x / (1 - self.rate), 0), state

    def mask_shape(self, shape: Shape) -> Shape:
        return shape


class DropPath(Dropout):
    """Stochastic depth: `Dropout(rate)` of whole images, as the last layer in a `Residual`."""

    def mask_shape(self, shape: Shape) -> Shape:
        return shape[0], *[1] * len(shape[1:])

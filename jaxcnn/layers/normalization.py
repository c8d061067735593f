"""Layers that normalise or rescale their input."""

from dataclasses import dataclass
from math import prod
from typing import Annotated

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcnn.layers.base import Arrays, Key, Layer, Result, Shape, Size
from jaxcnn.layers.weighted import Conv
from jaxcnn.ops import reference
from jaxcnn.ops.geometry import pair
from jaxcnn.options import Number, Positive, number


@dataclass(frozen=True)
class BatchNorm(Layer):
    """y = gain · (x − mean) / √(variance + epsilon) + b, for each channel.

    Training uses the batch's mean and variance and keeps a running average of them, which
    prediction uses. `momentum` is the newest batch's weight in that average.
    """

    momentum: Annotated[float, number(lambda x: 0 < x <= 1, "above 0 and at most 1")] = 0.1
    epsilon: Positive = 1e-5

    def init(self, key: Array, shape: Shape) -> tuple[Arrays, Arrays]:
        ones, zeros = jnp.ones(shape[-1]), jnp.zeros(shape[-1])
        return {"gain": ones, "b": zeros}, {"mean": zeros, "variance": ones, "count": jnp.zeros(())}

    def apply(self, params: Arrays, state: Arrays, x: Array, *, train: bool, key: Key) -> Result:
        gain, bias = params["gain"], params["b"]
        if not train:
            gain *= lax.rsqrt(state["variance"] + self.epsilon)
            return reference.scale_channels(x, gain, bias, state["mean"]), state
        y, mean, variance = reference.batch_norm(x.astype(gain.dtype), gain, bias, self.epsilon)
        return y.astype(x.dtype), self.updated(state, mean, variance, x.shape)

    def updated(self, state: Arrays, mean: Array, variance: Array, shape: Shape) -> Arrays:
        """The `state` after a batch of `shape` with this `mean` and `variance`."""
        samples = prod(shape[:-1])
        variance *= samples / max(samples - 1, 1)
        # The first batches are averaged evenly, so that the initial 0 and 1 leave no trace.
        count = state["count"] + 1
        weight = jnp.maximum(self.momentum, 1 / count)
        return {
            "mean": (1 - weight) * state["mean"] + weight * mean,
            "variance": (1 - weight) * state["variance"] + weight * variance,
            "count": count,
        }


@dataclass(frozen=True)
class LayerNorm(Layer):
    """y = gain · (x − mean) / √(variance + epsilon) + b, over the channels of each pixel."""

    epsilon: Positive = 1e-5
    separable = True

    def init(self, key: Array, shape: Shape) -> tuple[Arrays, Arrays]:
        return {"gain": jnp.ones(shape[-1]), "b": jnp.zeros(shape[-1])}, {}

    def apply(self, params: Arrays, state: Arrays, x: Array, *, train: bool, key: Key) -> Result:
        return reference.layer_norm(x, params["gain"], params["b"], self.epsilon), state


@dataclass(frozen=True)
class LayerScale(Layer):
    """y = gain · x, with a learned gain for each channel that starts at `initial`."""

    initial: Number = 1.0
    separable = True

    def init(self, key: Array, shape: Shape) -> tuple[Arrays, Arrays]:
        return {"gain": float(self.initial) * jnp.ones(shape[-1])}, {}

    def apply(self, params: Arrays, state: Arrays, x: Array, *, train: bool, key: Key) -> Result:
        return x * reference.per_channel(params["gain"], x), state


@dataclass(frozen=True)
class InputLayer(Layer, abstract=True):
    """A first layer whose state `fit` measures on the training images, and never trains."""

    separable = True

    def adapt(self, images: np.ndarray) -> dict[str, np.ndarray]:
        """The state that suits these float NHWC images."""
        raise NotImplementedError


class Standardize(InputLayer):
    """Subtract each channel's mean over the training images and divide by its deviation."""

    def init(self, key: Array, shape: Shape) -> tuple[Arrays, Arrays]:
        return {}, {"mean": jnp.zeros(shape[-1]), "deviation": jnp.ones(shape[-1])}

    def adapt(self, images: np.ndarray) -> dict[str, np.ndarray]:
        channels = np.moveaxis(images, -1, 0).reshape(images.shape[-1], -1)
        # A channel that never changes must not magnify what prediction later sees in it.
        return {"mean": channels.mean(1), "deviation": np.maximum(channels.std(1), 0.01)}

    def apply(self, params: Arrays, state: Arrays, x: Array, *, train: bool, key: Key) -> Result:
        mean, deviation = (reference.per_channel(state[name], x) for name in ("mean", "deviation"))
        return (x - mean) / deviation, state


@dataclass(frozen=True)
class Whiten(InputLayer):
    """A fixed convolution that decorrelates the training images' patches of `size`.

    Neighbouring pixels and colours are so alike that a first layer is slow to learn their
    differences. Each principal component makes two maps, itself and its negative, so that a
    ReLU after it loses nothing.
    """

    size: Size

    def as_conv(self, channels: int) -> Conv:
        return Conv(2 * prod(pair(self.size)) * channels, self.size)

    def init(self, key: Array, shape: Shape) -> tuple[Arrays, Arrays]:
        return {}, self.as_conv(shape[-1]).init(key, shape)[0]

    def adapt(self, images: np.ndarray) -> dict[str, np.ndarray]:
        patches = np.lib.stride_tricks.sliding_window_view(images, pair(self.size), axis=(1, 2))
        patches = np.moveaxis(patches, 3, -1)
        shape = patches.shape[3:]
        patches = patches.reshape(-1, prod(shape))
        variances, components = np.linalg.eigh(np.atleast_2d(np.cov(patches, rowvar=False)))
        w = components / np.sqrt(variances + 5e-5)  # The floor keeps noise from being magnified.
        w = np.concatenate([w, -w], axis=1)
        return {"w": w.reshape(*shape, -1), "b": -patches.mean(0, dtype=float) @ w}

    def apply(self, params: Arrays, state: Arrays, x: Array, *, train: bool, key: Key) -> Result:
        return self.as_conv(x.shape[-1]).apply(state, {}, x, train=train, key=key)[0], state

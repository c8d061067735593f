"""Layers that change the size of the image."""

from dataclasses import dataclass
from math import prod

import jax
import jax.numpy as jnp
from jax import Array

from jaxcnn.errors import ModelError
from jaxcnn.layers.base import Arrays, Function, Key, Layer, Padding, Result, Shape, Size
from jaxcnn.ops import reference
from jaxcnn.ops.geometry import Window, pair, place_window


@dataclass(frozen=True)
class Pool(Layer, abstract=True):
    """A pool over windows of `size`. Without a `stride`, they lie side by side."""

    size: Size
    stride: Size | None = None
    padding: Padding = "valid"
    separable = True

    def window(self, shape: Shape) -> Window:
        window = place_window(shape, self.size, self.stride or self.size, self.padding)
        if any(max(slide.before, slide.after) >= slide.size for slide in window):
            raise ModelError(f"a window of shape {pair(self.size)} would hold only padding")
        return window


class MaxPool(Pool, Function):
    """The largest value in each window. `size`, `stride` and `padding` are as for `Conv`."""

    def function(self, x: Array) -> Array:
        return reference.max_pool(x, self.window(x.shape))


class Summing(Pool, abstract=True):
    """A pool that begins by adding up each window."""

    def apply(self, params: Arrays, state: Arrays, x: Array, *, train: bool, key: Key) -> Result:
        window = self.window(x.shape)
        return self.from_sums(params, reference.sum_pool(x, window), window), state

    def from_sums(self, params: Arrays, sums: Array, window: Window) -> Array:
        return sums


class SumPool(Summing):
    """The sum of each window. `size`, `stride` and `padding` are as for `Conv`."""


class MeanPool(Summing):
    """The mean of each window of `size`, `stride` apart. Pixels of `padding` do not count."""

    def from_sums(self, params: Arrays, sums: Array, window: Window) -> Array:
        return sums / reference.pixels_per_window(window).astype(sums.dtype)[None, :, :, None]


class Subsample(Summing):
    """LeNet's pooling: `SumPool(size, stride, padding)`, times a gain, plus a bias, per map."""

    def init(self, key: Array, shape: Shape) -> tuple[Arrays, Arrays]:
        maps = shape[-1]
        return {"gain": jnp.ones(maps) / float(prod(pair(self.size))), "b": jnp.zeros(maps)}, {}

    def from_sums(self, params: Arrays, sums: Array, window: Window) -> Array:
        gain, bias = (reference.per_channel(params[name], sums) for name in ("gain", "b"))
        return sums * gain + bias


class GlobalMeanPool(Function):
    """The mean of each map: (height, width, maps) becomes (maps,)."""

    def function(self, x: Array) -> Array:
        return _pixels(x).mean(axis=1)


class GlobalMaxPool(Function):
    """The largest value of each map: (height, width, maps) becomes (maps,)."""

    def function(self, x: Array) -> Array:
        return _pixels(x).max(axis=1)


@dataclass(frozen=True)
class Crop(Function):
    """The centre of the image, `size` pixels large."""

    size: Size

    def function(self, x: Array) -> Array:
        rows, columns = place_window(x.shape, self.size, stride=1, padding="valid")
        top, left = (rows.count - 1) // 2, (columns.count - 1) // 2
        return x[:, top : top + rows.size, left : left + columns.size]


@dataclass(frozen=True)
class Resize(Function):
    """The whole image stretched to `size`, by cubic interpolation."""

    size: Size

    def function(self, x: Array) -> Array:
        place_window(x.shape, size=1, stride=1, padding="valid")
        return jax.image.resize(x, (x.shape[0], *pair(self.size), x.shape[3]), "cubic")


def _pixels(x: Array) -> Array:
    rows, columns = place_window(x.shape, size=1, stride=1, padding="valid")
    return x.reshape(x.shape[0], rows.count * columns.count, x.shape[-1])

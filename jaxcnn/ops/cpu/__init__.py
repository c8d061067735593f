"""The operations of `reference` as CPU kernels, generated for each layer's shapes with llvmlite.

docs/kernels.md explains the design.
"""

from dataclasses import replace
from math import prod
from typing import Literal

from jax import Array

from jaxcnn.ops.cpu.codegen.memory import Shape
from jaxcnn.ops.cpu.codegen.target import detect
from jaxcnn.ops.cpu.conv.algorithm import Geometry
from jaxcnn.ops.cpu.conv.convolution import Convolution
from jaxcnn.ops.cpu.conv.epilogue import Epilogue
from jaxcnn.ops.cpu.normalization import BatchNorm, LayerNorm, Scale
from jaxcnn.ops.cpu.pooling import GlobalMean, Pool
from jaxcnn.ops.geometry import Window

__all__ = ["Convolution", "Epilogue", "detect"]
_WIDEST_DEPTHWISE = 15  # Its code grows with a filter's width; wider ones count as groups of one.


def convolution(
    shape: Shape, window: Window, size: tuple[int, int], dilation: tuple[int, int], groups: int,
    maps: int, epilogue: Epilogue,
) -> Convolution:  # fmt: skip
    # Last rows and columns that the pool would ignore are not computed.
    down, across = (replace(x, count=x.count // n * n) for x, n in zip(window, epilogue.pool))
    depthwise = 1 < groups == maps == shape[3] and size[1] <= _WIDEST_DEPTHWISE
    groups = 1 if depthwise else groups
    counts = groups, shape[3] // groups, maps // groups
    return Convolution(
        Geometry(shape[0], (down, across), size, dilation, *counts, depthwise), epilogue
    )


def batch_norm(
    x: Array, gain: Array, b: Array, epsilon: float, shortcut: Array | None, activation: str
) -> tuple[Array, Array, Array]:
    operation = BatchNorm(_rows(x), epsilon, shortcut is not None, activation)
    y, mean, variance = operation(x=x, gain=gain, b=b, shortcut=shortcut)
    return y.reshape(x.shape), mean, variance


def layer_norm(x: Array, gain: Array, b: Array, epsilon: float) -> Array:
    return LayerNorm(_rows(x), epsilon)(x=x, gain=gain, b=b)[0].reshape(x.shape)


def scale(
    x: Array, gain: Array, b: Array | None = None, shortcut: Array | None = None,
    activation: str = "identity",
) -> Array:  # fmt: skip
    """The `gain` has a number for each channel, or a row of them for each image."""
    shape = (1, *_rows(x)) if gain.ndim == 1 else _images(x)
    operation = Scale(shape, b is not None, shortcut is not None, activation)
    return operation(x=x, gain=gain, b=b, shortcut=shortcut)[0].reshape(x.shape)


def pool(x: Array, window: Window, kind: Literal["max", "sum"]) -> Array:
    return Pool(x.shape, window, kind)(x=x)[0]


def global_mean(x: Array) -> Array:
    return GlobalMean(_images(x))(x=x)[0]


def _rows(x: Array) -> tuple[int, int]:
    return prod(x.shape[:-1]), x.shape[-1]


def _images(x: Array) -> tuple[int, int, int]:
    return len(x), prod(x.shape[1:-1]), x.shape[-1]

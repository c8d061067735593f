"""The operations of `reference` as CPU kernels, generated for each layer's shapes with llvmlite.

docs/kernels.md explains the design.
"""

from dataclasses import replace
from math import prod

from jax import Array

from jaxcnn.ops.cpu.codegen.memory import Shape
from jaxcnn.ops.cpu.codegen.target import detect
from jaxcnn.ops.cpu.conv.algorithm import Geometry
from jaxcnn.ops.cpu.conv.convolution import Convolution
from jaxcnn.ops.cpu.conv.epilogue import Epilogue
from jaxcnn.ops.cpu.layer_norm import LayerNorm
from jaxcnn.ops.cpu.moments import Moments
from jaxcnn.ops.cpu.operation import AGAIN
from jaxcnn.ops.cpu.pooling import GlobalMean, MaxPool, SumPool
from jaxcnn.ops.cpu.scaling import Scale, Scaling
from jaxcnn.ops.geometry import Window

__all__ = ["AGAIN", "Convolution", "Epilogue", "MaxPool", "Scaling", "SumPool", "detect"]
_WIDEST_DEPTHWISE = 15  # Its code grows with a filter's width; wider ones count as groups of one.


def convolution(
    shape: Shape, window: Window, size: tuple[int, int], dilation: tuple[int, int], groups: int,
    maps: int, epilogue: Epilogue, bfloat16: bool = False,
) -> Convolution:  # fmt: skip
    # Last rows and columns that the pool would ignore are not computed.
    down, across = (replace(x, count=x.count // n * n) for x, n in zip(window, epilogue.pool))
    depthwise = 1 < groups == maps == shape[3] and size[1] <= _WIDEST_DEPTHWISE
    groups = 1 if depthwise else groups
    counts = groups, shape[3] // groups, maps // groups
    geometry = Geometry(shape[0], (down, across), size, dilation, *counts, depthwise, bfloat16)
    return Convolution(geometry, epilogue)


def moments_of(x: Array) -> tuple[Array, Array, Array]:
    """`x` again, to be used from here on, and each channel's mean and variance."""
    results = Moments(_rows(x))(x=x)
    return results[AGAIN].reshape(x.shape), results["mean"], results["variance"]


def scale(scaling: Scaling, x: Array, **arrays: Array | None) -> Array:
    shape = _images(x) if scaling.per_image else (1, *_rows(x))
    return Scale(shape, scaling)(x=x, **arrays)["y"].reshape(x.shape)


def normalize_pixels(x: Array, gain: Array, b: Array, epsilon: float) -> Array:
    return LayerNorm(_rows(x), epsilon)(x=x, gain=gain, b=b)["y"].reshape(x.shape)


def global_mean(x: Array) -> Array:
    return GlobalMean(_images(x))(x=x)["y"]


def _rows(x: Array) -> tuple[int, int]:
    return prod(x.shape[:-1]), x.shape[-1]


def _images(x: Array) -> tuple[int, int, int]:
    return len(x), prod(x.shape[1:-1]), x.shape[-1]

"""The layers that models are made of."""

from jaxcnn.layers.activations import Dropout, Gelu, Relu, Sigmoid, Tanh
from jaxcnn.layers.base import Function, Layer
from jaxcnn.layers.containers import Container, Parallel, Residual, Sequential
from jaxcnn.layers.normalization import BatchNorm, InputLayer, Standardize, Whiten
from jaxcnn.layers.pooling import (
    Crop,
    GlobalMaxPool,
    GlobalMeanPool,
    MaxPool,
    MeanPool,
    Resize,
    Subsample,
    SumPool,
)
from jaxcnn.layers.weighted import Conv, Dense

# Training takes short cuts only with these very types: a user's subclass may do anything.
BUILT_IN = (
    BatchNorm, Conv, Crop, Dense, Dropout, Gelu, GlobalMaxPool, GlobalMeanPool, MaxPool, MeanPool,
    Parallel, Relu, Residual, Resize, Sequential, Sigmoid, Standardize, Subsample, SumPool, Tanh,
    Whiten,
)  # fmt: skip


def is_separable(layer: Layer) -> bool:
    """Whether it is known to treat each image by itself, and to draw nothing at random."""
    return type(layer) in BUILT_IN and not isinstance(layer, BatchNorm | Dropout)


def is_fixed(layer: Layer) -> bool:
    """Whether it is known that training never changes what it gives for an image."""
    return is_separable(layer) and isinstance(layer, Function | InputLayer | Container)

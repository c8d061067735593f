"""The layers that models are made of."""

from jaxcnn.layers.activations import Dropout, Gelu, Relu, Sigmoid, Tanh
from jaxcnn.layers.base import Layer
from jaxcnn.layers.containers import Parallel, Residual, Sequential
from jaxcnn.layers.normalization import BatchNorm, Standardize, Whiten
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

__all__ = [
    "BatchNorm",
    "Conv",
    "Crop",
    "Dense",
    "Dropout",
    "Gelu",
    "GlobalMaxPool",
    "GlobalMeanPool",
    "Layer",
    "MaxPool",
    "MeanPool",
    "Parallel",
    "Relu",
    "Residual",
    "Resize",
    "Sequential",
    "Sigmoid",
    "Standardize",
    "Subsample",
    "SumPool",
    "Tanh",
    "Whiten",
]

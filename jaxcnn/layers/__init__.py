"""The layers that models are made of."""

# ruff: noqa: F403
from jaxcnn.layers.activations import *
from jaxcnn.layers.base import *
from jaxcnn.layers.containers import *
from jaxcnn.layers.normalization import *
from jaxcnn.layers.pooling import *
from jaxcnn.layers.weighted import *

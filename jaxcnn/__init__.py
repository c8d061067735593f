"""Train convolutional image classifiers in seconds, in functional JAX."""

from jaxcnn import layers
from jaxcnn.data.dataset import Dataset, Split
from jaxcnn.data.load import load_data
from jaxcnn.errors import Error
from jaxcnn.layers import *  # noqa: F403
from jaxcnn.model.core import apply, init
from jaxcnn.model.notation import parse_model
from jaxcnn.model.shapes import summarize
from jaxcnn.recipes import recipe
from jaxcnn.runs import load, save
from jaxcnn.training.augment import Augment
from jaxcnn.training.batches import count_steps
from jaxcnn.training.config import Config, train
from jaxcnn.training.fit import Progress, fit
from jaxcnn.training.inference import evaluate, predict
from jaxcnn.training.run import Run

__all__ = [
    "Augment",
    "Config",
    "Dataset",
    "Error",
    "Progress",
    "Run",
    "Split",
    "apply",
    "count_steps",
    "evaluate",
    "fit",
    "init",
    "load",
    "load_data",
    "parse_model",
    "predict",
    "recipe",
    "save",
    "summarize",
    "train",
]
__all__ += layers.__all__

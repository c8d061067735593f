"""Train convolutional image classifiers in seconds, in functional JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxcnn import layers
from jaxcnn.data.dataset import Dataset, Split
from jaxcnn.data.inputs import read_images
from jaxcnn.data.load import load_data
from jaxcnn.errors import Error, needing_extra
from jaxcnn.insight.gradient_check import check_gradients
from jaxcnn.insight.tracing import explain
from jaxcnn.jobs.sweep import sweep
from jaxcnn.jobs.train import train
from jaxcnn.layers import *  # noqa: F403
from jaxcnn.model.core import apply, init
from jaxcnn.model.notation import parse_model
from jaxcnn.model.shapes import summarize
from jaxcnn.recipes import recipe
from jaxcnn.recipes.resnet import pretrained
from jaxcnn.runs.saving import load, save
from jaxcnn.training.augment import Augment
from jaxcnn.training.batches import count_steps
from jaxcnn.training.config import Config
from jaxcnn.training.fit import Progress, fit
from jaxcnn.training.inference import evaluate, predict
from jaxcnn.training.run import Run

if TYPE_CHECKING:
    from jaxcnn.export.model import export_onnx as export_onnx
    from jaxcnn.insight.figures import plot_sweep
    from jaxcnn.insight.report import write_report

# These need packages that are slow to import or optional, so they are imported when first used.
_LATE = {
    "export_onnx": "export.model",
    "plot_sweep": "insight.figures",
    "write_report": "insight.report",
}


def __getattr__(name: str) -> Any:
    if name not in _LATE:
        raise AttributeError(f"module 'jaxcnn' has no attribute {name!r}")
    with needing_extra("onnx"):
        return getattr(importlib.import_module(f"jaxcnn.{_LATE[name]}"), name)


__all__ = [
    "Augment",
    "Config",
    "Dataset",
    "Error",
    "Progress",
    "Run",
    "Split",
    "apply",
    "check_gradients",
    "count_steps",
    "evaluate",
    "explain",
    "fit",
    "init",
    "load",
    "load_data",
    "parse_model",
    "plot_sweep",
    "predict",
    "pretrained",
    "read_images",
    "recipe",
    "save",
    "summarize",
    "sweep",
    "train",
    "write_report",
]
__all__ += layers.__all__

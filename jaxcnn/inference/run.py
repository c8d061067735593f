"""What training gives."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxcnn.data.dataset import Dataset
from jaxcnn.data.handwriting.pen import Pen
from jaxcnn.inference.flag_lines import flag_values
from jaxcnn.layers import Layer
from jaxcnn.layers.base import Shape
from jaxcnn.model.core import Tree

View = tuple[int, int, bool]  # an image shifted so many pixels down and right, and perhaps mirrored
PLAIN: tuple[View, ...] = ((0, 0, False),)


@dataclass(frozen=True)
class Metrics:
    """The mean training loss and accuracy over the steps since the previous record."""

    step: int
    epoch: float
    loss: float
    accuracy: float
    validation_accuracy: float | None = None  # if it was measured meanwhile


@dataclass(frozen=True, eq=False)
class Run:
    """A trained model. `apply(run.model, run.params, run.state, images / 255)` is its output."""

    model: Layer
    params: Tree = field(repr=False)
    state: Tree = field(repr=False)
    classes: tuple[str, ...]
    input_shape: Shape
    loss: str = "cross_entropy"  # which says how outputs become probabilities
    views: tuple[View, ...] = PLAIN  # over which predictions are averaged
    history: tuple[Metrics, ...] = field(default=(), repr=False)
    seconds: float = 0.0  # of training, without compiling
    flags: tuple[str, ...] = field(default=(), repr=False)  # the lines of config.flags
    pen: Pen | None = None  # if pictures are redrawn as handwriting of this form
    white: int | None = None  # 1 or 255, if it was trained on floats

    @staticmethod
    def for_data(model: Layer, params: Tree, state: Tree, data: Dataset, **more: Any) -> "Run":
        """A run that takes images as `data` has them, and knows its classes."""
        inputs: dict[str, Any] = {"pen": data.pen, "white": data.train.white}
        return Run(model, params, state, data.classes, data.shape, **inputs, **more)

    def is_blank(self, images: np.ndarray) -> np.ndarray:
        """Which of the prepared images are pages with no handwriting on them."""
        if self.pen is None:
            return np.zeros(len(images), bool)
        return np.asarray(images.min((1, 2, 3)) == images.max((1, 2, 3)))

    def flag(self, name: str) -> str | None:
        """The value that `flags` gives to a setting."""
        return flag_values(self.flags).get(name)

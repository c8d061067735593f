"""What training gives."""

from dataclasses import dataclass, field, replace
from typing import Any

from jaxcnn.data.dataset import Dataset
from jaxcnn.data.preprocess import Preprocess
from jaxcnn.data.record import TrainingRecord
from jaxcnn.inference.flag_lines import flag_values
from jaxcnn.layers import Layer
from jaxcnn.layers.base import Shape
from jaxcnn.model.core import Tree

View = tuple[int, int, bool]  # an image shifted so many pixels down and right, and perhaps mirrored
PLAIN: tuple[View, ...] = ((0, 0, False),)
_EIGHT_BITS = Preprocess(())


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
    """A trained model.

    Its output is `apply(run.model, run.params, run.state, run.preprocess.scale(images))`.
    """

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
    preprocess: Preprocess = _EIGHT_BITS  # Its shape is always set to `input_shape`.
    record: TrainingRecord | None = field(default=None, repr=False)  # of its training pictures

    def __post_init__(self) -> None:
        object.__setattr__(self, "preprocess", replace(self.preprocess, shape=self.input_shape))

    @staticmethod
    def for_data(model: Layer, params: Tree, state: Tree, data: Dataset, **more: Any) -> "Run":
        """A run that takes images as `data` has them, and knows its classes and training images."""
        known: dict[str, Any] = {"preprocess": data.preprocess, "record": data.record}
        return Run(model, params, state, data.classes, data.shape, **known | more)

    def flag(self, name: str) -> str | None:
        """The value that `flags` gives to a setting."""
        return flag_values(self.flags).get(name)

"""What training gives."""

import operator
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import jax
import numpy as np

from jaxcnn.data.dataset import Dataset, require_dataset
from jaxcnn.data.handwriting.pen import Pen
from jaxcnn.data.labels import listing
from jaxcnn.data.preprocess import Preprocess
from jaxcnn.data.record import TrainingRecord
from jaxcnn.errors import ModelError
from jaxcnn.layers import Layer, Shape
from jaxcnn.model.backbone import head_start, pools_stages
from jaxcnn.model.core import Tree, check_fit
from jaxcnn.model.graph import Subgraph, to_graph
from jaxcnn.model.summary import summarize
from jaxcnn.options import flag_lines
from jaxcnn.run.familiarity import Familiarity, describing
from jaxcnn.run.features import cached_forward
from jaxcnn.run.forward import NO_TTA, Forward, Outputs, Probabilities, View

Settings = dict[str, Any]  # the options of the data and of the `Config`, as values that suit JSON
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
    """A trained model. Its logits are `apply(model, params, state, preprocess.scale(images))`.

    `classes` names its outputs, and `input_shape` is that of one image. `loss` says how outputs
    become probabilities, which are averaged over the shifts and flips in `tta`. Training leaves its
    `history`, its `seconds` without compiling, its `settings`, a `record` of its pictures,
    and the `familiarity` by which `classify` tells strange ones.
    """

    model: Layer
    params: Tree = field(repr=False)
    state: Tree = field(repr=False)
    classes: tuple[str, ...]
    input_shape: Shape
    loss: str = "cross_entropy"
    tta: tuple[View, ...] = NO_TTA
    history: tuple[Metrics, ...] = field(default=(), repr=False)
    seconds: float = 0.0
    settings: Settings = field(default_factory=dict, repr=False)
    preprocess: Preprocess = _EIGHT_BITS  # Its shape is always set to `input_shape`.
    record: TrainingRecord | None = field(default=None, repr=False)
    familiarity: Familiarity | None = field(default=None, repr=False)
    _cache: dict[Any, tuple] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "preprocess", replace(self.preprocess, shape=self.input_shape))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": {}}  # Compiled programs cannot be copied.

    @staticmethod
    def for_data(model: Layer, params: Tree, state: Tree, data: Dataset) -> Run:
        """Make a run of the `params` and `state` of a `model` that you have trained on `data`."""
        check_outputs(model, data)
        check_fit(model, params, state, data.shape)
        known: dict[str, Any] = {"preprocess": data.preprocess, "record": data.record}
        return Run(model, params, state, data.classes, data.shape, **known)

    @property
    def flags(self) -> tuple[str, ...]:
        """The lines of a flagfile that repeats the run."""
        return flag_lines(self.settings)

    def with_handwriting(self, redraw: bool) -> Run:
        """A copy that does or does not `redraw` pictures as MNIST's digits are."""
        pen = self.preprocess.pen or Pen(box=max(1, round(min(self.input_shape[:2]) * 20 / 28)))
        return replace(self, preprocess=replace(self.preprocess, pen=pen if redraw else None))

    def probabilities(self, images: np.ndarray, cached: bool = False) -> np.ndarray:
        """As `predict`, for NHWC `images` that are prepared already.

        If `cached`, the features that a `PoolStages` gives are kept on disk, as in training.
        """
        outputs = Probabilities(self.preprocess.kept_range, self.loss, self.tta)
        return self._outputs(self.model, outputs, images, cached and self.tta == NO_TTA)

    def features(self, images: np.ndarray, cached: bool = False) -> np.ndarray:
        """As `embed`, for NHWC `images` that are prepared already; `cached` as above."""
        if (end := head_start(graph := to_graph(self.model))) == 0:
            return self.preprocess.scale(images).reshape(len(images), prod(self.input_shape))
        outputs = Outputs(self.preprocess.kept_range)
        return self._outputs(Subgraph(graph[:end]), outputs, images, cached)

    def description(self, images: np.ndarray, cached: bool = False) -> Any:
        """What `familiarity` goes by, or None without maps; `images` and `cached` as above."""
        model = describing(self.model, self.input_shape)
        return model and self._outputs(model, Outputs(self.preprocess.kept_range), images, cached)

    def _outputs(self, part: Layer, outputs: Outputs, images: np.ndarray, cached: bool) -> Any:
        """The forward pass of a part of the model, kept for as long as the arrays are the same."""
        if cached and pools_stages(self.model):
            return cached_forward(part, self.params, self.state, images, outputs)
        key = "whole" if part is self.model else part  # A deep model is slow to hash.
        arrays, kept = jax.tree.leaves((self.params, self.state)), self._cache.get(key)
        if kept and all(map(operator.is_, arrays, kept[0])):
            return kept[1](images)
        check_fit(self.model, self.params, self.state, self.input_shape)
        forward = Forward(part, self.params, self.state, self.input_shape, outputs)
        if all(isinstance(array, jax.Array) for array in arrays):  # NumPy's can change unnoticed.
            self._cache[key] = arrays, forward
        return forward(images)


def check_outputs(model: Layer, data: Dataset) -> None:
    """Refuse a model that does not give one output for each class."""
    require_dataset(data)
    last, count = summarize(model, data.shape)[-1], len(data.classes)
    if not last.output_shape[-1:] == (prod(last.output_shape),) == (count,):
        raise ModelError(
            f"The last layer, {last.node.name}, gives shape {last.output_shape}, but the data has "
            f"{count} classes ({listing(data.classes)}). End the model with Dense({count})."
        )

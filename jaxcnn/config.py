"""Every option of a training. Each field is a keyword in Python and a flag of `jaxcnn train`."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Annotated, Any, Self

from jaxcnn.errors import Error, require_one_of
from jaxcnn.layers import Layer
from jaxcnn.options import (
    NOT_NEGATIVE,
    POSITIVE,
    Count,
    Fraction,
    NonNegative,
    Positive,
    Rule,
    Switch,
    UpToOne,
    check_fields,
    flag_lines,
    one_of,
    options_of,
    whole,
)

DEFAULT_RATES = {"sgd": 0.01, "adam": 0.001, "muon": 0.02}
# Named class weights: a class of n images gets 1 / n to this power.
BALANCING = {"none": 0.0, "sqrt_balanced": 0.5, "balanced": 1.0}
_BY_OPTIMIZER: Any = None  # The default rate is filled in once the optimiser is known.
_Model = Annotated[Layer, Rule(lambda x: isinstance(x, Layer), "a layer, such as Sequential")]
_Optimizer = Annotated[Any, one_of(*DEFAULT_RATES, also=lambda x: hasattr(x, "init"))]
_Schedule = Annotated[str, one_of("constant", "linear", "cosine")]
_Loss = Annotated[Any, one_of("cross_entropy", "squared_error", also=callable)]
_Dtype = Annotated[str, one_of("float32", "bfloat16")]
_Text = Annotated[str | None, Rule(lambda x: isinstance(x, str), "text")]


def _are_weights(value: Any) -> bool:
    numbers = isinstance(value, tuple) and all(map(NOT_NEGATIVE.holds, value))
    return value in (*BALANCING,) or (numbers and any(value))


_WEIGHTS = "balanced, sqrt_balanced, none, or a number for each class"
_Weights = Annotated[tuple | str | None, Rule(_are_weights, _WEIGHTS, tuple(BALANCING))]


@dataclass(frozen=True)
class Augment:
    """How far each training image may be changed. Pixels beyond the edge repeat the edge."""

    shift: Annotated[int, NOT_NEGATIVE, "Move each image by up to this many whole pixels."] = 0
    rotation: Annotated[NonNegative, "Rotate each image by up to this many degrees."] = 0.0
    scale: Annotated[Fraction, "Stretch or shrink each axis by up to this fraction."] = 0.0
    elastic: Annotated[NonNegative, "Warp each image smoothly by about this many pixels."] = 0.0
    flip: Annotated[Switch, "Mirror half of the images from left to right."] = False
    cutout: Annotated[int, NOT_NEGATIVE, "Paint a square of this side in the mean colour."] = 0
    _: KW_ONLY
    mixup: Annotated[NonNegative, "Blend pairs of examples by a Beta(mixup, mixup) weight."] = 0.0
    jitter: Annotated[Fraction, "Change brightness and contrast by up to this fraction."] = 0.0

    def __post_init__(self) -> None:
        check_fields(self)

    @staticmethod
    def of(options: Mapping[str, Any]) -> Augment:
        """Pick the augmentation out of all the `options` of a training."""
        return Augment(**{x.name: options[x.name] for x in fields(Augment) if x.name in options})


@dataclass(frozen=True)
class _Optimization:
    model: Annotated[_Model, 'The network, as in "Conv(8, 3), Relu(), Dense(10)".']
    optimizer: Annotated[_Optimizer, "The rule for updating weights."] = "adam"
    learning_rate: Annotated[Positive, "The schedule's highest rate."] = _BY_OPTIMIZER
    momentum: Annotated[Fraction, "The momentum of SGD and Muon, and Adam's first beta."] = 0.9
    weight_decay: Annotated[NonNegative, "Each step shrinks kernels by this times the rate."] = 0.0
    schedule: Annotated[_Schedule, "The rate's course after the warm-up."] = "constant"
    warmup: Annotated[UpToOne, "The fraction of the steps over which the rate rises."] = 0.0


@dataclass(frozen=True)
class Config(Augment, _Optimization):
    """The options of `train`. The default learning rate depends on the optimiser.

    In Python, `optimizer` may also be any from optax, and `loss` a function from the logits and
    the targets, both of shape (batch, classes), to one loss for each example.
    """

    init_from: Annotated[_Text, "Start from this run, or a folder with timm's weights."] = None
    _: KW_ONLY
    epochs: Annotated[NonNegative, "Passes over the training images; may be a fraction."] = 1.0
    batch_size: Annotated[Count, "The number of images in each step."] = 100
    seed: Annotated[int, whole(0, 2**32 - 1), "Fixes the initialisation and every random draw."] = 0
    shuffle: Annotated[Switch, "Show the images in a new order each epoch."] = True
    loss: Annotated[_Loss, "The function that training minimises."] = "cross_entropy"
    label_smoothing: Annotated[Fraction, "Spread this much of each target over all classes."] = 0.0
    class_weights: Annotated[_Weights, "Factors on each class's loss, as in 1,2.5,1."] = None
    average: Annotated[Fraction, "The decay of an EMA of the weights, which is the result."] = 0.0
    tta: Annotated[Switch, "Test-time augmentation: average over shifts and flips."] = False
    dtype: Annotated[_Dtype, "The type that layers compute in. Weights stay float32."] = "float32"
    freeze: Annotated[_Text, "Layers not to train: conv1,conv2, or body for the backbone."] = None
    keep_best: Annotated[Switch, "End with the epoch of the best validation accuracy."] = False
    patience: Annotated[int, whole(0), "Stop after this many epochs without a new best."] = 0
    calibrate: Annotated[Switch, "Fit confidence and familiarity to held-out images."] = False
    solve_head: Annotated[Switch, "Before any step, fit the last layer by ridge regression."] = (
        False
    )
    ridge: Annotated[float | None, POSITIVE, "Its penalty. Default: by cross-validation."] = None

    def __post_init__(self) -> None:
        own = vars(self)
        if self.learning_rate is None:
            own["learning_rate"] = DEFAULT_RATES.get(str(self.optimizer), DEFAULT_RATES["adam"])
        if isinstance(self.freeze, list | tuple):
            own["freeze"] = ",".join(map(str, self.freeze))
        if isinstance(self.init_from, os.PathLike):
            own["init_from"] = os.fspath(self.init_from)
        check_fields(self)
        if not (self.epochs or self.solve_head):
            raise Error("epochs must be a number above 0, not 0.")
        if not isinstance(self.optimizer, str):
            for name in (name for name in _OF_OPTIMIZER if own[name] != DEFAULTS[name]):
                raise Error(f"An optax optimiser has its own {name}; do not give another.")

    def override(self, **options: Any) -> Self:
        """A copy with other `options`. Another optimiser resets rate, momentum and weight decay."""
        for name in options:
            require_one_of(name, vars(self), "option")
        if options.get("optimizer", self.optimizer) != self.optimizer:
            options = {"learning_rate": None, "momentum": 0.9, "weight_decay": 0.0} | options
        return replace(self, **options)

    def to_dict(self) -> dict[str, Any]:
        """The options as values that suit JSON. An optimiser or loss from Python becomes None."""
        values = vars(self) | {"model": repr(self.model)}
        if not isinstance(self.optimizer, str):
            values = {name: x for name, x in values.items() if name not in _OF_OPTIMIZER}
        return values | {x: None for x in ("optimizer", "loss") if not isinstance(values[x], str)}

    @property
    def flags(self) -> tuple[str, ...]:
        """The lines of a flagfile with these options."""
        return flag_lines(self.to_dict())

    @property
    def validates(self) -> bool:
        return self.keep_best or self.patience > 0


_OF_OPTIMIZER = [field.name for field in fields(_Optimization)][2:]
DEFAULTS = Config(Layer()).to_dict()
# The options that mean nothing without steps of gradient descent.
STEP_OPTIONS = DEFAULTS.keys() - {
    *(
        "model",
        "init_from",
        "seed",
        "class_weights",
        "dtype",
        "freeze",
        "calibrate",
        "solve_head",
        "ridge",
    ),
}

# Each option's help text is its documentation too.
for _documented in Augment, Config:
    _lines = (f"\n    {name}: {x.help}" for name, x in options_of(_documented).items())
    _documented.__doc__ = f"{inspect.getdoc(_documented)}\n\nArgs:{''.join(_lines)}"

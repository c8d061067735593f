"""What training gives."""

from dataclasses import dataclass, field
from typing import Any

from jaxcnn.layers import Layer
from jaxcnn.layers.base import Shape
from jaxcnn.model.core import Tree


@dataclass(frozen=True)
class Metrics:
    """The mean training loss and accuracy over the steps since the previous record."""

    step: int
    epoch: float
    loss: float
    accuracy: float


@dataclass(frozen=True, eq=False)
class Run:
    """A trained model. `apply(run.model, run.params, run.state, images / 255)` is its output."""

    model: Layer
    params: Tree = field(repr=False)
    state: Tree = field(repr=False)
    classes: tuple[str, ...]
    input_shape: Shape
    loss: str = "cross_entropy"  # which says how outputs become probabilities
    views: tuple[tuple[int, int, bool], ...] = ((0, 0, False),)  # see `Augment.views`
    history: tuple[Metrics, ...] = field(default=(), repr=False)
    seconds: float = 0.0  # of training, without compiling
    flags: tuple[str, ...] = field(default=(), repr=False)  # the lines of config.flags


def flag_lines(settings: dict[str, Any]) -> tuple[str, ...]:
    """Settings as the lines of a flagfile; those without a value are left out.

    >>> flag_lines({"epochs": 3, "shuffle": False, "data": None})
    ('--epochs=3', '--noshuffle')
    """
    return tuple(
        f"--{'' if value else 'no'}{name}" if isinstance(value, bool) else f"--{name}={value}"
        for name, value in settings.items()
        if value is not None
    )

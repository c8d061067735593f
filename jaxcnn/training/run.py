"""What training gives."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxcnn.data.pen import Pen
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
    views: tuple[tuple[int, int, bool], ...] = ((0, 0, False),)  # see `Augment.views`
    history: tuple[Metrics, ...] = field(default=(), repr=False)
    seconds: float = 0.0  # of training, without compiling
    flags: tuple[str, ...] = field(default=(), repr=False)  # the lines of config.flags
    pen: Pen | None = None  # if pictures are redrawn as handwriting of this form
    white: int | None = None  # 1 or 255, if it was trained on floats

    def is_blank(self, images: np.ndarray) -> np.ndarray:
        """Which of the prepared images are pages with no handwriting on them."""
        if self.pen is None:
            return np.zeros(len(images), bool)
        return np.asarray(images.min((1, 2, 3)) == images.max((1, 2, 3)))

    def flag(self, name: str) -> str | None:
        """The value that `flags` gives to a setting."""
        return flag_values(self.flags).get(name)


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


def flag_values(lines: Iterable[str]) -> dict[str, str]:
    """The inverse, as text.

    >>> flag_values(["--epochs=3", "--noshuffle", "# a comment"])
    {'epochs': '3', 'shuffle': 'False'}
    """
    values = {}
    for name, equals, value in (line[2:].partition("=") for line in lines if line.startswith("--")):
        switch = name.removeprefix("no")
        values[name if equals else switch] = value if equals else str(switch == name)
    return values

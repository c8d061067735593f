"""The libraries in the benchmark, each set up as its best users would.

A module's `prepare(workload, specs, variant)` gives a `Contestant`. No module imports another's
library, so that each process has only its own memory and threads.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

LEARNING_RATE = 1e-3  # of Adam, for all


class Contestant(NamedTuple):
    """`trainer` may load the data; what it returns trains for one epoch and waits for the end.

    `predictor` likewise returns a function, from uint8 images in memory to probabilities there.
    """

    trainer: Callable[[np.ndarray, np.ndarray], Callable[[], Any]]
    predictor: Callable[[], Callable[[np.ndarray], np.ndarray]]


class Spec(NamedTuple):
    """A layer, in plain values that need no JAX to read."""

    kind: str
    settings: dict[str, Any]
    input_shape: tuple[int, ...]
    branches: list[list["Spec"]]

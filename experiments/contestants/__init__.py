"""The libraries in the benchmark, each set up as its best users would.

A module's `prepare(workload, network, variant)` gives a `Contestant`. No module imports another's
library, so that each process has only its own memory and threads.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

LEARNING_RATE = 1e-3  # of Adam, for all

Predict = Callable[[np.ndarray], np.ndarray]  # from uint8 images in memory to probabilities there


class Contestant(NamedTuple):
    """`trainer` may load the data; what it returns trains for one epoch and waits for the end.

    `predictor` is shown the images, so that it can find the fastest way to predict so many.
    """

    trainer: Callable[[np.ndarray, np.ndarray], Callable[[], Any]] | None
    predictor: Callable[[np.ndarray], Predict]


class Spec(NamedTuple):
    """A layer, in plain values that need no JAX to read."""

    kind: str
    settings: dict[str, Any]
    input_shape: tuple[int, ...]
    branches: list[list[Spec]]


class Network(NamedTuple):
    """A workload's model, in the forms that the peers read."""

    specs: list[Spec]  # none for a backbone
    onnx_file: str

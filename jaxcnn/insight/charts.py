"""The report's learning curves, as lines and ticks for its template to draw."""

from collections.abc import Callable
from dataclasses import dataclass
from math import floor, log10

import numpy as np

from jaxcnn.run.run import Metrics

Lines = dict[str, list[tuple[float, float]]]


@dataclass(frozen=True)
class Chart:
    """Positions are from 0 to 1, rightwards and upwards."""

    title: str
    lines: Lines
    across: list[tuple[float, str]]
    up: list[tuple[float, str]]


def learning_curves(history: tuple[Metrics, ...], final_accuracy: float) -> list[Chart]:
    if not any(record.step for record in history):  # A solved head has none.
        return []
    losses = [(record.epoch, log10(max(record.loss, 1e-6))) for record in history]
    least, most = min(y for _, y in losses) - 0.02, max(y for _, y in losses) + 0.02
    checked = [record for record in history if record.validation_accuracy is not None]
    accuracies = {
        "training": [(record.epoch, record.accuracy) for record in history],
        "validation": [(record.epoch, record.validation_accuracy or 0) for record in checked],
        "final": [(history[-1].epoch, final_accuracy)],
    }
    worst = min(y for points in accuracies.values() for _, y in points)
    return [
        _chart("Loss", {"training": losses}, least, most, lambda y: f"{10**y:.2g}"),
        _chart("Accuracy", accuracies, min(floor(5 * worst) / 5, 0.8), 1, "{:.0%}".format),
    ]


def _chart(title: str, lines: Lines, low: float, high: float, label: Callable) -> Chart:
    def placed(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
        return [(x / end, (y - low) / (high - low)) for x, y in points]

    end = max(x for points in lines.values() for x, _ in points)
    magnitude = 10 ** floor(log10(end))
    step = next(n * magnitude for n in (0.2, 0.5, 1, 2) if end / (n * magnitude) <= 7)
    return Chart(
        title,
        {name: placed(points) for name, points in lines.items() if points},
        across=[(x / end, f"{x:g}") for x in np.arange(0, end * 1.0001, step)],
        up=[(height, label(low + height * (high - low))) for height in np.linspace(0, 1, 5)],
    )

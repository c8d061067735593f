"""Scores of probabilities against labels, beyond accuracy."""

from typing import NamedTuple

import numpy as np

_BINS = 15
THRESHOLDS = 0.0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99


class Threshold(NamedTuple):
    """What `predict --min_confidence` would give."""

    min_confidence: float
    answered: float  # the fraction of the images that is not called unsure
    accuracy: float | None  # on those, if there are any


def calibration_error(confidences: np.ndarray, is_right: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, in 15 equal ranges of confidence.

    >>> round(calibration_error(np.array([0.9, 0.9]), np.array([True, False])), 2)
    0.4
    """
    bins = np.ceil(confidences * _BINS).astype(int).clip(1, _BINS)
    return float(np.abs(np.bincount(bins, confidences - is_right)).sum() / len(bins))


def thresholds(confidences: np.ndarray, is_right: np.ndarray) -> list[Threshold]:
    answered = ((least, confidences >= least) for least in THRESHOLDS)
    return [
        Threshold(least, float(mask.mean()), float(is_right[mask].mean()) if mask.any() else None)
        for least, mask in answered
    ]


def mean_auc(probabilities: np.ndarray, labels: np.ndarray) -> float | None:
    """The area under each class's ROC curve against the rest, averaged; None for a single class."""
    if len(present := np.unique(labels)) < 2:
        return None
    areas = []
    for label in present:
        own, others = probabilities[labels == label, label], probabilities[labels != label, label]
        others.sort()
        beaten = others.searchsorted(own, "left") + others.searchsorted(
            own, "right"
        )  # A tie is half.
        areas.append(beaten.mean() / 2 / len(others))
    return float(np.mean(areas))

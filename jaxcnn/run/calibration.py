"""Turning scores into probabilities that are right as often as they say, on held-out examples."""

import numpy as np

_LEAST_SCALE, _MOST_SCALE = 0.05, 200.0


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


def best_scale(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Temperature scaling (Guo and others): the factor on the logits with the least loss."""
    # If every answer is right, the best factor is infinite. So, as Platt does, doubt each a little.
    doubt = 1 / (len(labels) + 2)
    wanted = (1 - doubt) * logits[np.arange(len(labels)), labels] + doubt * logits.mean(1)
    low, high = _LEAST_SCALE, _MOST_SCALE
    for _ in range(16):  # The loss is convex in the factor, so bisect on the sign of its slope.
        scale = (low * high) ** 0.5
        expected = (np.exp(log_softmax(scale * logits)) * logits).sum(1)
        slope = np.average(expected - wanted, weights=weights)
        low, high = (low, scale) if slope > 0 else (scale, high)
    return float(scale)


def best_scale_and_biases(
    scores: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """As `best_scale`, with a bias for each class that gives it its due share of probability."""
    due = np.bincount(labels, weights, scores.shape[1])
    scale, biases = best_scale(scores, labels, weights), np.zeros(scores.shape[1])
    for _ in range(30):
        given = weights @ np.exp(log_softmax(scale * scores + biases))
        biases += np.where(due > 0, np.log((due + 1) / (given + 1)), 0)
    correction = best_scale(scale * scores + biases, labels, weights)
    return correction * scale, correction * biases

"""Losses. Each takes outputs and targets of shape (batch, classes) and gives one value a row."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array


def cross_entropy(outputs: Array, targets: Array) -> Array:
    """−Σ targets · log softmax(outputs), which stays finite however large the outputs are.

    >>> cross_entropy(jnp.array([[1000.0, 0.0]]), jnp.array([[0.0, 1.0]])).tolist()
    [1000.0]
    """
    return -jnp.sum(targets * jax.nn.log_softmax(outputs), axis=-1)


def squared_error(outputs: Array, targets: Array) -> Array:
    """½ Σ (outputs − targets)²."""
    return 0.5 * jnp.sum(jnp.square(outputs - targets), axis=-1)


def targets(labels: Array, classes: int, smoothing: float = 0.0) -> Array:
    """One-hot rows, with the share `smoothing` of each spread evenly over all classes.

    >>> targets(jnp.array([1]), 2, smoothing=0.5).tolist()
    [[0.25, 0.75]]
    """
    return jax.nn.one_hot(labels, classes) * (1 - smoothing) + smoothing / classes


LOSSES: dict[str, Callable[[Array, Array], Array]] = {
    "cross_entropy": cross_entropy,
    "squared_error": squared_error,
}

"""Losses. Each takes logits and targets of shape (batch, classes), and gives one value a row."""

from collections.abc import Callable

import optax
from jax import Array

LOSSES: dict[str, Callable[[Array, Array], Array]] = {
    "cross_entropy": optax.softmax_cross_entropy,
    "squared_error": lambda outputs, targets: optax.l2_loss(outputs, targets).sum(axis=-1),
}

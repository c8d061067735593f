"""Losses. Each takes logits and targets of shape (batch, classes), and gives one value a row."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from jax import Array

from jaxcnn.config import BALANCING, Config
from jaxcnn.data.labels import listing
from jaxcnn.data.split import Split
from jaxcnn.errors import Error

Loss = Callable[[Array, Array], Array]
LOSSES: dict[str, Loss] = {
    "cross_entropy": optax.softmax_cross_entropy,
    "squared_error": lambda outputs, targets: optax.l2_loss(outputs, targets).sum(axis=-1),
}


def example_losses(config: Config, logits: Array, targets: Array) -> Array:
    """Each example's loss, with label smoothing and its class's weight."""
    loss = LOSSES[config.loss] if isinstance(config.loss, str) else config.loss
    losses = loss(logits, optax.smooth_labels(targets, config.label_smoothing))
    if config.class_weights:
        losses *= (targets * np.array([config.class_weights], np.float32)).sum(axis=1)
    return losses


def check_loss(loss: Loss, classes: int) -> None:
    rows = jax.ShapeDtypeStruct((classes + 1, classes), np.float32)
    if (shape := np.shape(jax.eval_shape(loss, rows, rows))) != rows.shape[:1]:
        raise Error(
            f"The loss must give one value for each example, but for logits of shape {rows.shape} "
            f"it gives shape {shape}. Sum over the classes, and leave the mean to training."
        )


def resolved_weights(class_weights: Any, train: Split) -> tuple[float, ...] | None:
    """A weight for each class. Those that balance the classes have a mean of 1 over the images."""
    if class_weights in BALANCING:
        counts = np.bincount(train.labels, minlength=len(train.classes))
        weights = counts.clip(1) ** -BALANCING[class_weights]
        return tuple((weights * len(train) / (weights @ counts)).tolist())
    if class_weights and len(class_weights) != len(train.classes):
        raise Error(
            f"There are {len(class_weights)} class weights for {len(train.classes)} classes. Give "
            f"one for each, in this order: {listing(train.classes)}."
        )
    return class_weights

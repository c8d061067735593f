"""One step of training, and many of them in one compiled call."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxcnn.data.images import Range, scaled
from jaxcnn.layers.base import Layer, Shape
from jaxcnn.model.core import Tree, apply, only, prune
from jaxcnn.model.graph import all_nodes, to_graph
from jaxcnn.ops import losses
from jaxcnn.ops.tuned import shared_out
from jaxcnn.training.augment import Augment
from jaxcnn.training.sums import sum_over_devices, sum_over_pieces


@dataclass(frozen=True)
class Program:
    """All that is compiled into the step. Equal programs are compiled once."""

    model: Layer
    shape: Shape  # of one input
    kept_range: Range | None  # of the images; None if frozen layers have made features of them
    optimizer: optax.GradientTransformationExtraArgs
    loss: str
    label_smoothing: float
    augment: Augment
    average: float
    dtype: str
    tuned: bool
    pieces: int | None  # of each device's share, or None to take the batch as a whole
    counted: int | None  # the images of a batch to keep, if layers would notice the fillers


class Carry(NamedTuple):
    """All that a step changes."""

    params: Tree
    state: Tree
    optimizer_state: Any
    average: Tree | None
    knobs: dict[str, Any]  # constants for the optimiser


class Batch(NamedTuple):
    """Images with their labels. Beyond the first `size`, images are fillers with the label -1."""

    images: Any
    labels: Any
    size: Any
    augmentation: Any  # its strength: 1, or 0 for plain images


def train_step(
    program: Program, carry: Carry, batch: Batch, step: Array, key: Array
) -> tuple[Carry, Array]:
    """Learn from a batch. Also returns its mean loss and its share of right answers."""
    augment_key, model_key = jax.random.split(jax.random.fold_in(key, step))
    images, labels = batch.images, batch.labels
    if program.counted:
        images, labels = (shared_out(array[: program.counted], 0) for array in (images, labels))
    if program.kept_range:
        images = program.augment(
            scaled(images, program.kept_range), augment_key, batch.augmentation
        )
    examples = images.astype(program.dtype), labels
    moving = trainable(program.model, carry.params)

    def loss_of(moving: Tree, images: Array, labels: Array) -> tuple[Array, Any]:
        outputs, state = apply(
            program.model, carry.params | moving, carry.state, images, train=True, key=model_key,
            tuned=program.tuned,
        )  # fmt: skip
        outputs = lax.collapse(outputs, 1).astype(jnp.float32)
        targets = losses.targets(labels, outputs.shape[1], program.label_smoothing)
        loss = jnp.sum(losses.LOSSES[program.loss](outputs, targets), where=labels >= 0)
        right = jnp.sum(outputs.argmax(1) == labels, dtype=jnp.float32)
        return loss / batch.size, (right / batch.size, state)

    def learn(images: Array, labels: Array) -> tuple[tuple[Array, Array, Tree], Tree]:
        with_gradient = jax.value_and_grad(loss_of, has_aux=True)
        (loss, (accuracy, state)), gradient = with_gradient(moving, images, labels)
        return (loss, accuracy, gradient), state

    if program.pieces:
        of_share = partial(sum_over_pieces, lambda *piece: learn(*piece)[0], program.pieces)
        (loss, accuracy, gradient), state = sum_over_devices(of_share, *examples), carry.state
    else:
        (loss, accuracy, gradient), state = learn(*examples)

    updates, optimizer_state = program.optimizer.update(
        gradient,
        carry.optimizer_state,
        moving,
        **carry.knobs,
        # For optimisers that watch the loss or search along a line; others ignore these.
        value=loss,
        grad=gradient,
        value_fn=lambda moving: loss_of(moving, *examples)[0],
    )
    params = prune(program.model, carry.params | optax.apply_updates(moving, updates), state)
    average = carry.average
    if average is not None:
        # Early on, the average looks back over a tenth of the steps so far at most.
        share = jnp.maximum(1 - program.average, 10 / (step.astype(jnp.float32) + 10))
        average = jax.tree.map(lambda old, new: old + share * (new - old), average, params)
    scores = jnp.float32([loss, accuracy])
    return Carry(params, state, optimizer_state, average, carry.knobs), scores


def train_steps(
    program: Program, carry: Carry, batches: Batch, first: Array, count: Array, seed: Array
) -> tuple[Carry, Array]:
    """Take steps `first` onwards on the first `count` of a stack of batches."""
    key = jax.random.key(seed)

    def body(index: Array, value: tuple[Carry, Array]) -> tuple[Carry, Array]:
        carry, scores = value
        batch = jax.tree.map(lambda stack: stack[index], batches)
        carry, score = train_step(program, carry, batch, first + index, key)
        return carry, scores.at[index].set(score)

    return lax.fori_loop(0, count, body, (carry, jnp.zeros((len(batches.labels), 2), jnp.float32)))


def trainable(model: Layer, params: Tree) -> Tree:
    return only({node.name for node in all_nodes(to_graph(model)) if not node.frozen}, params)

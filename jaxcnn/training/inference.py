"""Using a trained run: probabilities for images, and accuracy on labelled ones."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from jaxcnn.data.dataset import Split, as_images
from jaxcnn.errors import DataError
from jaxcnn.layers import Layer
from jaxcnn.model.core import Tree, apply
from jaxcnn.model.shapes import summarize
from jaxcnn.training.augment import View, view_of
from jaxcnn.training.placement import Placement, for_prediction
from jaxcnn.training.run import Run


@dataclass(frozen=True)
class Evaluation:
    accuracy: float  # from 0 to 1
    count: int


def predict(run: Run, images: ArrayLike) -> np.ndarray:
    """The probability of each of `run.classes`, one row for each image.

    `images` is N×H×W or NHWC, in 0..255 or as floats in 0..1. A single image is a batch of one.
    """
    images = np.asarray(images)
    if images.shape in (run.input_shape, run.input_shape[:2]):
        images = images[None]
    images = as_images(images)
    if images.shape[1:] != run.input_shape:
        raise DataError(f"The run takes images of shape {run.input_shape}, not {images.shape[1:]}.")
    placement = for_prediction(run.model, run.input_shape, len(images))
    compute = _compiled(run.model, run.loss, run.views, placement)
    weights, shared = (run.params, run.state), len(placement.devices) > 1
    if shared:
        weights = placement.replicate(jax.device_get(weights))
    per_call, results = prod(placement.capacity), []
    for start in range(0, max(len(images), 1), per_call):
        part = images[start : start + per_call]
        count = np.int32(-(-len(part) // placement.batch_size))
        if len(part) < per_call:
            part = np.concatenate(
                [part, np.zeros((per_call - len(part), *run.input_shape), np.uint8)]
            )
        stack = part.reshape(*placement.capacity, *run.input_shape)
        results.append(compute(weights, placement.share(stack) if shared else stack, count))
    rows = np.concatenate([np.asarray(result) for result in results])
    return rows.reshape(-1, rows.shape[-1])[: len(images)]


def evaluate(run: Run, split: Split) -> Evaluation:
    """How many of the labelled images the run gets right. Classes are matched by name."""
    if not isinstance(split, Split) or not len(split):
        raise DataError(f"evaluate takes some labelled images, such as data.test, not {split!r}.")
    labels = split.relabelled(run.classes).labels
    right = predict(run, split.images).argmax(axis=1) == labels
    return Evaluation(float(right.mean()), len(split))


def probabilities(
    model: Layer, loss: str, views: tuple[View, ...], tuned: bool, weights: tuple[Tree, Tree],
    images: Array,
) -> Array:  # fmt: skip
    """From uint8 images to probabilities, averaged over the views."""

    def of_images(images: Array) -> Array:
        outputs, _ = apply(model, *weights, images.astype(jnp.float32) / 255, tuned=tuned)
        outputs = lax.collapse(outputs, 1)
        if loss == "cross_entropy":
            return jax.nn.softmax(outputs)
        # Squared error trains the outputs themselves towards probabilities, but only roughly.
        outputs -= jnp.minimum(outputs.min(1, keepdims=True), 0) - 1e-30
        return outputs / outputs.sum(1, keepdims=True)

    if len(views) == 1:
        return of_images(images)
    return lax.map(lambda view: of_images(view_of(images, view)), np.array(views, np.int32)).mean(0)


@lru_cache(maxsize=32)
def _compiled(model: Layer, loss: str, views: tuple[View, ...], placement: Placement) -> Callable:
    """From the weights and the first `count` of a stack of batches to a stack of probabilities."""

    def of_stack(weights: tuple[Tree, Tree], stack: Array, count: Array) -> Array:
        of_batch = partial(probabilities, model, loss, views, placement.on_cpu, weights)
        if len(stack) == 1:
            return of_batch(stack[0])[None]
        classes = summarize(model, stack.shape[2:])[-1].output_shape[-1]
        results = jnp.zeros((*stack.shape[:2], classes), jnp.float32)
        return lax.fori_loop(0, count, lambda i, r: r.at[i].set(of_batch(stack[i])), results)

    return placement.jit(of_stack)

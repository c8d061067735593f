"""A run's forward pass over any number of images, compiled once and with its weights prepared."""

import operator
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from math import ceil, prod
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcnn.data.images import Range, scaled
from jaxcnn.data.storage import release
from jaxcnn.hardware.placement import Placement, for_prediction
from jaxcnn.inference.run import Run, View
from jaxcnn.model.core import check_fit
from jaxcnn.model.prepared import prepare

Pass = Callable[[np.ndarray], np.ndarray]


def probabilities(
    network: Callable[[Array], Array],
    loss: str,
    views: tuple[View, ...],
    kept_range: Range,
    images: Array,
) -> Array:
    """From prepared images to probabilities, averaged over the views."""

    def of_images(images: Array) -> Array:
        return _to_probabilities(network(scaled(images, kept_range)), loss)

    if len(views) == 1:
        return of_images(images)
    return lax.map(lambda view: of_images(view_of(images, view)), np.array(views, np.int32)).mean(0)


def view_of(images: Array, view: Array) -> Array:
    """The NHWC images shifted and mirrored as a `View` says."""
    down, right, mirrored = view
    rows, columns = (jnp.arange(size) for size in images.shape[1:3])
    columns = jnp.where(mirrored, columns[::-1], columns)
    return images.take(rows - down, 1, mode="clip").take(columns - right, 2, mode="clip")


def _to_probabilities(outputs: Array, loss: str) -> Array:
    """What the outputs of a model that was trained with `loss` say. With no loss, they stay."""
    outputs = lax.collapse(outputs, 1)
    if loss == "squared_error":
        # That trains the outputs themselves towards probabilities, but only roughly.
        outputs -= jnp.minimum(outputs.min(1, keepdims=True), 0) - 1e-30
        return outputs / outputs.sum(1, keepdims=True)
    return jax.nn.softmax(outputs) if loss else outputs


@dataclass
class _Memory:
    """The passes that were made for a run while it had these arrays."""

    arrays: list[Any]
    by_placement: dict[Placement, Pass] = field(default_factory=dict)
    by_count: dict[int, Pass] = field(default_factory=dict)


_memories: WeakKeyDictionary[Run, _Memory] = WeakKeyDictionary()


def compute(run: Run, images: np.ndarray) -> np.ndarray:
    """The probabilities for NHWC `images` that are prepared for the run."""
    arrays, memory = jax.tree.leaves((run.params, run.state)), _memories.get(run)
    if not (memory and all(map(operator.is_, arrays, memory.arrays))):
        check_fit(run.model, run.params, run.state, run.input_shape)
        memory = _Memory(arrays)
        if all(isinstance(array, Array) for array in arrays):  # NumPy's can change unnoticed.
            _memories[run] = memory
    if (count := len(images)) not in memory.by_count:
        placement = for_prediction(run.model, run.input_shape, count)
        if placement not in memory.by_placement:
            memory.by_placement[placement] = _make_pass(run, placement)
        memory.by_count[count] = memory.by_placement[placement]
    return memory.by_count[count](images)


def _make_pass(run: Run, placement: Placement) -> Pass:
    shape, per_call = run.input_shape, prod(placement.capacity)
    share = (placement.batch_size // len(placement.devices), *shape)
    network = prepare(run.model, run.params, run.state, share, placement.on_cpu)
    arrays, structure = jax.tree.flatten(placement.replicate(jax.device_get(network)))
    compiled = _compiled(structure, run.loss, run.views, run.preprocess.kept_range, placement)

    def filled(part: np.ndarray) -> np.ndarray:
        if len(part) == per_call:
            return part
        return np.concatenate([part, np.zeros((per_call - len(part), *shape), part.dtype)])

    def of_few(images: np.ndarray) -> np.ndarray:
        return np.array(compiled(arrays, filled(images)))[: len(images)]

    def start(part: np.ndarray) -> Array:
        stack = placement.share(filled(part).reshape(*placement.capacity, *shape))
        return compiled(arrays, stack, np.int32(ceil(len(part) / placement.batch_size)))

    def of_many(images: np.ndarray) -> np.ndarray:
        parts, running = [], deque[Array]()
        for first in range(0, len(images), per_call):
            running.append(start(images[first : first + per_call]))
            if len(running) > 2:  # More would only hold their images in memory.
                parts.append(np.asarray(running.popleft()))
                release(images)
        rows = np.concatenate([*parts, *running])
        return rows.reshape(-1, rows.shape[-1])[: len(images)]

    return lambda images: (of_few if len(images) <= share[0] else of_many)(images)


@lru_cache(maxsize=32)
def _compiled(
    structure: Any, loss: str, views: tuple[View, ...], kept_range: Range, placement: Placement
) -> Callable:
    """From a network's arrays and a batch, or the first `count` of a stack, to their results."""

    def results(arrays: list[Array], images: Array, count: Array | None = None) -> Array:
        of_batch = jax.jit(
            partial(probabilities, structure.unflatten(arrays), loss, views, kept_range)
        )
        if count is None:
            return of_batch(images)
        rows = jnp.zeros((len(images), *of_batch.eval_shape(images[0]).shape), jnp.float32)
        return lax.fori_loop(0, count, lambda i, rows: rows.at[i].set(of_batch(images[i])), rows)

    return placement.jit(results)

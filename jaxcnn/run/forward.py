"""A model's forward pass over any number of images, compiled once and with its weights prepared."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import ceil
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcnn.data.images import UNIT, Range, scaled
from jaxcnn.data.storage import release
from jaxcnn.layers import Layer, Shape
from jaxcnn.model.core import Tree, uses_kernels
from jaxcnn.model.prepared import prepare
from jaxcnn.model.summary import summarize
from jaxcnn.run.sharding import Sharding, for_prediction, padded

View = tuple[int, int, bool]  # an image shifted so many pixels down and right, and perhaps mirrored
NO_TTA: tuple[View, ...] = ((0, 0, False),)


@dataclass(frozen=True)
class Outputs:
    """From prepared images to a network's flattened outputs."""

    value_range: Range
    dtype: str = field(default="float32", kw_only=True)  # that the layers compute in

    def __call__(self, network: Callable[[Array], Array], images: Array) -> Array:
        outputs = network(scaled(images, self.value_range).astype(self.dtype))
        return lax.collapse(outputs, 1).astype(jnp.float32)


@dataclass(frozen=True)
class Probabilities(Outputs):
    """From prepared images to probabilities, averaged over the test-time augmentation."""

    loss: str
    tta: tuple[View, ...] = NO_TTA

    def __call__(self, network: Callable[[Array], Array], images: Array) -> Array:
        def of_images(images: Array) -> Array:
            outputs = Outputs.__call__(self, network, images)
            if self.loss != "squared_error":
                return jax.nn.softmax(outputs)
            # That loss trains the outputs themselves towards probabilities, but only roughly.
            outputs -= jnp.minimum(outputs.min(1, keepdims=True), 0) - 1e-30
            return outputs / outputs.sum(1, keepdims=True)

        if len(self.tta) == 1:
            return of_images(images)
        views = np.array(self.tta, np.int32)
        return lax.map(lambda view: of_images(view_of(images, view)), views).mean(0)


def view_of(images: Array, view: Array) -> Array:
    """Shift and mirror NHWC images as a `View` says."""
    down, right, mirrored = view
    rows, columns = (jnp.arange(size) for size in images.shape[1:3])
    columns = jnp.where(mirrored, columns[::-1], columns)
    return images.take(rows - down, 1, mode="clip").take(columns - right, 2, mode="clip")


class Forward:
    """Call it on prepared images of `shape`, for a row of `outputs` for each."""

    def __init__(self, model: Layer, params: Tree, state: Tree, shape: Shape, outputs: Outputs):
        @lru_cache
        def prepared(sharding: Sharding) -> tuple[list[Array], Any]:
            tuned = uses_kernels(sharding.on_cpu, outputs.dtype)
            batch = sharding.shard_size, *shape
            network = prepare(model, params, state, batch, tuned, outputs.dtype)
            return jax.tree.flatten(sharding.replicate(jax.device_get(network)))

        @lru_cache
        def for_count(count: int) -> tuple[Sharding, Callable, list[Array], Range | None]:
            sharding = for_prediction(summarize(model, shape), count)
            arrays, structure = prepared(sharding)
            # XLA runs a program in the calling thread if it has next to no arithmetic outside our
            # kernels. That saves more time than a small image takes, so NumPy scales the pixels.
            if sharding.on_cpu and count <= sharding.shard_size:
                function = _compiled(structure, replace(outputs, value_range=UNIT), sharding)
                return sharding, function, arrays, outputs.value_range
            return sharding, _compiled(structure, outputs, sharding), arrays, None

        self._for_count = for_count

    def __call__(self, images: np.ndarray) -> np.ndarray:
        sharding, function, arrays, value_range = self._for_count(len(images))
        images = scaled(images, value_range) if value_range else images
        size = sharding.batches_per_call * sharding.batch_size
        if len(images) <= sharding.shard_size:
            return np.array(function(arrays, padded(images, size)))[: len(images)]
        parts, running = [], deque[Array]()
        for first in range(0, len(images), size):
            part = images[first : first + size]
            stack = padded(part, size).reshape(-1, sharding.batch_size, *part.shape[1:])
            count = np.int32(ceil(len(part) / sharding.batch_size))
            running.append(function(arrays, sharding.shard(stack), count))
            if len(running) > 2:  # More would only hold their images in memory.
                parts.append(np.asarray(running.popleft()))
                release(images)
        rows = np.concatenate([*parts, *running])
        return rows.reshape(-1, rows.shape[-1])[: len(images)]


@lru_cache(maxsize=32)
def _compiled(structure: Any, outputs: Outputs, sharding: Sharding) -> Callable:
    """From a network's arrays and a batch, or the first `count` of a stack, to their outputs."""

    def results(arrays: list[Array], images: Array, count: Array | None = None) -> Array:
        of_batch = jax.jit(lambda batch: outputs(structure.unflatten(arrays), batch))
        if count is None:
            return of_batch(images)
        rows = jnp.zeros((len(images), *of_batch.eval_shape(images[0]).shape), jnp.float32)
        return lax.fori_loop(0, count, lambda i, rows: rows.at[i].set(of_batch(images[i])), rows)

    return sharding.jit(results)

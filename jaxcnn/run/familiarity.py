"""Out-of-distribution detection: whether an image is like those that a run was trained on.

An image is described by the means and deviations of the network's maps at several depths. Those
of the training images vary along few directions, their principal components, and a strange image
leaves a large residual beside them. Strange handwriting is made of ordinary strokes, so there two
more signs count: looking like two symbols on top of each other, and the network's own doubt.
"""

from dataclasses import dataclass
from itertools import pairwise, takewhile
from math import ceil
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcnn.data.storage import chunks
from jaxcnn.layers import Conv, Function, Layer, PoolStages, Shape
from jaxcnn.model.backbone import head_start, pools_stages
from jaxcnn.model.graph import Node, Subgraph, to_graph
from jaxcnn.model.summary import summarize

MOST_IMAGES = 640  # that the components are fitted to
_COMPONENTS = 48
_MOST_STAGES, _EARLY_STAGES = 6, 4
# How many held-out images pass. Real handwriting is further from its training images.
_PASSING, _PASSING_HANDWRITING = 0.98, 0.993


class Familiarity(NamedTuple):
    """What a run keeps to recognise strange images. It holds no single image's features."""

    mean: np.ndarray  # of each feature over the training images
    deviation: np.ndarray
    components: np.ndarray  # (features, components), of the standardised features
    overlap: np.ndarray  # the direction in which overlaid symbols differ from single ones
    weights: np.ndarray  # of the three `signs`
    limit: np.ndarray  # of their weighted sum

    @staticmethod
    def fit(features: np.ndarray, overlaid: np.ndarray | None = None) -> Familiarity:
        """From the features of training images and, for handwriting, of `overlaid` pairs."""
        mean, deviation = features.mean(0), features.std(0)
        # A map that is dead on these few images must not be magnified without bound.
        deviation = np.hypot(deviation, 0.1 * np.median(deviation) + 1e-6)
        z = (features - mean) / deviation
        variances, vectors = np.linalg.eigh(z @ z.T)
        count = min(_COMPONENTS, z.shape[1] // 8, (variances > 1e-4 * variances[-1]).sum())
        kept = slice(len(z) - count, None)
        components, overlap = z.T @ vectors[:, kept] / np.sqrt(variances[kept]), 0 * mean
        if overlaid is not None:  # Fisher's linear discriminant
            others = (overlaid - mean) / deviation
            scatter = np.cov(z.T) + np.cov(others.T) + 0.02 * np.eye(len(mean))
            overlap = np.linalg.solve(scatter, others.mean(0)).astype(np.float32)
        weights = np.array([1, *[overlaid is not None] * 2], np.float32)
        return Familiarity(mean, deviation, components, overlap, weights, np.array(np.inf, "f"))

    def signs(self, features: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """For each image three numbers, which grow with its strangeness."""
        z = (features - self.mean) / self.deviation
        residual = np.abs(z - z @ self.components @ self.components.T).mean(1)
        doubt = np.sort(probabilities, axis=1)[:, :-1].sum(1)
        return np.c_[residual, z @ self.overlap, np.log(doubt + 1e-9)]

    def with_limit(self, held_out: np.ndarray) -> Familiarity:
        """Scale the signs alike and set the limit, by those of ordinary held-out images."""
        usual, high = np.quantile(held_out, [0.5, 0.95], axis=0)
        weights = (self.weights / (high - usual + 1e-6)).astype(np.float32)
        passing = _PASSING_HANDWRITING if self.weights[1] else _PASSING
        usual, limit = np.quantile(held_out @ weights, [0.5, passing], method="higher")
        limit += (limit - usual) * 10 / len(held_out)  # A few images show too little of the tail.
        return self._replace(weights=weights, limit=np.array(limit + 1e-3, np.float32))

    def excess(self, features: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Positive for an unfamiliar image."""
        return np.asarray(self.signs(features, probabilities) @ self.weights - self.limit)


def cross_validated(features: np.ndarray, folds: np.ndarray) -> tuple[Familiarity, np.ndarray]:
    """For features that were not learned from these images, so that none need be set aside.

    Also gives each image's residual beside the other folds, as a multiple of the median.
    """
    rows = np.sort(np.random.default_rng(0).permutation(len(features))[:MOST_IMAGES])
    signs, sample = np.zeros((len(features), 3)), features[rows]
    for fold in np.unique(folds):
        if (is_other := folds[rows] != fold).any():
            others, held = Familiarity.fit(sample[is_other]), np.flatnonzero(folds == fold)
            parts = (others.signs(x, np.ones((len(x), 1))) for x in chunks(features, held))
            signs[held] = np.concatenate([*parts])
    return Familiarity.fit(sample).with_limit(signs), signs[:, 0] / (np.median(signs[:, 0]) + 1e-9)


def describing(model: Layer, shape: Shape) -> Subgraph | None:
    """The part of a model that describes an image; None if it has no convolution.

    Unless the model pools stages itself, it is the first layers, pooled before each convolution.
    """
    if pools_stages(model):
        return Subgraph(to_graph(model)[:-1])
    rows, graph = {row.node.name: row for row in summarize(model, shape)}, to_graph(model)
    body = (*takewhile(lambda x: len(rows[x.name].output_shape) == 3, graph[: head_start(graph)]),)
    starts = [n for n, node in enumerate(body) if node.branches or isinstance(node.layer, Conv)]
    if not starts:
        return None
    cuts = [starts[0], *starts[1 :: ceil(len(starts) / _MOST_STAGES)], len(body)]
    # Late maps are about the classes alone, and would make any picture look like one of them.
    stages = tuple(body[start:end] for start, end in pairwise(cuts))[:_EARLY_STAGES]
    pool = PoolStages(*map(Subgraph, stages), deviations=True)
    widths = tuple(rows[stage[-1].name].output_shape[-1] for stage in stages)
    last = Node("description", pool, stages), Node("logarithms", _LogDeviations(widths))
    return Subgraph((*body[: starts[0]], *last))


@dataclass(frozen=True)
class _LogDeviations(Function):
    """Take the logarithm of pooled stages' deviations, so that too little texture shows as well."""

    widths: tuple[int, ...]

    def function(self, x: Array) -> Array:
        parts = pairwise([0, *np.repeat(self.widths, 2).cumsum().tolist()])
        columns = [x[:, start:end] for start, end in parts]
        return jnp.hstack([jnp.log(own + 0.01) if n % 2 else own for n, own in enumerate(columns)])

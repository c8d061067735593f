"""What a model costs for each image, to share out its work and to foresee its time."""

import timeit
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from jaxcnn.layers import is_separable
from jaxcnn.layers.base import Layer, Shape
from jaxcnn.model.shapes import summarize

# Work is counted in the multiply-adds of a forward pass, and so many for each activation.
WORK_PER_ACTIVATION = 20


class Cost(NamedTuple):
    """What one image costs in a model."""

    work: int
    activations: int
    parameters: int
    separable: bool  # whether a batch's gradient is the sum of its pieces' gradients


@lru_cache(maxsize=64)
def cost_of(model: Layer, shape: Shape) -> Cost:
    rows = summarize(model, shape)
    activations = prod(shape) + sum(prod(row.output_shape) for row in rows if row.multiply_adds)
    return Cost(
        sum(row.multiply_adds for row in rows) + WORK_PER_ACTIVATION * activations,
        activations,
        sum(row.parameters for row in rows),
        all(row.node.frozen or is_separable(row.node.layer) for row in rows),
    )


def forward_seconds(model: Layer, shape: Shape, images: float) -> float:
    """Roughly how long this CPU takes over a forward pass of so many images."""
    matrix = np.ones((384, 384), np.float32)
    rate = 384**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=5))
    return images * cost_of(model, shape).work / rate

"""Before the first step: is the model fit for the data, and which weights does it start with?"""

from functools import partial
from math import prod
from typing import Any

import jax
import numpy as np

from jaxcnn.data.dataset import Dataset
from jaxcnn.data.labels import listing
from jaxcnn.data.storage import gather
from jaxcnn.errors import ModelError
from jaxcnn.layers import Layer
from jaxcnn.layers.base import Shape
from jaxcnn.layers.normalization import InputLayer
from jaxcnn.model.core import Tree, check_fit, init, only
from jaxcnn.model.graph import to_graph
from jaxcnn.model.shapes import summarize
from jaxcnn.training.step import Carry, Program, trainable

MOST_PARAMETERS = 500_000_000


def check_outputs(model: Layer, data: Dataset) -> None:
    """Refuse a model that does not give one output for each class, or is empty or huge."""
    rows, count = summarize(model, data.shape), len(data.classes)
    last = rows[-1]
    if not last.output_shape[-1] == prod(last.output_shape) == count:
        raise ModelError(
            f"The last layer, {last.node.name}, gives shape {last.output_shape}, but the data has "
            f"{count} classes ({listing(data.classes)}). End the model with Dense({count})."
        )
    parameters = sum(row.parameters for row in rows if not row.node.frozen)
    if not 0 < parameters <= MOST_PARAMETERS:
        raise ModelError(
            f"The model has {parameters:,} parameters that are not frozen, but training takes 1 "
            f"to {MOST_PARAMETERS:,}. `jaxcnn summary` shows each layer's."
        )


def first_weights(
    model: Layer, data: Dataset, seed: Any, given: tuple[Tree, Tree]
) -> tuple[Tree, Tree]:
    """The `given` parameters and state, and drawn or measured ones for the other layers."""
    split, shape = data.train, data.shape
    if unknown := {*given[0], *given[1]} - {row.node.name for row in summarize(model, shape)}:
        raise ModelError(f"There are first weights for {min(unknown)}, but no such layer.")
    params, state = _drawn(model, shape, seed, frozenset(given[0]))
    first = to_graph(model)[0]
    if isinstance(first.layer, InputLayer) and first.name not in given[1]:
        count = min(len(split), max(64, 1_000_000 // prod(shape)))
        sample = gather(split.images, np.random.default_rng(0).choice(len(split), count, False))
        measured = first.layer.adapt(data.preprocess.scale(sample))
        state[first.name] = {name: value.astype(np.float32) for name, value in measured.items()}
    params, state = params | given[0], state | given[1]
    check_fit(model, params, state, shape)
    return params, state


@partial(jax.jit, static_argnames="program")
def first_carry(program: Program, params: Tree, state: Tree, knobs: dict[str, Any]) -> Carry:
    moments = program.optimizer.init(trainable(program.model, params))
    return Carry(params, state, moments, params if program.average else None, knobs)


@partial(jax.jit, static_argnames=("model", "shape", "skipped"))
def _drawn(model: Layer, shape: Shape, seed: Any, skipped: frozenset[str]) -> tuple[Tree, Tree]:
    params, state = init(model, jax.random.key(seed), shape)
    return only(params.keys() - skipped, params), state

"""Compiling a training program once, however often it is asked for."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import optax
from jax import Array

from jaxcnn.layers import Layer
from jaxcnn.layers.base import Shape
from jaxcnn.model.core import Tree, init
from jaxcnn.model.shapes import summarize
from jaxcnn.training.placement import Placement
from jaxcnn.training.step import Carry, Program, train_steps

_optimizers: dict[tuple, optax.GradientTransformationExtraArgs] = {}


@lru_cache(maxsize=32)
def compiled_steps(program: Program, placement: Placement) -> Callable[..., tuple[Carry, Array]]:
    return placement.jit(partial(train_steps, program))


@partial(jax.jit, static_argnames=("program", "shape"))
def first_carry(program: Program, shape: Shape, key: Array, params: Tree | None) -> Carry:
    drawn, state = init(program.model, key, shape)
    params = drawn if params is None else params
    return Carry(params, state, program.optimizer.init(params), params if program.average else None)


@lru_cache(maxsize=32)
def canonical(
    optimizer: optax.GradientTransformation, model: Layer, shape: Shape
) -> optax.GradientTransformationExtraArgs:
    """The first optimiser seen that computes what this one does.

    Each call of `optax.adam(1e-3)` makes new functions, for which jit would compile again.
    """
    optimizer = optax.with_extra_args_support(optimizer)
    params = {row.node.name: row.params for row in summarize(model, shape) if row.params}

    def probe(params: Tree, gradient: Tree, state: Any, value: Array) -> Any:
        extras = {"value": value, "grad": gradient, "value_fn": optax.tree.sum}
        return optimizer.init(params), optimizer.update(gradient, state, params, **extras)

    state = jax.eval_shape(optimizer.init, params)
    text = jax.jit(probe).lower(params, params, state, 0.0).as_text()
    if "callback" in text:  # The text does not say what a Python callback does.
        return optimizer
    return _optimizers.setdefault((text, jax.tree.structure(state)), optimizer)

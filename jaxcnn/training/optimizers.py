"""The optimisers and learning-rate schedules that a `Config` can name, built from optax."""

from functools import lru_cache
from typing import Any

import jax
import optax

from jaxcnn.layers.base import Layer, Shape
from jaxcnn.model.core import Tree
from jaxcnn.model.shapes import summarize
from jaxcnn.training.step import trainable

ADAM_SHARE = 0.1  # of Muon's rate, for the parameters that Muon leaves to Adam

_seen: dict[tuple, optax.GradientTransformationExtraArgs] = {}


def make_schedule(name: str, peak: float, warmup: float, steps: int) -> optax.Schedule:
    """Rise to `peak` over the share `warmup` of the steps, then stay there or fall to zero."""
    rising = min(round(warmup * steps), steps - 1)
    after = {
        "constant": optax.constant_schedule(peak),
        "linear": optax.linear_schedule(peak, 0.0, steps - rising),
        "cosine": optax.cosine_decay_schedule(peak, steps - rising),
    }[name]
    if not rising:
        return after
    before = optax.linear_schedule(peak / rising, peak, rising)
    return optax.join_schedules([before, after], [rising])


def make_optimizer(
    name: str, rate: optax.Schedule, momentum: float, weight_decay: Any, hidden: frozenset[str]
) -> optax.GradientTransformation:
    """Weight decay acts on kernels and matrices, not on biases and gains.

    Muon makes each update of the `hidden` layers' weights nearly orthogonal, so that all
    directions learn at one pace. The other parameters get Adam, at a fraction of the rate.
    """

    def is_matrix(params: Tree) -> Any:
        return jax.tree.map(lambda array: array.ndim > 1, params)

    def adam(rate: optax.Schedule) -> optax.GradientTransformation:
        return optax.adamw(rate, momentum, 0.95, weight_decay=weight_decay, mask=is_matrix)

    def optimizer_of(path: tuple, _: Any) -> str:
        return "muon" if path[0].key in hidden and path[-1].key == "w" else "adam"

    def as_matrix(params: Tree) -> Any:
        axes = optax.contrib.MuonDimensionNumbers
        return jax.tree.map(lambda w: axes(tuple(range(w.ndim - 1)), w.ndim - 1), params)

    decay = optax.add_decayed_weights(weight_decay, is_matrix)
    if name == "sgd":
        return optax.chain(decay, optax.sgd(rate, momentum or None))
    if name == "adam":
        return adam(rate)
    muon = optax.chain(
        optax.contrib.scale_by_muon(ns_steps=3, beta=momentum, weight_dimension_numbers=as_matrix),
        decay,
        optax.scale_by_learning_rate(rate),
    )
    return optax.partition(
        {"muon": muon, "adam": adam(lambda step: ADAM_SHARE * rate(step))},
        lambda params: jax.tree.map_with_path(optimizer_of, params),
    )


@lru_cache(maxsize=32)
def with_knobs(
    name: str, schedule: str, warmup: float, steps: int, momentum: float, hidden: frozenset[str]
) -> optax.GradientTransformationExtraArgs:
    """An optimiser whose `update` is told the `learning_rate` and the `weight_decay`."""
    course = make_schedule(schedule, 1.0, warmup, steps)

    def build(peak: Any, decay: Any) -> optax.GradientTransformation:
        return make_optimizer(name, lambda step: peak * course(step), momentum, decay, hidden)

    def update(updates: Any, state: Any, params: Any = None, **knobs: Any) -> Any:
        return build(knobs["learning_rate"], knobs["weight_decay"]).update(updates, state, params)

    return optax.GradientTransformationExtraArgs(build(0.0, 0.0).init, update)


@lru_cache(maxsize=32)
def canonical(
    optimizer: optax.GradientTransformation, model: Layer, shape: Shape
) -> optax.GradientTransformationExtraArgs:
    """The first optimiser seen that computes what this one does.

    Each call of `optax.adam(1e-3)` makes new functions, for which jit would compile again.
    """
    optimizer = optax.with_extra_args_support(optimizer)
    params = {row.node.name: row.params for row in summarize(model, shape) if row.params}
    params = trainable(model, params)

    def probe(params: Tree, gradient: Tree, state: Any, value: jax.Array) -> Any:
        extras = {"value": value, "grad": gradient, "value_fn": optax.tree.sum}
        return optimizer.init(params), optimizer.update(gradient, state, params, **extras)

    state = jax.eval_shape(optimizer.init, params)
    text = jax.jit(probe).lower(params, params, state, 0.0).as_text()
    if "callback" in text:  # The text does not say what a Python callback does.
        return optimizer
    return _seen.setdefault((text, jax.tree.structure(state)), optimizer)

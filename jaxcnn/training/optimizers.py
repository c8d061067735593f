"""The optimisers and learning-rate schedules that a `Config` can name, built from optax."""

from dataclasses import replace
from functools import lru_cache, partial
from types import FunctionType
from typing import Any

import jax
import numpy as np
import optax
from optax.contrib import MuonDimensionNumbers, scale_by_muon

from jaxcnn.config import Config
from jaxcnn.layers import Conv, Dense, Whiten
from jaxcnn.model.graph import all_nodes, to_graph

ADAM_FRACTION = 0.1  # of Muon's rate, for the parameters that Muon leaves to Adam

_seen: dict[Any, optax.GradientTransformationExtraArgs] = {}


def optimizer_for(config: Config, steps: int) -> optax.GradientTransformationExtraArgs:
    """The same object for equal options, so that jit does not compile again."""
    if isinstance(config.optimizer, str):
        return _named(replace(config, learning_rate=1, weight_decay=0), steps)
    try:
        hash(key := _arguments(config.optimizer))
    except TypeError, ValueError:  # It holds something that cannot be compared, such as an array.
        key = config.optimizer
    return _seen.setdefault(key, optax.with_extra_args_support(config.optimizer))


def injected(config: Config) -> dict[str, np.float32]:
    """The hyperparameters that live in a named optimiser's state, where a sweep can vary them."""
    names = ("learning_rate", "weight_decay") if isinstance(config.optimizer, str) else ()
    return {name: np.float32(getattr(config, name)) for name in names}


@lru_cache(maxsize=32)
def _named(config: Config, steps: int) -> optax.GradientTransformationExtraArgs:
    """Weight decay acts on kernels and matrices, not on biases and gains.

    Muon makes each update of the hidden layers' weights nearly orthogonal, so that all
    directions learn at one pace. The other parameters get Adam, at a fraction of the rate.
    """
    schedule, beta = make_schedule(config.schedule, config.warmup, steps), config.momentum
    nodes = all_nodes(to_graph(config.model))
    hidden = [node.name for node in nodes if isinstance(node.layer, Conv | Dense | Whiten)][1:-1]

    def label(path: tuple, _: Any) -> str:
        return "muon" if path[0].key in hidden and path[-1].key == "w" else "adam"

    def build(learning_rate: Any, weight_decay: Any) -> optax.GradientTransformation:
        def rate(step: Any, fraction: float = 1.0) -> Any:
            return fraction * learning_rate * schedule(step)

        decay = optax.add_decayed_weights(weight_decay, _is_matrix)
        adam = partial(optax.adamw, b1=beta, b2=0.95, weight_decay=weight_decay, mask=_is_matrix)
        if config.optimizer == "sgd":
            return optax.chain(decay, optax.sgd(rate, beta or None))
        if config.optimizer == "adam":
            return adam(rate)
        muon = scale_by_muon(ns_steps=3, beta=beta, weight_dimension_numbers=_as_matrix)
        muon = optax.chain(muon, decay, optax.scale_by_learning_rate(rate))
        parts = {"muon": muon, "adam": adam(partial(rate, fraction=ADAM_FRACTION))}
        return optax.partition(parts, partial(jax.tree.map_with_path, label))

    return optax.inject_hyperparams(build)(config.learning_rate, config.weight_decay)


def make_schedule(name: str, warmup: float, steps: int) -> optax.Schedule:
    """Rise to 1 over the fraction `warmup` of the steps, then stay there or fall to zero."""
    rising = min(round(warmup * steps), steps - 1)
    after = {
        "constant": optax.constant_schedule(1.0),
        "linear": optax.linear_schedule(1.0, 0.0, steps - rising),
        "cosine": optax.cosine_decay_schedule(1.0, steps - rising),
    }[name]
    if not rising:
        return after
    return optax.join_schedules([optax.linear_schedule(1 / rising, 1.0, rising), after], [rising])


def _arguments(value: Any) -> Any:
    """What optax made an optimiser from: each `optax.adam(1e-3)` is a new closure over the same."""
    if isinstance(value, FunctionType) and value.__globals__["__name__"].startswith("optax."):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return value.__code__, _arguments([*cells, value.__defaults__])
    if isinstance(value, list | tuple | dict):
        return type(value), *map(_arguments, value.items() if isinstance(value, dict) else value)
    return type(value), value


def _is_matrix(params: Any) -> Any:
    return jax.tree.map(lambda array: array.ndim > 1, params)


def _as_matrix(params: Any) -> Any:
    return jax.tree.map(lambda w: MuonDimensionNumbers((*range(w.ndim - 1),), w.ndim - 1), params)

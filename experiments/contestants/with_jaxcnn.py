"""jaxcnn's public `fit` and `predict`, and the description of a model for the others."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from workloads import CLASSES, Workload

import jaxcnn as jc
from contestants import LEARNING_RATE, Contestant, Network, Predict, Spec
from jaxcnn.run.forward import Forward, Probabilities

_CLASS_NAMES = tuple(map(str, range(CLASSES)))


def prepare(workload: Workload, network: Network, variant: str) -> Contestant:
    model, optimizer = build(workload), optax.adam(LEARNING_RATE)
    dtype = "bfloat16" if "bfloat16" in variant else "float32"

    def trainer(images: np.ndarray, labels: np.ndarray) -> Callable[[], jc.Run]:
        split = jc.Split(images, labels, _CLASS_NAMES)
        data = jc.Dataset(split, split[:1])
        return partial(jc.fit, model, data, optimizer, batch_size=workload.batch, dtype=dtype)

    def predictor(_: np.ndarray) -> Predict:
        weights = jc.init(model, jax.random.key(0), workload.shape)
        if dtype == "bfloat16":  # As `fit` runs a frozen backbone; `predict` keeps to float32.
            outputs = Probabilities((0, 255), "cross_entropy", dtype=dtype)
            return Forward(model, *weights, workload.shape, outputs)
        return partial(jc.predict, jc.Run(model, *weights, _CLASS_NAMES, workload.shape))

    return Contestant(trainer, predictor)


def build(workload: Workload) -> jc.Layer:
    if not workload.is_backbone:
        return jc.parse_model(workload.model)
    body = jc.BACKBONES[workload.model].body(lambda _, layer: layer)
    return jc.Sequential(*body, jc.Dense(CLASSES))


def describe(model: jc.Layer, shape: tuple[int, ...]) -> list[Spec]:
    """The model's layers, with each max pool moved ahead of its ReLU as jaxcnn moves it."""
    rows = {row.node.name: row for row in jc.summarize(model, shape)}

    def specs(nodes: Any) -> list[Spec]:
        result: list[Spec] = []
        for node in nodes:
            settings = {} if node.branches else vars(node.layer)
            branches = list(map(specs, node.branches))
            spec = Spec(type(node.layer).__name__, settings, rows[node.name].input_shape, branches)
            ahead = spec.kind == "MaxPool" and result[-1].kind == "Relu"
            result.insert(len(result) - ahead, spec)
        return result

    inner = {node.name for row in rows.values() for branch in row.node.branches for node in branch}
    return specs(row.node for name, row in rows.items() if name not in inner)

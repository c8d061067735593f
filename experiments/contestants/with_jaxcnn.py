"""jaxcnn's public `fit` and `predict`, and the description of a model for the others."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from workloads import Workload

import jaxcnn as jc
from contestants import LEARNING_RATE, Contestant, Spec


def prepare(workload: Workload, specs: list[Spec], variant: str) -> Contestant:
    model, optimizer = jc.parse_model(workload.model), optax.adam(LEARNING_RATE)
    dtype = "bfloat16" if "bfloat16" in variant else "float32"

    def trainer(images: np.ndarray, labels: np.ndarray) -> Callable[[], jc.Run]:
        split = jc.Split(images, labels, tuple("0123456789"))
        data = jc.Dataset(split, split[:1])
        return partial(jc.fit, model, data, optimizer, batch_size=workload.batch, dtype=dtype)

    def predictor() -> Callable[[np.ndarray], np.ndarray]:
        weights = jc.init(model, jax.random.key(0), workload.shape)
        return partial(jc.predict, jc.Run(model, *weights, tuple("0123456789"), workload.shape))

    return Contestant(trainer, predictor)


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

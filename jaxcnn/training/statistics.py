"""The state that layers measure on training images, before the first step and after the last."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import numpy as np
from jax import Array

from jaxcnn.data.images import Range, scaled
from jaxcnn.layers import BatchNorm, InputLayer, Layer
from jaxcnn.model.core import Tree, apply, only
from jaxcnn.model.graph import Graph, Subgraph, all_nodes, to_graph

Sampler = Callable[[], np.ndarray]  # It is called only if a layer needs the images.


def adapted(model: Layer, state: Tree, images: Sampler) -> Tree:
    """Add the state of a first layer such as `Standardize`, unless it is there already."""
    first = to_graph(model)[0]
    if not isinstance(first.layer, InputLayer) or first.name in state:
        return state
    return state | {first.name: jax.tree.map(np.float32, first.layer.adapt(images()))}


def recalibrated(
    model: Layer, params: Tree, state: Tree, batches: Sampler, value_range: Range, tuned: bool
) -> Tree:
    """Measure batch norm's statistics in a forward pass over a stack of batches.

    The running average of training lags behind the weights, knows nothing of their EMA, and has
    seen only augmented images.
    """
    graph = _only_batch_norm_trains(to_graph(model))
    if all(node.frozen for node in all_nodes(graph)):
        return state
    params, state = jax.device_put((params, state))
    measure = partial(_measure, Subgraph(graph), params, state, value_range, tuned)
    each = jax.device_get([*map(measure, batches())])
    means = jax.tree.map(lambda *values: np.mean(values, axis=0), *each)
    return state | {name: own | {"count": state[name]["count"]} for name, own in means.items()}


@partial(jax.jit, static_argnames=("model", "value_range", "tuned"))
def _measure(
    model: Subgraph, params: Tree, state: Tree, value_range: Range, tuned: bool, images: Array
) -> Tree:
    names = {node.name for node in all_nodes(model.nodes) if not node.frozen}
    # With its count at zero, a layer's running average becomes this batch's statistics.
    fresh = state | {name: state[name] | {"count": np.float32(0)} for name in names}
    x = scaled(images, value_range)
    return only(names, apply(model, params, fresh, x, train=True, tuned=tuned)[1])


def _only_batch_norm_trains(graph: Graph) -> Graph:
    nodes = []
    for node in graph:
        frozen = node.frozen or not isinstance(node.layer, BatchNorm)
        branches = tuple(map(_only_batch_norm_trains, node.branches))
        nodes.append(replace(node, frozen=frozen, branches=branches))
    return tuple(nodes)

"""The fusion plan: a model's graph rewritten to run on the tuned CPU operations.

The plan computes what the model does, from the same parameters under the same names. Between
its steps, images travel as planes (see `jaxcnn.ops.tuned`).
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from math import prod
from typing import Any, TypeGuard

from jax import Array, lax

from jaxcnn import layers
from jaxcnn.layers.base import Arrays, Key, Layer, Result, Shape
from jaxcnn.layers.pooling import Pool
from jaxcnn.layers.weighted import add_bias
from jaxcnn.model.graph import Graph, Node
from jaxcnn.ops import reference, tuned
from jaxcnn.ops.geometry import Window, pair
from jaxcnn.ops.tuned.windows import pad, taps

# Exact types throughout: a user's subclass may compute something else.
_ELEMENTWISE: tuple = (layers.Relu, layers.Sigmoid, layers.Tanh, layers.Gelu)
_ELEMENTWISE += (layers.Silu, layers.HardSigmoid, layers.HardSwish)
_POOLS = (layers.MaxPool, layers.MeanPool, layers.SumPool, layers.Subsample)
_ANY_LAYOUT = (*_ELEMENTWISE, layers.Standardize, layers.LayerNorm, layers.LayerScale)
_ANY_LAYOUT += (layers.Parallel, layers.Residual)
# These have an operation for each pixel of the window, which takes long to compile.
_LARGEST_MAX_POOL, _LARGEST_DEPTHWISE = 25, 81


@dataclass(frozen=True)
class Step(Layer):
    """A step of the plan that draws no random numbers and leaves the state alone."""

    function: Callable[[Arrays, Arrays, Array], Array]

    def apply(self, params: Arrays, state: Arrays, x: Array, *, train: bool, key: Key) -> Result:
        return self.function(params, state, x), state


@dataclass(frozen=True)
class OnImages(Layer):
    """A layer with no tuned form, such as a user's own, given the NHWC batch that it expects."""

    layer: Layer

    def apply(self, params: Arrays, state: Arrays, x: Array, *, train: bool, key: Key) -> Result:
        y, state = self.layer.apply(params, state, tuned.to_images(x), train=train, key=key)
        return tuned.to_planes(y), state


class JoinImages(layers.Container):
    """A container whose `join` may depend on the layout, given the NHWC outputs that it expects."""

    @property
    def chained(self) -> bool:  # type: ignore[override]
        return self._container.chained

    @property
    def _container(self) -> Any:
        return self.layers[0]

    def join(self, outputs: list[Array]) -> Array:
        return tuned.to_planes(self._container.join([*map(tuned.to_images, outputs)]))


@dataclass(frozen=True)
class TunedConv(Layer):
    layer: layers.Conv
    pool: Pool | None = None  # that comes next, after any activations
    adds_bias: bool = True

    def window(self, shape: Shape) -> Window:
        """The layer's window, less any last rows and columns that the pool will not read."""
        rows, columns = self.layer.window(shape)
        if self.pool is not None and self.pool.padding == "valid":
            down, across = self.pool.window((1, rows.count, columns.count, 1))
            rows = replace(rows, count=rows.count + down.after)
            columns = replace(columns, count=columns.count + across.after)
        return rows, columns

    def apply(self, params: Arrays, state: Arrays, x: Array, *, train: bool, key: Key) -> Result:
        w = self.layer.constrain(params, state)["w"]
        bias = params.get("b") if self.adds_bias else None
        return tuned.conv(x, w, self.window(_image_shape(x)), bias), state


@dataclass(frozen=True)
class TunedBatchNorm(Layer):
    layer: layers.BatchNorm

    def apply(self, params: Arrays, state: Arrays, x: Array, *, train: bool, key: Key) -> Result:
        return self.layer.apply(params, state, x, train=train, key=key, normalize=tuned.batch_norm)


def fuse(graph: Graph) -> Graph:
    """Rewrite a graph into its plan.

    >>> from jaxcnn import parse_model
    >>> from jaxcnn.model.graph import to_graph
    >>> [node.name for node in fuse(to_graph(parse_model("Conv(8, 3), Relu(), MaxPool(2)")))]
    ['conv1', 'maxpool1', 'conv1', 'relu1']
    """
    plan: list[Node] = []
    for index, node in enumerate(graph):
        layer = node.layer
        if type(layer) is layers.Conv and layer.groups == 1 and pair(layer.dilation) == (1, 1):
            pool = _pool_ahead(graph[index + 1 :])
            bias_waits = isinstance(pool, layers.MaxPool)
            plan.append(Node(node.name, TunedConv(layer, pool, adds_bias=not bias_waits)))
            if bias_waits:
                plan.append(Node(node.name, _BIAS))
        elif type(layer) is layers.Conv and layer.groups == layer.maps > 1 and layer.dilation == 1:
            plan.append(Node(node.name, Step(partial(_depthwise, layer))))
        elif type(layer) is layers.Dense:
            plan.append(Node(node.name, Step(_dense)))
        elif type(layer) is layers.Whiten:
            plan.append(Node(node.name, Step(partial(_whiten, layer))))
        elif _is_tuned_pool(layer):
            # A bias and a ReLU keep the order of a map's values, so they can wait until a max
            # pool has thrown most of those values away.
            place = len(plan)
            while type(layer) is layers.MaxPool and place and plan[place - 1].layer in _CAN_WAIT:
                place -= 1
            plan.insert(place, Node(node.name, Step(partial(_pool, layer))))
        elif type(layer) is layers.BatchNorm:
            plan.append(replace(node, layer=TunedBatchNorm(layer)))
        elif isinstance(layer, layers.Container):
            join = layer if type(layer) in _ANY_LAYOUT else JoinImages(layer)
            plan.append(replace(node, layer=join, branches=tuple(map(fuse, node.branches))))
        elif type(layer) in _ANY_LAYOUT:
            plan.append(node)
        else:
            plan.append(replace(node, layer=OnImages(layer)))
    return tuple(plan)


_BIAS = Step(lambda params, state, x: add_bias(params, x))
_CAN_WAIT = (_BIAS, layers.Relu())


def _pool_ahead(graph: Graph) -> Pool | None:
    layer = next((node.layer for node in graph if type(node.layer) not in _ELEMENTWISE), None)
    return layer if _is_tuned_pool(layer) else None


def _is_tuned_pool(layer: Layer | None) -> TypeGuard[Pool]:
    if isinstance(layer, layers.MaxPool) and prod(pair(layer.size)) > _LARGEST_MAX_POOL:
        return False
    return type(layer) in _POOLS


def _image_shape(planes: Array) -> Shape:
    height, width, batch, channels = planes.shape
    return batch, height, width, channels


def _dense(params: Arrays, state: Arrays, x: Array) -> Array:
    rows = lax.collapse(tuned.materialize(tuned.to_images(x)), 1)
    return add_bias(params, tuned.matmul(rows, params["w"].astype(x.dtype)))


def _depthwise(layer: layers.Conv, params: Arrays, state: Arrays, x: Array) -> Array:
    """A sum of shifted copies of the maps, each times one weight of its filter."""
    if x.shape[-1] != layer.maps or prod(pair(layer.size)) > _LARGEST_DEPTHWISE:
        return OnImages(layer).apply(params, state, x, train=False, key=None)[0]
    rows, columns = window = layer.window(_image_shape(x))
    padded, w = tuned.materialize(pad(x, window)), params["w"].astype(x.dtype)
    shifted = [maps for row in taps(padded, rows, 0) for maps in taps(row, columns, 1)]
    terms = map(operator.mul, shifted, w.reshape(-1, 1, 1, 1, layer.maps))
    return add_bias(params, tuned.materialize(reduce(operator.add, terms)))


def _whiten(layer: layers.Whiten, params: Arrays, state: Arrays, x: Array) -> Array:
    return TunedConv(layer.as_conv(x.shape[-1])).apply(state, {}, x, train=False, key=None)[0]


def _pool(layer: Pool, params: Arrays, state: Arrays, x: Array) -> Array:
    window = layer.window(_image_shape(x))
    if isinstance(layer, layers.MaxPool):
        return tuned.max_pool(x, window)
    sums = tuned.sum_pool(x, window)
    if isinstance(layer, layers.MeanPool):
        return sums / reference.pixels_per_window(window).astype(x.dtype)[:, :, None, None]
    return layer.weigh(params, sums) if isinstance(layer, layers.Subsample) else sums

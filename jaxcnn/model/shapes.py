"""What each layer of a model takes, gives and costs, found without compiling anything."""

import re
import textwrap
from dataclasses import dataclass
from functools import lru_cache, partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
from jax import ShapeDtypeStruct

from jaxcnn.errors import ModelError
from jaxcnn.layers import Conv, Dense, Layer, Whiten
from jaxcnn.layers.base import Shape, is_whole
from jaxcnn.layers.containers import Container
from jaxcnn.layers.normalization import InputLayer
from jaxcnn.model.graph import Node, blaming, to_graph, walk
from jaxcnn.ops.geometry import pair
from jaxcnn.tables import format_table

_KEY = ShapeDtypeStruct((2,), jnp.uint32)


@dataclass(frozen=True)
class LayerSummary:
    """One layer on one image. `params` and `state` hold shapes and types, not values."""

    node: Node
    input_shape: Shape
    output_shape: Shape
    params: Any
    state: Any

    @property
    def parameters(self) -> int:
        layer = self.node.layer
        if isinstance(layer, Conv):
            return self._weights() + layer.bias * layer.maps
        return sum(leaf.size for leaf in jax.tree.leaves(self.params))

    @property
    def multiply_adds(self) -> int:
        """Those of convolutions and dense layers, in a forward pass."""
        return self._weights() * prod(self.output_shape[:-1])

    @property
    def brief(self) -> str:
        """The layer in a few words. A container comes after its branches, where they are joined."""
        if self.node.branches:
            ends = (branch[-1].name if branch else "its input" for branch in self.node.branches)
            return f"{type(self.node.layer).__name__} of {' and '.join(ends)}"
        text = re.sub(r", init(ializer|_scale)=[^,)]*", "", repr(self.node.layer))
        return textwrap.shorten(text, 50, placeholder=" ...)")

    def _weights(self) -> int:
        layer, channels = self.node.layer, self.input_shape[-1]
        layer = layer.as_conv(channels) if isinstance(layer, Whiten) else layer
        if isinstance(layer, Conv):
            return prod(pair(layer.size)) * layer.connection_count(channels)
        return prod(self.input_shape) * layer.units if isinstance(layer, Dense) else 0


class Summary(tuple[LayerSummary, ...]):
    """A row for each layer. It prints as a table."""

    def __repr__(self) -> str:
        counts = [(row.parameters, row.multiply_adds) for row in self]
        names = [(row.node.name, row.brief, str(row.output_shape)) for row in self]
        rows = zip([*names, ("total", "", "")], [*counts, tuple(map(sum, zip(*counts)))])
        table = [
            ("name", "layer", "output", "parameters", "multiply-adds"),
            ("input", "", str(self[0].input_shape), "", ""),
            *((*words, *map("{:,}".format, numbers)) for words, numbers in rows),
        ]
        return format_table(table, "<<<>>")


def summarize(model: Layer, shape: Shape) -> Summary:
    """Describe each layer for inputs of `shape`, or raise ModelError at one that cannot fit.

    >>> from jaxcnn import parse_model
    >>> conv, dense = summarize(parse_model("Conv(20, 9), Dense(10)"), (28, 28, 1))
    >>> conv.output_shape, conv.parameters, conv.multiply_adds
    ((20, 20, 20), 1640, 648000)
    """
    if not len(shape) or not all(is_whole(side, 1) for side in shape):
        raise ModelError(f"An input's shape is like (height, width, channels), not {shape}.")
    return _summarize(to_graph(model), tuple(shape))


@lru_cache(maxsize=256)
def _summarize(graph: tuple[Node, ...], shape: Shape) -> Summary:
    rows: list[LayerSummary] = []

    def trace(layer: Layer, key: jax.Array, x: jax.Array, outputs: list[jax.Array]) -> tuple:
        if isinstance(layer, Container):
            return layer.join(outputs), {}, {}
        arrays = layer.init(jax.random.wrap_key_data(key), x.shape[1:])
        if not isinstance(arrays, tuple | list):
            raise ModelError("its init must return the pair of dicts (params, state)")
        params, state = arrays
        result = layer.apply(params, state, x, train=False, key=None)
        if not isinstance(result, tuple):
            raise ModelError("its apply must return the pair (outputs, state)")
        return result[0], params, state

    def visit(node: Node, x: ShapeDtypeStruct, outputs: list[ShapeDtypeStruct]) -> ShapeDtypeStruct:
        with blaming(node, x.shape[1:]):
            if isinstance(node.layer, InputLayer) and node is not graph[0]:
                raise ModelError("it is measured on the images, so it must be the first layer")
            y, params, state = jax.eval_shape(partial(trace, node.layer), _KEY, x, outputs)
        rows.append(LayerSummary(node, x.shape[1:], y.shape[1:], params, state))
        return y

    walk(graph, ShapeDtypeStruct((2, *shape), jnp.result_type(float)), visit)
    if not rows:
        raise ModelError("The model has no layers.")
    return Summary(rows)

"""What each layer of a model takes, gives and costs, found without compiling anything."""

import re
import textwrap
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
from jax import ShapeDtypeStruct
from jax.extend.core import jaxprs_in_params

from jaxcnn.errors import ModelError
from jaxcnn.layers import Container, InputLayer, Layer, Shape
from jaxcnn.model.graph import Graph, Node, blaming, to_graph, walk
from jaxcnn.options import is_whole
from jaxcnn.tables import format_table

_BATCH = 2  # the number of images that layers are traced with
WORK_PER_ACTIVATION = 20  # A value in memory takes about as long as so many multiply-adds.


@dataclass(frozen=True)
class LayerSummary:
    """One layer on one image. `params` and `state` hold shapes and types, not values."""

    node: Node
    input_shape: Shape
    output_shape: Shape
    params: Any
    state: Any
    multiply_adds: int  # in a forward pass

    @property
    def parameters(self) -> int:
        return self.node.layer.parameter_count(self.params, self.input_shape)

    @property
    def brief(self) -> str:
        """The layer in a few words. A container comes after its branches, where they are joined."""
        if self.node.branches:
            ends = (branch[-1].name if branch else "its input" for branch in self.node.branches)
            return f"{type(self.node.layer).__name__} of {' and '.join(ends)}"
        text = re.sub(r", init(ializer|_scale)=[^,)]*", "", repr(self.node.layer))
        return textwrap.shorten(text, 50, placeholder=" ...)")


class Summary(tuple[LayerSummary, ...]):
    """A row for each layer. It prints as a table."""

    @property
    def parameters(self) -> int:
        return sum(row.parameters for row in self)

    @property
    def activations(self) -> int:
        """The values that one image puts into memory."""
        outputs = (row.output_shape for row in self if row.multiply_adds)
        return sum(map(prod, (self[0].input_shape, *outputs)))

    @cached_property
    def work(self) -> int:
        """The time of one image's forward pass, in multiply-adds."""
        return sum(row.multiply_adds for row in self) + WORK_PER_ACTIVATION * self.activations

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
    """List each layer's output shape, parameters and multiply-adds, or name one that cannot fit.

    Args:
        model: A layer, usually a `Sequential`.
        shape: The (height, width, channels) of one image.

    >>> from jaxcnn import parse_model
    >>> conv, dense = summarize(parse_model("Conv(20, 9), Dense(10)"), (28, 28, 1))
    >>> conv.output_shape, conv.parameters, conv.multiply_adds
    ((20, 20, 20), 1640, 648000)
    """
    if not len(shape) or not all(is_whole(side, 1) for side in shape):
        raise ModelError(f"An input's shape is like (height, width, channels), not {shape}.")
    return _summarize(to_graph(model), tuple(shape))


@lru_cache(maxsize=256)
def _summarize(graph: Graph, shape: Shape) -> Summary:
    rows: list[LayerSummary] = []

    def visit(node: Node, x: Any, outputs: list[Any]) -> Any:
        with blaming(node, x.shape[1:]):
            if isinstance(node.layer, InputLayer) and node is not graph[0]:
                raise ModelError("it is measured on the images, so it must be the first layer")
            y, params, state, counted = _trace(node.layer, x, tuple(outputs))
        stated = node.layer.multiply_adds(x.shape[1:], y.shape[1:])
        cost = counted if stated is None else stated
        rows.append(LayerSummary(node, x.shape[1:], y.shape[1:], params, state, cost))
        return y

    walk(graph, ShapeDtypeStruct((_BATCH, *shape), jnp.result_type(float)), visit)
    if not rows:
        raise ModelError("The model has no layers.")
    return Summary(rows)


@lru_cache(maxsize=4096)
def _trace(layer: Layer, x: Any, outputs: tuple) -> tuple[Any, Any, Any, int]:
    """The shapes of a layer's outputs, parameters and state, and one image's multiply-adds."""
    if isinstance(layer, Container):
        return jax.eval_shape(lambda arrays: layer.join(arrays), list(outputs)), {}, {}, 0
    arrays = jax.eval_shape(lambda: layer.init(jax.random.key(0), x.shape[1:]))
    if not isinstance(arrays, tuple | list):
        raise ModelError("its init must return the pair of dicts (params, state)")
    forward = partial(layer.apply, train=False, key=None)
    traced, result = jax.make_jaxpr(forward, return_shape=True)(*arrays, x)
    if not isinstance(result, tuple):
        raise ModelError("its apply must return the pair (outputs, state)")
    return result[0], arrays[0], arrays[1], _multiply_adds(traced.jaxpr) // _BATCH


def _multiply_adds(jaxpr: Any) -> int:
    """Count the matrix products and convolutions of a traced function."""
    total = 0
    for equation in jaxpr.eqns:
        name, options = equation.primitive.name, equation.params
        total += options.get("length", 1) * sum(map(_multiply_adds, jaxprs_in_params(options)))
        if name in ("dot_general", "conv_general_dilated"):
            numbers, kernel = options["dimension_numbers"], equation.invars[1].aval.shape
            summed_axes = numbers[0][1] if name == "dot_general" else numbers.rhs_spec[1:]
            total += equation.outvars[0].aval.size * prod(kernel[axis] for axis in summed_axes)
    return total

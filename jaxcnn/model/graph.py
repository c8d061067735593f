"""A model as a list of named nodes, and the one walk through it."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields

import jax
from jax import Array

from jaxcnn.errors import ModelError
from jaxcnn.layers import Container, Layer, Sequential, Shape


@dataclass(frozen=True)
class Node:
    """A layer, and the name under which its parameters, state and random draws are found."""

    name: str
    layer: Layer
    branches: tuple[Graph, ...] = ()
    frozen: bool = False  # Training changes none of its arrays, and it acts as in prediction.

    @property
    def is_chain(self) -> bool:
        return isinstance(self.layer, Container) and self.layer.chained


Graph = tuple[Node, ...]


@dataclass(frozen=True)
class Subgraph(Layer):
    """A model whose layers are named already: part of another, or a copy with frozen layers."""

    nodes: Graph


def to_graph(model: Layer) -> Graph:
    """Name the layers by kind and count, in reading order, and dissolve every Sequential.

    >>> from jaxcnn import Dense, Relu
    >>> [node.name for node in to_graph(Sequential(Dense(8), Sequential(Relu(), Dense(2))))]
    ['dense1', 'relu1', 'dense2']
    """
    if not isinstance(model, Layer):
        raise ModelError(f"A model is a layer, such as Sequential(Dense(10)), not {model!r}.")
    if isinstance(model, Subgraph):
        return model.nodes
    counts: Counter[str] = Counter()

    def nodes(layers: tuple[Layer, ...]) -> Iterator[Node]:
        for layer in layers:
            if type(layer) is Sequential:
                yield from nodes(layer.layers)
                continue
            _require_dataclass(layer)
            kind = type(layer).__name__.lower()
            kind += "_" if kind[-1].isdigit() else ""  # or Block1's first would be Block's 11th
            counts[kind] += 1
            name = f"{kind}{counts[kind]}"
            branches = layer.branches() if isinstance(layer, Container) else ()
            yield Node(name, layer, tuple(tuple(nodes(branch)) for branch in branches))

    return tuple(nodes((model,)))


def walk[Value: (Array, jax.ShapeDtypeStruct)](
    graph: Graph, x: Value, visit: Callable[[Node, Value, list[Value]], Value]
) -> Value:
    """Pass `x` through the graph. `visit` gets a node, its input and its branches' outputs."""
    for node in graph:
        outputs: list[Value] = []
        for branch in node.branches:
            outputs.append(walk(branch, outputs[-1] if outputs and node.is_chain else x, visit))
        x = visit(node, x, outputs)
    return x


def all_nodes(graph: Graph) -> Iterator[Node]:
    for node in graph:
        for branch in node.branches:
            yield from all_nodes(branch)
        yield node


def trunk(graph: Graph) -> Iterator[Node]:
    """The nodes that feed each other one after another, including those in a chain of stages."""
    for node in graph:
        for branch in node.branches if node.is_chain else ():
            yield from trunk(branch)
        yield node


def node_key(key: Array, node: Node) -> Array:
    """A random stream that depends on the node's name and on no other layer."""
    return jax.random.fold_in(key, zlib.crc32(node.name.encode()))


@contextmanager
def blaming(node: Node, shape: Shape) -> Iterator[None]:
    """Put the layer and its input's shape into a layer's complaint."""
    try:
        yield
    except (ModelError, OverflowError) as error:
        raise ModelError(
            f"{node.name} = {node.layer!r} cannot take an input of shape {shape}: {error}."
        ) from None
    except Exception as error:  # A fault in a user's layer keeps its traceback.
        error.add_note(f"In {node.name} = {node.layer!r}, on inputs of shape {shape}.")
        raise


def _require_dataclass(layer: Layer) -> None:
    # Settings outside the fields would be lost on saving, and jit would not tell them apart.
    if not set(vars(layer)) <= {field.name for field in fields(layer)}:
        raise ModelError(
            f"{type(layer).__name__} must be a @dataclass(frozen=True) "
            "with every setting as a field."
        )

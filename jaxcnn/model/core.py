"""`init` and `apply`: the pure functions that everything else is built on."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxcnn.errors import ModelError
from jaxcnn.layers import Container, Layer, Shape
from jaxcnn.model.fusion import fuse
from jaxcnn.model.graph import Graph, Node, all_nodes, blaming, node_key, to_graph, walk
from jaxcnn.model.kernels import run_plan
from jaxcnn.model.summary import summarize
from jaxcnn.ops import cpu

Tree = dict[str, dict[str, Any]]  # layer name, then array name


def init(model: Layer, key: Array, shape: Shape) -> tuple[Tree, Tree]:
    """Initialise a model. Returns its parameters and its state, each by layer name.

    Args:
        model: A layer, usually a `Sequential`.
        key: A JAX random key.
        shape: The (height, width, channels) of one image.

    >>> from jaxcnn import parse_model
    >>> params, state = init(parse_model("Conv(20, 9), Dense(10)"), jax.random.key(0), (28, 28, 1))
    >>> params["conv1"]["w"].shape, params["dense1"]["w"].shape
    ((9, 9, 1, 20), (8000, 10))
    """
    summarize(model, shape)
    return _init(model, key, tuple(shape), (), ())


def init_missing(model: Layer, key: Array, shape: Shape, params: Tree, state: Tree) -> tuple:
    """As `init`, but keeping the given arrays of some layers."""
    if unknown := {*params, *state} - {row.node.name for row in summarize(model, shape)}:
        raise ModelError(f"There are initial weights for {min(unknown)}, but no such layer.")
    given = frozenset(params), frozenset(state)
    drawn = jax.block_until_ready(_init(model, key, shape, *given))
    return drawn[0] | params, drawn[1] | state


def apply(
    model: Layer,
    params: Tree,
    state: Tree,
    images: ArrayLike,
    *,
    train: bool = False,
    key: Array | None = None,
    tuned: bool | None = None,
) -> tuple[Array, Tree]:
    """The forward pass. Returns the model's outputs and its new state.

    Args:
        model: A layer, usually a `Sequential`.
        params: Its parameters, as from `init`.
        state: Its untrained arrays, such as batch norm's statistics.
        images: A batch of float NHWC images. The layers compute in their type.
        train: Whether batch norm uses the batch's statistics, and dropout is on.
        key: A JAX random key, for layers that draw random numbers.
        tuned: Whether to run the CPU kernels or plain `lax`. By default, a CPU runs the kernels.
    """
    if not jnp.issubdtype(jnp.result_type(images), jnp.floating):
        raise ModelError("apply takes float images; divide 8-bit images by 255 first.")
    check_fit(model, params, state, jnp.shape(images)[1:])
    return _apply(model, params, state, images, key=key, train=train, tuned=tuned)


def uses_kernels(tuned: bool | None = None, dtype: Any = jnp.float32) -> bool:
    """Whether the CPU kernels are wanted, and can compute in this type on this processor."""
    is_wanted = jax.default_backend() == "cpu" if tuned is None else tuned
    return is_wanted and jnp.dtype(dtype).name in ("float32", "bfloat16") and bool(cpu.detect())


def forward(
    graph: Graph, params: Tree, state: Tree, images: Array, tuned: bool, **options: Any
) -> tuple[Array, Tree]:
    """Run the graph as it is, or if `tuned` its fusion plan."""
    if tuned:
        return run_plan(fuse(graph), params, state, images, **options)
    return run_graph(graph, params, state, images, **options)


def run_graph(
    graph: Graph,
    params: Tree,
    state: Tree,
    x: Array,
    train: bool = False,
    key: Array | None = None,
    tap: Callable[[str, Array], Array] = lambda name, y: y,
) -> tuple[Array, Tree]:
    """The forward pass: give each node's layer its own arrays and random stream.

    Each output passes through `tap`, along with its node's name.
    """
    new_state = dict(state)

    def visit(node: Node, x: Array, outputs: list[Array]) -> Array:
        if isinstance(node.layer, Container):
            return tap(node.name, node.layer.join(outputs))
        arrays = params.get(node.name, {}), state.get(node.name, {})
        own_key, trains = None if key is None else node_key(key, node), train and not node.frozen
        y, new_state[node.name] = node.layer.apply(*arrays, x, train=trains, key=own_key)
        return tap(node.name, y)

    return walk(graph, x, visit), _without_empty(new_state)


def check_fit(model: Layer, params: Tree, state: Tree, shape: Shape) -> None:
    """Raise ModelError unless these are the arrays that `model` needs for inputs of `shape`."""
    for row in summarize(model, shape):
        for needed, tree in (row.params, params), (row.state, state):
            wanted, given = jax.tree.map(jnp.shape, (needed, tree.get(row.node.name, {})))
            if wanted != given:
                with blaming(row.node, row.input_shape):
                    raise ModelError(f"that needs arrays of shapes {wanted}, but it has {given}")


def constrain(model: Layer, params: Tree, state: Tree) -> Tree:
    """Apply each layer's constraint to its parameters."""
    layers = {node.name: node.layer for node in all_nodes(to_graph(model))}
    return {name: layers[name].constrain(own, state.get(name, {})) for name, own in params.items()}


def only(names: Collection[str], tree: Tree) -> Tree:
    """The arrays of the named layers."""
    return {name: arrays for name, arrays in tree.items() if name in names}


@partial(jax.jit, static_argnums=(0, 2, 3, 4))
def _init(
    model: Layer, key: Array, shape: Shape, has_params: Collection, has_state: Collection
) -> Any:
    params, state = {}, {}
    for row in summarize(model, shape):
        name = row.node.name
        if (row.params and name not in has_params) or (row.state and name not in has_state):
            params[name], state[name] = row.node.layer.init(
                node_key(key, row.node), row.input_shape
            )
    return _without_empty(params), _without_empty(state)


@partial(jax.jit, static_argnames=("model", "train", "tuned"))
def _apply(model: Layer, *arrays: Any, key: Array | None, train: bool, tuned: bool | None) -> Any:
    params, state, images = arrays
    # A kernel is made for one size of batch, and XLA cannot divide it among devices.
    meshes = jax.sharding.get_abstract_mesh(), jax.typeof(images).sharding.mesh
    is_plain = isinstance(images.shape[0], int) and images.size > 0
    is_plain &= all(mesh.size <= 1 and not mesh.manual_axes for mesh in meshes)
    tuned = is_plain and uses_kernels(tuned, images.dtype)
    return forward(to_graph(model), params, state, images, tuned, train=train, key=key)


def _without_empty(tree: Tree) -> Tree:
    return {name: arrays for name, arrays in tree.items() if arrays}

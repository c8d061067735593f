"""Running a fusion plan: which CPU kernel computes each kind of layer."""

from dataclasses import replace
from math import prod

from jax import Array, lax

from jaxcnn import layers
from jaxcnn.layers.base import Arrays, Key, Result, Shape
from jaxcnn.layers.pooling import Summing
from jaxcnn.model.fusion import CONVOLUTIONS, Plan, Step
from jaxcnn.model.graph import node_key
from jaxcnn.ops import cpu
from jaxcnn.ops.geometry import pair

Tree = dict[str, Arrays]


def run_plan(
    plan: Plan, params: Tree, state: Tree, x: Array, train: bool = False, key: Key = None
) -> tuple[Array, Tree]:
    """As `run_graph`. A layer that has no kernel, such as a user's own, runs as it is."""
    new_state = dict(state)

    def run(plan: Plan, x: Array, shortcut: Array | None = None) -> Array:
        for step in plan:
            node = step.node
            if step.adds_in_body:
                x = run(step.branches[0], x, run(step.branches[1], x))
            elif isinstance(node.layer, layers.Container):
                outputs: list[Array] = []
                for branch in step.branches:
                    outputs.append(run(branch, outputs[-1] if outputs and node.is_chain else x))
                x = _join(node.layer, outputs)
            else:
                arrays = params.get(node.name, {}), state.get(node.name, {})
                options = train and not node.frozen, None if key is None else node_key(key, node)
                x, new_state[node.name] = _apply(step, *arrays, x, shortcut, *options)
        return x

    return run(plan, x), {name: arrays for name, arrays in new_state.items() if arrays}


def convolution(step: Step, shape: Shape, bias: bool) -> cpu.Convolution:
    """For a batch of `shape`. A dense layer is a convolution of images that have one pixel."""
    layer = step.node.layer
    if isinstance(layer, layers.Dense):
        layer, shape = layers.Conv(layer.units, 1), (shape[0], 1, 1, prod(shape[1:]))
    conv = layer.as_conv(shape[-1]) if isinstance(layer, layers.Whiten) else layer
    assert isinstance(conv, layers.Conv)
    sizes = pair(conv.size), pair(conv.dilation), conv.groups, conv.maps
    return cpu.convolution(shape, conv.window(shape), *sizes, replace(step.epilogue, bias=bias))


def _apply(
    step: Step,
    params: Arrays,
    state: Arrays,
    x: Array,
    shortcut: Array | None,
    train: bool,
    key: Key,
) -> Result:
    layer, kind = step.node.layer, type(step.node.layer)
    ending = {
        "shortcut": shortcut if step.epilogue.shortcut else None,
        "activation": step.epilogue.activation,
    }
    if kind in CONVOLUTIONS:
        arrays = state if kind is layers.Whiten else layer.constrain(params, state)
        operation = replace(convolution(step, x.shape, "b" in arrays), packed="packed" in arrays)
        (y,) = operation(
            x=x, w=arrays.get("packed", arrays.get("w")), b=arrays.get("b"), shortcut=shortcut
        )
        return lax.collapse(y, 1) if kind is layers.Dense else y, state
    if type(layer) is layers.BatchNorm:
        if train:
            y, mean, variance = cpu.batch_norm(
                x, params["gain"], params["b"], layer.epsilon, **ending
            )
            return y, layer.updated(state, mean, variance, x.shape)
        gain = params["gain"] * lax.rsqrt(state["variance"] + layer.epsilon)
        return cpu.scale(x, gain, params["b"] - gain * state["mean"], **ending), state
    if kind is layers.LayerScale:
        return cpu.scale(x, params["gain"], **ending), state
    if type(layer) is layers.LayerNorm:
        return cpu.layer_norm(x, params["gain"], params["b"], layer.epsilon), state
    if kind is layers.GlobalMeanPool:
        return cpu.global_mean(x), state
    if type(layer) is layers.MaxPool:
        return cpu.pool(x, layer.window(x.shape), "max"), state
    if kind in (layers.SumPool, layers.MeanPool, layers.Subsample):
        assert isinstance(layer, Summing)
        window = layer.window(x.shape)
        return layer.from_sums(params, cpu.pool(x, window, "sum"), window), state
    return layer.apply(params, state, x, train=train, key=key)


def _join(container: layers.Container, outputs: list[Array]) -> Array:
    if type(container) is layers.Gate:
        gate, x = outputs
        if x.ndim == 4 and gate.shape in ((len(x), x.shape[3]), (len(x), 1, 1, x.shape[3])):
            return cpu.scale(x, lax.collapse(gate, 1))
    return container.join(outputs)

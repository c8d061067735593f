"""Running a fusion plan: which CPU kernel computes each kind of layer."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcnn import layers
from jaxcnn.layers.base import Arrays, Key, Shape
from jaxcnn.layers.pooling import Pool, Summing
from jaxcnn.model.fusion import CONVOLUTIONS, Plan, Step
from jaxcnn.model.graph import node_key
from jaxcnn.ops import cpu
from jaxcnn.ops.geometry import pair

Tree = dict[str, Arrays]
POOLS = layers.MaxPool, layers.SumPool, layers.MeanPool, layers.Subsample


class Maps(NamedTuple):
    """What one step hands to the next."""

    x: Array
    # A scaling of `x` that is still to be done, and its arrays. A kernel can do it as it reads.
    pending: tuple[cpu.Scaling, dict[str, Any]] | None = None
    moments: tuple[Array, Array] | None = None  # of `x`, if a convolution has measured them
    fork: Array | None = None  # the step's own input, for a shortcut to read

    def computed(self) -> Array:
        return cpu.scale(self.pending[0], self.x, **self.pending[1]) if self.pending else self.x


def run_plan(
    plan: Plan, params: Tree, state: Tree, x: Array, train: bool = False, key: Key = None
) -> tuple[Array, Tree]:
    """As `run_graph`. A layer that has no kernel, such as a user's own, runs as it is."""
    runner = _Runner(params, dict(state), train, key, x.dtype == jnp.bfloat16)
    y = runner.narrowed(runner.run(plan, Maps(x)).computed())
    return y, {name: arrays for name, arrays in runner.state.items() if arrays}


def convolution(step: Step, shape: Shape, bias: bool, bfloat16: bool = False) -> cpu.Convolution:
    """For a batch of `shape`. A dense layer is a convolution of images that have one pixel."""
    layer = step.node.layer
    if isinstance(layer, layers.Dense):
        layer, shape = layers.Conv(layer.units, 1), (shape[0], 1, 1, prod(shape[1:]))
    conv = layer.as_conv(shape[-1]) if isinstance(layer, layers.Whiten) else layer
    assert isinstance(conv, layers.Conv)
    sizes = pair(conv.size), pair(conv.dilation), conv.groups, conv.maps
    epilogue = replace(step.epilogue, bias=bias)
    return cpu.convolution(shape, conv.window(shape), *sizes, epilogue, bfloat16)


@dataclass
class _Runner:
    params: Tree
    state: Tree
    train: bool
    key: Key
    in_bfloat16: bool

    def narrowed(self, x: Array) -> Array:
        """Kernels hand each other float32, but other layers get the type that they expect."""
        return x.astype(jnp.bfloat16) if self.in_bfloat16 else x

    def run(self, plan: Plan, maps: Maps, shortcut: Array | None = None) -> Maps:
        for step in plan:
            with jax.named_scope(step.node.name):
                maps = self._step(step, maps, shortcut)
        return maps

    def _step(self, step: Step, maps: Maps, shortcut: Array | None) -> Maps:
        if type(step.node.layer) in CONVOLUTIONS:
            return self._convolve(step, maps, shortcut)
        if type(step.node.layer) in (layers.BatchNorm, layers.LayerScale):
            return self._scale(step, maps, shortcut)
        if type(step.node.layer) in POOLS:
            return Maps(self._pool(step, maps))
        if isinstance(step.node.layer, layers.Container):
            return self._join(step, maps.computed())
        return Maps(self._apply(step, maps.computed()))

    def _arrays(self, step: Step) -> tuple[Arrays, Arrays]:
        return self.params.get(step.node.name, {}), self.state.get(step.node.name, {})

    def _convolve(self, step: Step, maps: Maps, shortcut: Array | None) -> Maps:
        layer, (params, state) = step.node.layer, self._arrays(step)
        arrays = state if isinstance(layer, layers.Whiten) else layer.constrain(params, state)
        if isinstance(layer, layers.Dense):
            maps = Maps(maps.computed())
        prologue, scales = maps.pending or (None, {})
        operation = replace(
            convolution(step, maps.x.shape, "b" in arrays, self.in_bfloat16),
            prologue=prologue,
            measures=step.measures and self.train,
            forks=step.forks,
            packed="packed" in arrays,
        )
        w = arrays["packed" if operation.packed else "w"]
        results = operation(x=maps.x, w=w, b=arrays.get("b"), shortcut=shortcut, **scales)
        y = lax.collapse(results["y"], 1) if isinstance(layer, layers.Dense) else results["y"]
        moments = (results["mean"], results["variance"]) if operation.measures else None
        return Maps(y, moments=moments, fork=results.get(cpu.AGAIN))

    def _scale(self, step: Step, maps: Maps, shortcut: Array | None) -> Maps:
        layer, (params, state), x = step.node.layer, self._arrays(step), maps.computed()
        arrays: dict[str, Any] = {"gain": params["gain"], "addend": shortcut}
        if isinstance(layer, layers.BatchNorm):
            mean, variance = state["mean"], state["variance"]
            if self.train and not step.node.frozen:
                x, mean, variance = (x, *maps.moments) if maps.moments else cpu.moments_of(x)
                self.state[step.node.name] = layer.updated(state, mean, variance, x.shape)
            gain = params["gain"] * lax.rsqrt(variance + layer.epsilon)
            centre = lax.stop_gradient(mean)  # So the mean's gradient goes by way of the offset.
            offset = params["b"] + (centre - mean) * gain
            arrays |= {"gain": gain, "centre": centre, "offset": offset}
        adds, activation = step.epilogue.shortcut, step.epilogue.activation
        scaling = cpu.Scaling(shifts="offset" in arrays, adds=adds, activation=activation)
        maps = Maps(x, (scaling, arrays))
        return Maps(maps.computed()) if adds else maps

    def _pool(self, step: Step, maps: Maps) -> Array:
        layer, x = step.node.layer, maps.x
        assert isinstance(layer, Pool)
        prologue, scales = maps.pending or (None, {})
        if prologue and prologue.per_image:
            return self._pool(step, Maps(maps.computed()))
        window = layer.window(x.shape)
        if not isinstance(layer, Summing):
            return cpu.MaxPool(x.shape, window, prologue)(x=x, **scales)["y"]
        sums = cpu.SumPool(x.shape, window, prologue)(x=x, **scales)["y"]
        return layer.from_sums(self._arrays(step)[0], sums, window)

    def _join(self, step: Step, x: Array) -> Maps:
        container, outputs = step.node.layer, list[Array]()
        assert isinstance(container, layers.Container)
        if step.adds_in_body:
            body, maps = step.branches[0], Maps(x)
            if body[0].forks:
                body, maps = body[1:], self.run(body[:1], maps)
            shortcut = self.run(step.branches[1], Maps(x if maps.fork is None else maps.fork))
            return self.run(body, maps, shortcut.computed())
        for branch in step.branches:
            given = outputs[-1] if outputs and container.chained else x
            outputs.append(self.run(branch, Maps(given)).computed())
        of_maps = (len(x), x.shape[-1]), (len(x), 1, 1, x.shape[-1])
        if type(container) is layers.Gate and x.ndim == 4 and outputs[0].shape in of_maps:
            return Maps(x, (cpu.Scaling(per_image=True), {"gain": outputs[0]}))
        return Maps(container.join([*map(self.narrowed, outputs)]))

    def _apply(self, step: Step, x: Array) -> Array:
        node, layer, (params, state) = step.node, step.node.layer, self._arrays(step)
        if type(layer) is layers.LayerNorm:
            return cpu.normalize_pixels(x, params["gain"], params["b"], layer.epsilon)
        if type(layer) is layers.GlobalMeanPool:
            return cpu.global_mean(x)
        key = None if self.key is None else node_key(self.key, node)
        x, train = self.narrowed(x), self.train and not node.frozen
        y, self.state[node.name] = layer.apply(params, state, x, train=train, key=key)
        return y

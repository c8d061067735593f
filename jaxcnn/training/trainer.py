"""A training program, placed on its devices and compiled once however often it is asked for."""

from collections.abc import Callable
from functools import lru_cache, partial
from math import prod
from typing import Any

import jax
import numpy as np
import optax
from jax import Array

from jaxcnn.data.dataset import Split
from jaxcnn.layers import BatchNorm, Layer
from jaxcnn.layers.base import Shape
from jaxcnn.layers.normalization import InputLayer
from jaxcnn.model.core import Tree, check_fit, init
from jaxcnn.model.graph import all_nodes, to_graph
from jaxcnn.model.shapes import summarize
from jaxcnn.training.batches import Batches
from jaxcnn.training.placement import Placement
from jaxcnn.training.step import Batch, Carry, Program, train_steps

_optimizers: dict[tuple, optax.GradientTransformationExtraArgs] = {}


class Trainer:
    """Moves carries and stacks of batches to the devices, and takes the steps there."""

    def __init__(self, program: Program, placement: Placement, batches: Batches) -> None:
        self.program, self.placement, self.batches = program, placement, batches
        self._seed = np.uint32(batches.seed)
        self._steps = _compiled_steps(program, placement)

    def start(self, params: Tree | None) -> Carry:
        """The carry before the first step. This also compiles, so that no clock counts that."""
        model, split = self.program.model, self.batches.split
        shape = split.images.shape[1:]
        carry = _first_carry(self.program, shape, self._seed, params)
        check_fit(model, carry.params, carry.state, shape)
        carry = carry._replace(state=carry.state | _input_statistics(model, split))
        carry = self.placement.replicate(jax.device_get(carry))
        _, _, stack = next(self.batches.stacks(1, 1, self.placement.capacity))
        return jax.block_until_ready(self.advance(carry, 0, 0, stack)[0])

    def advance(self, carry: Carry, first: int, count: int, stack: Batch) -> tuple[Carry, Array]:
        """Start `count` steps. Gives the next carry, and a loss and an accuracy for each step."""
        images, labels = self.placement.share((stack.images, stack.labels))
        stack = stack._replace(images=images, labels=labels)
        return self._steps(carry, stack, np.int32(first), np.int32(count), self._seed)

    def finish(self, carry: Carry, steps: int) -> tuple[Tree, Tree]:
        """The final weights, with batch norm's statistics measured again for them.

        A running average lags behind the weights, knows nothing of averaged weights, and has seen
        only augmented images. Each measurement is a training step whose update is dropped, so
        nothing more is compiled.
        """
        params = carry.params if carry.average is None else carry.average
        nodes = all_nodes(to_graph(self.program.model))
        norms = {
            node.name: carry.state[node.name] for node in nodes if isinstance(node.layer, BatchNorm)
        }
        if not norms:
            return params, carry.state
        # With its count at zero, a layer's running average becomes the one batch's statistics.
        zero = self.placement.replicate(np.float32(0))
        unseen = {name: state | {"count": zero} for name, state in norms.items()}
        carry = carry._replace(params=params, state=carry.state | unseen)
        batches = Batches(self.batches.split, self.batches.size, self.batches.seed, shuffle=True)
        # About 512 images, or fewer where that would cost much beside the run itself.
        affordable = max(steps, self.placement.batches_per_call, 16) // 16
        count = min(batches.per_epoch, -(-512 // batches.size), affordable)
        states = []
        for step, _, stack in batches.stacks(count, 1, self.placement.capacity):
            plain = stack._replace(augmentation=0 * stack.augmentation)
            states.append(jax.device_get(self.advance(carry, step, 1, plain)[0].state))
        means = jax.tree.map(lambda *values: np.mean(values, axis=0), *states)
        return params, carry.state | {
            name: means[name] | {"count": state["count"]} for name, state in norms.items()
        }


@lru_cache(maxsize=32)
def canonical(
    optimizer: optax.GradientTransformation, model: Layer, shape: Shape
) -> optax.GradientTransformationExtraArgs:
    """The first optimiser seen that computes what this one does.

    Each call of `optax.adam(1e-3)` makes new functions, for which jit would compile again.
    """
    optimizer = optax.with_extra_args_support(optimizer)
    params = {row.node.name: row.params for row in summarize(model, shape) if row.params}

    def probe(params: Tree, gradient: Tree, state: Any, value: Array) -> Any:
        extras = {"value": value, "grad": gradient, "value_fn": optax.tree.sum}
        return optimizer.init(params), optimizer.update(gradient, state, params, **extras)

    state = jax.eval_shape(optimizer.init, params)
    text = jax.jit(probe).lower(params, params, state, 0.0).as_text()
    if "callback" in text:  # The text does not say what a Python callback does.
        return optimizer
    return _optimizers.setdefault((text, jax.tree.structure(state)), optimizer)


@lru_cache(maxsize=32)
def _compiled_steps(program: Program, placement: Placement) -> Callable[..., tuple[Carry, Array]]:
    return placement.jit(partial(train_steps, program))


@partial(jax.jit, static_argnames=("program", "shape"))
def _first_carry(program: Program, shape: Shape, seed: Array, params: Tree | None) -> Carry:
    drawn, state = init(program.model, jax.random.key(seed), shape)
    params = drawn if params is None else params
    return Carry(params, state, program.optimizer.init(params), params if program.average else None)


def _input_statistics(model: Layer, split: Split) -> Tree:
    """The state of a first layer that is measured on a sample of the training images."""
    first = to_graph(model)[0]
    if not isinstance(first.layer, InputLayer):
        return {}
    count = min(len(split), max(64, 1_000_000 // prod(split.images.shape[1:])))
    sample = split.images[np.random.default_rng(0).choice(len(split), count, replace=False)]
    state = first.layer.adapt(sample / np.float32(255))
    return {first.name: {name: value.astype(np.float32) for name, value in state.items()}}

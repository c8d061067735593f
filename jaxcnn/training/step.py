"""One step of training, and many of them in one compiled call."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxcnn.config import Augment, Config
from jaxcnn.data.images import Range, scaled
from jaxcnn.model.core import Tree, apply, constrain, only
from jaxcnn.model.graph import all_nodes, to_graph
from jaxcnn.training.augment import augmented
from jaxcnn.training.batches import Batch
from jaxcnn.training.losses import example_losses
from jaxcnn.training.sharding import TrainSharding


class TrainState(NamedTuple):
    """All that a step changes."""

    params: Tree
    model_state: Tree  # such as batch norm's statistics
    opt_state: optax.OptState
    ema: Tree | None  # of the trainable parameters
    step: Array


@dataclass(frozen=True)
class Program:
    """All that is compiled into a step. Equal programs are compiled once."""

    config: Config
    optimizer: optax.GradientTransformationExtraArgs
    classes: int
    value_range: Range
    tuned: bool
    sharding: TrainSharding

    @property
    def loops(self) -> bool:
        """On a CPU, the gradient of `lax`'s convolution is far slower inside a loop."""
        return self.tuned or not self.sharding.on_cpu


def train_step(program: Program, state: TrainState, batch: Batch, key: Array) -> tuple:
    """Take one step of gradient descent. Returns the new state, and the loss and accuracy."""
    config = program.config
    augment_key, model_key = jax.random.split(jax.random.fold_in(key, state.step))
    batch = prepare_batch(program, batch, augment_key)
    params, objective = trainable(config, state.params), partial(loss_fn, program, state, model_key)

    gradient_fn = program.sharding.accumulated(jax.value_and_grad(objective, has_aux=True))
    (loss, (accuracy, new_state)), grads = gradient_fn(params, batch)
    # Optimisers that watch the loss or search along a line need these; the others ignore them.
    extras = {"value": loss, "grad": grads, "value_fn": lambda params: objective(params, batch)[0]}
    updates, opt_state = program.optimizer.update(grads, state.opt_state, params, **extras)
    model_state = state.model_state | new_state
    params = constrain(config.model, optax.apply_updates(params, updates), model_state)

    ema_rate = jnp.maximum(1 - config.average, 10 / (state.step + 10.0))
    ema = state.ema and optax.incremental_update(params, state.ema, ema_rate)
    state = TrainState(state.params | params, model_state, opt_state, ema, state.step + 1)
    return state, jnp.float32([loss, accuracy])


def loss_fn(program: Program, state: TrainState, key: Array, params: Tree, batch: Batch) -> tuple:
    """The batch's loss at the trainable `params`, with its accuracy and the model's new state."""
    config, (images, targets, weights) = program.config, batch
    forward = partial(apply, config.model, train=True, key=key, tuned=program.tuned)
    outputs, new_state = forward(state.params | params, state.model_state, images)
    logits = lax.collapse(outputs, 1).astype(jnp.float32)
    loss = jnp.sum(weights * example_losses(config, logits, targets))
    accuracy = jnp.sum(weights * (logits.argmax(1) == targets.argmax(1)))
    # The results of microbatches are added up. Their layers are separable, so no state changes.
    return loss, (accuracy, {} if program.sharding.microbatch_size else new_state)


def prepare_batch(program: Program, batch: Batch, key: Array) -> Batch:
    """From stored pixels and labels to the network's inputs and targets."""
    config, (images, labels, weights) = program.config, program.sharding.unpadded(batch)
    images, targets = scaled(images, program.value_range), jax.nn.one_hot(labels, program.classes)
    images, targets = augmented(Augment.of(vars(config)), images, targets, key, config.batch_size)
    return Batch(images.astype(config.dtype), targets, weights)


def trainable(config: Config, params: Tree) -> Tree:
    return only({x.name for x in all_nodes(to_graph(config.model)) if not x.frozen}, params)


@partial(jax.jit, static_argnames="program")
def initial_state(program: Program, params: Tree, state: Tree, hyperparams: dict) -> TrainState:
    moving = trainable(program.config, params)
    opt_state = program.optimizer.init(moving)
    opt_state = opt_state._replace(hyperparams=hyperparams) if hyperparams else opt_state
    ema = moving if program.config.average else None
    return TrainState(params, state, opt_state, ema, jnp.int32(0))


def train_steps(program: Program, count: Array, state: TrainState, stack: Batch, seed: Any) -> Any:
    """Train on the first `count` of a stack of batches. Also returns each step's metrics."""

    def body(index: Array | int, carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
        state, metrics = train_step(program, carry[0], jax.tree.map(itemgetter(index), stack), key)
        return state, carry[1].at[index].set(metrics)

    key, start = jax.random.key(seed), (state, jnp.zeros((len(stack.targets), 2), jnp.float32))
    if not program.loops:
        return body(0, start)
    return lax.fori_loop(0, count, body, start)


@lru_cache(maxsize=32)
def compiled_steps(program: Program) -> Callable:
    """`train_steps` for a list of runs, each given as (state, stack, seed). Several are vmapped."""

    def steps(count: Array, runs: list[Any]) -> list[tuple[TrainState, Array]]:
        if len(runs) == 1:
            return [train_steps(program, count, *runs[0])]
        stacked = jax.tree.map(lambda *arrays: jnp.stack(arrays), *runs)
        results = jax.vmap(partial(train_steps, program, count))(*stacked)
        return [jax.tree.map(itemgetter(index), results) for index in range(len(runs))]

    return program.sharding.jit(steps, replicate_results=True)

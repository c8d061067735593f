"""A training run in the making: set up once, then advanced from one snapshot to the next."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from math import ceil
from typing import Any, NamedTuple
from weakref import WeakSet

import jax
import numpy as np
from jax import Array

from jaxcnn.data.dataset import Dataset
from jaxcnn.data.record import TrainingRecord
from jaxcnn.errors import DivergenceError
from jaxcnn.hardware.devices import to_default_device
from jaxcnn.hardware.placement import Placement, for_training
from jaxcnn.inference.forward import compute
from jaxcnn.inference.run import PLAIN, Run
from jaxcnn.layers import BatchNorm, Layer
from jaxcnn.model.core import Tree, only
from jaxcnn.model.graph import all_nodes, to_graph
from jaxcnn.model.sections import with_frozen
from jaxcnn.training.augment import Augment
from jaxcnn.training.batches import Batches, count_steps
from jaxcnn.training.features import cut_for_features
from jaxcnn.training.history import History
from jaxcnn.training.optimizers import canonical
from jaxcnn.training.settings import Settings
from jaxcnn.training.start import check_outputs, first_carry, first_weights
from jaxcnn.training.step import Batch, Carry, Program, train_steps

_warm: WeakSet[Callable] = WeakSet()


class Snapshot(NamedTuple):
    """All that has changed since the start. Draws need no state: they follow from the step."""

    step: int
    seconds: float
    carry: Carry
    history: History
    best: tuple[Tree, Tree] | None  # the weights of the best epoch, if there is validation
    best_accuracy: float
    waited: int  # epochs since

    @property
    def has_best(self) -> bool:
        return self.best_accuracy >= 0


class Trainer:
    """`weights` are first parameters and state for some or all layers.

    `knobs` go to the optimiser at each step, so that other values need no compiling. `earlier`
    is the record of the run that the weights come from.
    """

    def __init__(
        self, model: Layer, data: Dataset, optimizer: Any, settings: Settings, augment: Augment,
        weights: tuple[Tree, Tree], flags: tuple[str, ...], tuned: bool | None = None,
        knobs: dict[str, float] | None = None, earlier: TrainingRecord | None = None,
    ) -> None:  # fmt: skip
        moving = with_frozen(model, settings.freeze)
        check_outputs(moving, data)
        self.settings, self.knobs, self.seed = settings, knobs or {}, np.uint32(settings.seed)
        self.data = data = data.with_val() if settings.validates else data
        views = augment.views() if settings.tta else PLAIN
        drawn = first_weights(model, data, self.seed, weights)
        record = data.record.after(earlier) if earlier else data.record
        self.first = Run.for_data(
            model, *drawn, data, loss=settings.loss, views=views, flags=flags, record=record
        )
        # Slicing checks the labels again, which may have been changed in place.
        labels, started = data.train[:].labels, time.perf_counter()
        inputs = data.train.images
        if cut := cut_for_features(moving, data.train, augment):
            moving, inputs = cut.each_step, cut.features(self.first, inputs)
        self._preparing = time.perf_counter() - started

        shape, size = inputs.shape[1:], min(int(settings.batch_size), len(labels))
        self.placement = placement = for_training(moving, shape, size)
        self.batches = Batches(inputs, labels, size, settings.seed, settings.shuffle)
        self.steps = count_steps(len(labels), size, settings.epochs)
        self.program = Program(
            model=moving,
            shape=shape,
            kept_range=None if cut else data.preprocess.kept_range,
            optimizer=optimizer if knobs else canonical(optimizer, moving, shape),
            loss=settings.loss,
            label_smoothing=settings.label_smoothing,
            augment=augment,
            average=settings.average,
            dtype=settings.dtype,
            tuned=placement.on_cpu if tuned is None else tuned,
            pieces=placement.pieces,
            counted=placement.counted,
        )
        self._steps = _compiled_steps(self.program, placement)

    def start(self) -> Snapshot:
        own = {node.name for node in all_nodes(to_graph(self.program.model))}
        params, state = only(own, self.first.params), only(own, self.first.state)
        knobs = {name: np.float32(value) for name, value in self.knobs.items()}
        carry = jax.device_get(first_carry(self.program, params, state, knobs))
        best = (carry.params, carry.state) if self.settings.validates else None
        return Snapshot(0, self._preparing, carry, History.empty(self.steps), best, -1.0, 0)

    def place(self, carry: Carry) -> Carry:
        """Put the carry on the devices. This also compiles, so that no clock counts that."""
        carry = self.placement.replicate(carry)
        if self._steps not in _warm:
            jax.block_until_ready(self.advance(carry, 0, 0, next(self.stacks(0, True))[2]))
            _warm.add(self._steps)
        return carry

    def stacks(self, first: int, by_epochs: bool) -> Iterator[tuple[int, int, Batch]]:
        """The batches from step `first` on, with breaks at up to 100 ends of epochs if asked."""
        epochs = 1 if self.settings.validates else ceil(self.settings.epochs / 100)
        pauses = by_epochs or self.settings.validates
        period = self.batches.per_epoch * epochs if pauses else self.steps
        return self.batches.stacks(first, self.steps, period, self.placement)

    def advance(self, carry: Carry, first: int, count: int, stack: Batch) -> tuple[Carry, Array]:
        """Start `count` steps. Gives the next carry, and a loss and an accuracy for each step."""
        return self._steps(carry, self.share(stack), np.int32(first), np.int32(count), self.seed)

    def share(self, stack: Batch) -> Batch:
        images, labels = self.placement.share((stack.images, stack.labels))
        return stack._replace(images=images, labels=labels)

    def after(self, before: Snapshot, carry: Carry, scores: np.ndarray) -> Snapshot:
        """The snapshot after the steps that had these scores."""
        if not (finite := np.isfinite(scores[:, 0])).all():
            raise self._diverged(before.step + int(finite.argmin()) + 1)
        step, history = before.step + len(scores), before.history.with_scores(before.step, scores)
        now = before._replace(step=step, carry=carry, history=history)
        if now.best is None or (step % self.batches.per_epoch and step < self.steps):
            return now
        weights, val = self._final_weights(now), self.data.val
        assert val is not None
        answers = compute(self.run_with(*weights), val.images).argmax(1)
        accuracy = float((answers == val.labels).mean())
        now = now._replace(history=history.with_validation(step, accuracy), waited=now.waited + 1)
        is_best = accuracy > now.best_accuracy
        return now._replace(best=weights, best_accuracy=accuracy, waited=0) if is_best else now

    def is_over(self, now: Snapshot) -> bool:
        return now.step >= self.steps or 0 < self.settings.patience <= now.waited

    def finish(self, last: Snapshot) -> Run:
        started = time.perf_counter()
        run = self.run_with(*(last.best or self._final_weights(last)))
        if not all(np.isfinite(np.asarray(leaf)).all() for leaf in jax.tree.leaves(run.params)):
            raise self._diverged(last.step)
        history = last.history.records(last.step, self.batches.per_epoch)
        return replace(run, history=history, seconds=last.seconds + time.perf_counter() - started)

    def run_with(self, params: Tree, state: Tree) -> Run:
        params, state = to_default_device((self.first.params | params, self.first.state | state))
        return replace(self.first, params=params, state=state)

    def _final_weights(self, now: Snapshot) -> tuple[Tree, Tree]:
        """The weights to predict with, and batch norm's statistics measured again for them.

        A running average lags behind the weights, knows nothing of averaged weights, and has seen
        only augmented images. Each measurement is a training step whose update is dropped, so
        nothing more is compiled.
        """
        carry = jax.device_get(now.carry)
        params = carry.params if carry.average is None else carry.average
        norms = {
            node.name: carry.state[node.name]
            for node in all_nodes(to_graph(self.program.model))
            if isinstance(node.layer, BatchNorm) and not node.frozen
        }
        if not norms:
            return params, carry.state
        # With its count at zero, a layer's running average becomes the one batch's statistics.
        unseen = {name: state | {"count": np.float32(0)} for name, state in norms.items()}
        placed = self.place(carry._replace(params=params, state=carry.state | unseen))
        # About 512 images, or fewer where that would cost much beside the run itself.
        affordable = max(self.steps, 64) // 16
        count = min(self.batches.per_epoch, ceil(512 / self.batches.size), affordable)
        states, shuffled = [], replace(self.batches, shuffle=True)
        for step, _, stack in shuffled.stacks(0, count, 1, self.placement):
            plain = stack._replace(augmentation=0 * stack.augmentation)
            states.append(jax.device_get(self.advance(placed, step, 1, plain)[0].state))
        means = jax.tree.map(lambda *values: np.mean(values, axis=0), *states)
        return params, carry.state | {
            name: means[name] | {"count": state["count"]} for name, state in norms.items()
        }

    def _diverged(self, step: int) -> DivergenceError:
        return DivergenceError(
            f"The loss stopped being finite at step {step} of {self.steps}. Try a learning rate "
            "ten times smaller, a warm-up, or BatchNorm() after the convolutions."
        )


@lru_cache(maxsize=32)
def _compiled_steps(program: Program, placement: Placement) -> Callable[..., tuple[Carry, Array]]:
    return placement.jit(partial(train_steps, program), whole_results=True)

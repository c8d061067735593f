"""The training loop, for one run or for several that are vmapped."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil
from typing import Any

import jax
import numpy as np

from jaxcnn.config import Config
from jaxcnn.data.progress import duration
from jaxcnn.errors import DivergenceError
from jaxcnn.model.core import Tree, only
from jaxcnn.run.run import Metrics, Run
from jaxcnn.training.batches import Batches, one_ahead
from jaxcnn.training.calibrating import calibrated
from jaxcnn.training.checkpoints import Checkpoint, CheckpointManager
from jaxcnn.training.history import History
from jaxcnn.training.optimizers import injected
from jaxcnn.training.setup import Setup
from jaxcnn.training.step import TrainState, compiled_steps, initial_state

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Progress:
    """What a callback is told. Loss and accuracy are means over the steps since its last call."""

    step: int
    steps: int
    epoch: float
    loss: float
    accuracy: float
    _trainer: Trainer = field(repr=False)
    _now: Checkpoint = field(repr=False)

    @property
    def history(self) -> tuple[Metrics, ...]:
        return self._now.records

    @cached_property
    def run(self) -> Run:
        """The run as it is at this step."""
        state = self._now.train_state
        return self._trainer.run_with(state.params, state.model_state, self._now)

    def save_checkpoint(self) -> None:
        """Write the latest checkpoint now, if the run has a folder."""
        self._trainer.manager.save()


Callback = Callable[[Progress], Any]


class Trainer:
    """One run in training. It begins at its folder's checkpoint, if there is one."""

    def __init__(self, setup: Setup, config: Config, manager: CheckpointManager) -> None:
        self.setup, self.config, self.manager = setup, config, manager
        self.initial_accuracy: float | None = None
        self.divergence: DivergenceError | None = None
        self.initial = run = replace(setup.initial_run(config.seed), settings=manager.settings)
        names = {row.node.name for row in setup.head}
        weights = only(names, run.params), only(names, run.state)
        state = jax.block_until_ready(initial_state(setup.program, *weights, injected(config)))

        started = time.perf_counter()
        # Slicing checks the labels again, which may have been changed in place.
        inputs, labels = setup.inputs("train", run, config.seed), setup.data.train[:].labels
        size, sharding = setup.batch_size, setup.program.sharding
        self.batches = Batches(inputs, labels, size, config.seed, config.shuffle, sharding)
        history = History.empty(setup.steps, self.batches.per_epoch)
        first = Checkpoint(jax.device_get(state), history, weights if config.validates else None)
        if config.solve_head and config.validates:  # The steps must do better than the head alone.
            accuracy = self.initial_accuracy = setup.validation_accuracy(run, config.seed)
            first = first._replace(best_accuracy=accuracy)
            history_so_far = (replace(x, validation_accuracy=accuracy) for x in run.history)
            self.initial = replace(run, history=tuple(history_so_far))
        self.now = manager.restore(first).after(time.perf_counter() - started + run.seconds)

    @property
    def is_over(self) -> bool:
        is_out_of_patience = 0 < self.config.patience <= self.now.waited
        return self.now.step >= self.setup.steps or is_out_of_patience or bool(self.divergence)

    def update(self, state: TrainState, metrics: np.ndarray, seconds: float) -> None:
        """Take in the state after some more steps, and each of those steps' loss and accuracy."""
        setup, now = self.setup, self.now.after(seconds)
        if not (finite := np.isfinite(metrics[:, 0])).all():
            self.divergence = self._diverged(now.step + int(finite.argmin()) + 1)
            return
        now = now._replace(train_state=state, history=now.history.with_metrics(now.step, metrics))
        ends_epoch = now.step % self.batches.per_epoch == 0 or now.step == setup.steps
        if self.config.validates and ends_epoch:
            weights = setup.final_weights(state, self.batches.images)
            accuracy = setup.validation_accuracy(self.run_with(*weights), self.config.seed)
            history = now.history.with_validation(now.step, accuracy)
            now = now._replace(history=history, waited=now.waited + 1)
            if accuracy > now.best_accuracy:
                now = now._replace(best=weights, best_accuracy=accuracy, waited=0)
        self.now = now
        self.manager.update(now)

    def finish(self) -> Run:
        """The trained run, which is saved if there is a folder."""
        now, started = self.now, time.perf_counter()
        if self.divergence:
            if now.best_accuracy < 0:
                raise self.divergence
            log.warning(f"{self.divergence} Ending with the best epoch before that.")
        params, state = now.best or self.setup.final_weights(now.train_state, self.batches.images)
        if not all(np.isfinite(np.asarray(array)).all() for array in jax.tree.leaves(params)):
            raise self._diverged(now.step)
        run = self.run_with(params, state, now.after(time.perf_counter() - started))
        is_initial = now.best_accuracy == self.initial_accuracy  # which is calibrated already
        if self.config.calibrate and not is_initial:
            run = calibrated(replace(run, familiarity=None), self.setup.data)
        self.manager.finish(run)
        return run

    def run_with(self, params: Tree, state: Tree, now: Checkpoint | None = None) -> Run:
        # By way of the host, so that the arrays mix freely with the user's own.
        params, state = jax.device_put(jax.device_get((params, state)))
        run = self.initial
        run = replace(run, params=run.params | params, state=run.state | state)
        return replace(run, history=run.history + now.records, seconds=now.seconds) if now else run

    def _diverged(self, step: int) -> DivergenceError:
        return DivergenceError(
            f"The loss stopped being finite at step {step} of {self.setup.steps}. Try a learning "
            "rate ten times smaller, a warm-up, or BatchNorm() after the convolutions."
        )


def train_loop(
    trainers: Sequence[Trainer], callback: Callback | None = None, announced_turns: int = 0
) -> None:
    """Take the remaining steps of trainers that have one setup and are at the same step.

    With `announced_turns`, log how long so many loops like this will take.
    """
    setup, first, per_epoch = trainers[0].setup, trainers[0].now.step, trainers[0].batches.per_epoch
    steps, sharding = compiled_steps(setup.program), setup.program.sharding
    # Pause after each epoch to validate, or after up to 100 of them for a callback or checkpoint.
    pauses = 100 if callback or trainers[0].manager.out else 1
    epochs = 1 if setup.config.validates else ceil(setup.config.epochs / pauses)
    sources = [x.batches.stacks(first, setup.steps, epochs * per_epoch) for x in trainers]
    seeds, clock = [np.uint32(trainer.config.seed) for trainer in trainers], 0.0

    def calls() -> Iterator[tuple[int, list]]:
        nonlocal clock
        states = sharding.replicate([trainer.now.train_state for trainer in trainers])
        for items in zip(*sources):
            count, stacks = items[0][0], sharding.shard([stack for _, stack in items])
            if not clock:  # Compile before the clock starts.
                no_steps = np.int32(0), [*zip(states, stacks, seeds)]
                if setup.program.loops:
                    jax.block_until_ready(steps(*no_steps))
                else:
                    steps.lower(*no_steps).compile()  # type: ignore[attr-defined]
                if announced_turns and log.isEnabledFor(logging.INFO):
                    total = announced_turns * (setup.steps - first)
                    _announce(setup, total * _seconds_per_step(steps, no_steps[1], count, total))
                clock = time.perf_counter()
            results = steps(np.int32(count), [*zip(states, stacks, seeds)])
            states = [state for state, _ in results]
            yield count, results

    for count, results in one_ahead(calls()):
        if not (running := [pair for pair in zip(trainers, results) if not pair[0].is_over]):
            break
        jax.block_until_ready(results)
        seconds, clock = time.perf_counter() - clock, time.perf_counter()
        for trainer, (state, stacked) in running:
            trainer.update(state, metrics := np.asarray(stacked)[:count], seconds / len(trainers))
            if callback and not trainer.divergence:
                now, (loss, accuracy) = trainer.now, metrics.mean(0, float).tolist()
                epoch = now.step / per_epoch
                callback(Progress(now.step, setup.steps, epoch, loss, accuracy, trainer, now))


def _seconds_per_step(steps: Callable, runs: list, most: int, total: int) -> float:
    """The best pace of some trial calls, which take about a fiftieth of the `total` steps' time."""
    count, spent, pace = 1, 0.0, float("inf")
    while spent == 0 or spent < min(max(0.02 * total * pace, 0.01), 1):
        started = time.perf_counter()
        jax.block_until_ready(steps(np.int32(count), runs))
        seconds = time.perf_counter() - started
        count, spent, pace = min(2 * count, most), spent + seconds, min(pace, seconds / count)
    return pace


def _announce(setup: Setup, seconds: float) -> None:
    epochs = f"{setup.config.epochs:g} epoch{'s' * (setup.config.epochs != 1)}"
    work = f"{setup.parameters:,} parameters for {epochs}"
    log.info(f"Training {work} should take about {duration(seconds)}.")

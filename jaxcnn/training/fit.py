"""The training loop."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
import optax

from jaxcnn.data.dataset import Dataset, require_dataset
from jaxcnn.errors import DivergenceError, Error
from jaxcnn.inference.flag_lines import flag_lines
from jaxcnn.inference.run import Metrics, Run
from jaxcnn.layers import Layer
from jaxcnn.model.core import Tree
from jaxcnn.training.augment import Augment
from jaxcnn.training.batches import one_ahead
from jaxcnn.training.settings import Settings
from jaxcnn.training.step import Carry
from jaxcnn.training.trainer import Snapshot, Trainer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Progress:
    """What a callback is told. Loss and accuracy are means over the steps since its last call."""

    step: int
    steps: int
    epoch: float
    loss: float
    accuracy: float
    trainer: Trainer = field(repr=False)
    snapshot: Snapshot = field(repr=False)

    @property
    def history(self) -> tuple[Metrics, ...]:
        return self.snapshot.history.records(self.step, self.trainer.batches.per_epoch)

    @cached_property
    def run(self) -> Run:
        """As it is now."""
        carry = self.snapshot.carry
        run = self.trainer.run_with(carry.params, carry.state)
        return replace(run, history=self.history, seconds=self.snapshot.seconds)


Callback = Callable[[Progress], Any]


def fit(
    model: Layer,
    data: Dataset,
    optimizer: optax.GradientTransformation,
    *,
    augment: Augment = Augment(),  # noqa: B008
    params: Tree | None = None,
    state: Tree | None = None,
    tuned: bool | None = None,
    callback: Callback | None = None,
    **settings: Any,
) -> Run:
    """Train `model` on `data.train`, printing nothing.

    The `settings` are `epochs`, `batch_size`, `seed`, `shuffle`, `loss`, `label_smoothing`,
    `average`, `tta`, `dtype`, `freeze`, `keep_best` and `patience`, as in `jaxcnn train --help`.
    `params` and `state` replace the first weights of the layers that they name. `callback` is
    told the progress every few seconds, and at the end of each of up to 100 epochs.

    >>> import jaxcnn as jc
    >>> data = jc.load_data("digits5x5")
    >>> run = fit(jc.Dense(5), data, optax.adam(0.1), epochs=30)
    >>> jc.evaluate(run, data.test).accuracy
    1.0
    """
    require_dataset(data)
    chosen = Settings().override(**settings)
    if not isinstance(optimizer, optax.GradientTransformation):
        raise Error(f"fit takes an optimiser such as optax.adam(1e-3), not {optimizer!r}.")
    flags = (
        "# The optimiser was given in Python; add its flags to repeat the run.",
        *flag_lines({**data.flags(), "model": model, **vars(chosen), **asdict(augment)}),
    )
    weights = params or {}, state or {}
    trainer = Trainer(model, data, optimizer, chosen, augment, weights, flags, tuned)
    return train_from(trainer, trainer.start(), callback)


def train_from(trainer: Trainer, now: Snapshot, callback: Callback | None = None) -> Run:
    """Take the steps that remain after a snapshot."""

    def calls(carry: Carry) -> Iterator[tuple[Carry, jax.Array, int]]:
        for first, count, stack in trainer.stacks(now.step, by_epochs=callback is not None):
            carry, scores = trainer.advance(carry, first, count, stack)
            yield carry, scores, count

    placed = trainer.place(now.carry)
    started = time.perf_counter() - now.seconds
    for carry, stacked, count in one_ahead(calls(placed)):
        if trainer.is_over(now):
            break
        scores = np.asarray(stacked)[:count]
        try:
            now = trainer.after(now, carry, scores)._replace(seconds=time.perf_counter() - started)
        except DivergenceError as error:
            if not now.has_best:
                raise
            log.warning(f"{error} Ending with the best epoch before that.")
            break
        if callback is not None:
            loss, accuracy = scores.mean(axis=0, dtype=float).tolist()
            epoch = now.step / trainer.batches.per_epoch
            callback(Progress(now.step, trainer.steps, epoch, loss, accuracy, trainer, now))
    return trainer.finish(now)

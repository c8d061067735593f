"""Many seeds, learning rates and weight decays, trained by one compiled program."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from statistics import fmean, stdev
from typing import Any

from jaxcnn.data.dataset import VALIDATION_FRACTION, Dataset
from jaxcnn.errors import DivergenceError, Error
from jaxcnn.hardware.placement import most_members
from jaxcnn.inference.evaluation import evaluate
from jaxcnn.inference.run import Run
from jaxcnn.jobs.train import check_job, flags_of, make_trainer, train
from jaxcnn.training.config import Config
from jaxcnn.training.together import train_together

MOST_MEMBERS = 1000


@dataclass(frozen=True)
class Member:
    config: Config = field(repr=False)
    run: Run | None = field(repr=False)  # None if it diverged
    accuracy: float  # on the validation images; 0 if it diverged


@dataclass(frozen=True)
class Trial:
    """One learning rate and weight decay, over all the seeds."""

    learning_rate: float
    weight_decay: float
    mean: float  # of the members' accuracies
    spread: float | None  # their standard deviation
    members: tuple[Member, ...] = field(repr=False)

    @property
    def runs(self) -> list[Run]:
        """An ensemble for `predict` and `evaluate`."""
        return [member.run for member in self.members if member.run is not None]


def sweep(
    config: Config,
    data: Dataset,
    *,
    seeds: int | Iterable[int] = 1,
    learning_rates: Iterable[float] = (),
    weight_decays: Iterable[float] = (),
    vmap: bool | None = None,
    callback: Callable[[Member], Any] | None = None,
) -> list[Trial]:
    """Train every combination, and rank them on validation images, the best first.

    A number of `seeds` counts up from the config's. `vmap` trains members side by side, which is
    the default on an accelerator. `callback` gets each member as soon as it is trained.
    """
    check_job(config, data)
    data = with_validation(data)
    assert data.val is not None
    seeds = range(config.seed, config.seed + seeds) if isinstance(seeds, int) else list(seeds)
    rates = [*map(float, learning_rates)] or [config.learning_rate]
    decays = [*map(float, weight_decays)] or [config.weight_decay]
    if not 0 < (count := len(seeds) * len(rates) * len(decays)) <= MOST_MEMBERS:
        raise Error(f"A sweep has 1 to {MOST_MEMBERS:,} members, not {count:,}.")
    configs = [
        replace(config, learning_rate=rate, weight_decay=decay, seed=seed)
        for rate, decay in itertools.product(dict.fromkeys(rates), dict.fromkeys(decays))
        for seed in dict.fromkeys(seeds)
    ]
    most = most_members(config.model, data.shape, config.batch_size)
    group = most if vmap is None else len(configs) if vmap else 1
    members: dict[tuple[float, float], list[Member]] = {}
    for own, run in zip(configs, _runs(configs, data, group)):
        member = Member(own, run, 0.0 if run is None else evaluate(run, data.val).accuracy)
        members.setdefault((own.learning_rate, own.weight_decay), []).append(member)
        if callback is not None:
            callback(member)
    return sorted(map(_trial, members.values()), key=lambda trial: -trial.mean)


def with_validation(data: Dataset) -> Dataset:
    """As `--validation` holds images out, so that each member's flags repeat it."""
    return data if data.val is not None else data.for_validation(VALIDATION_FRACTION)


def _trial(members: list[Member]) -> Trial:
    config, scores = members[0].config, [member.accuracy for member in members]
    spread = stdev(scores) if scores[1:] else None
    return Trial(config.learning_rate, config.weight_decay, fmean(scores), spread, tuple(members))


def _runs(configs: list[Config], data: Dataset, group: int) -> Iterator[Run | None]:
    for start in range(0, len(configs), group):
        if group > 1:
            own = configs[start : start + group]
            yield from train_together([make_trainer(c, data, flags_of(c, data)) for c in own])
            continue
        try:
            yield train(configs[start], data)
        except DivergenceError:
            yield None

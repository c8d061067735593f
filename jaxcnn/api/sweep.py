"""Many seeds, learning rates and weight decays, trained by one compiled program."""

import itertools
import logging
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from statistics import fmean, stdev
from typing import Any

from jaxcnn.api.train import announce, check_arguments, watching_memory
from jaxcnn.api.transfer import pretrained_for
from jaxcnn.config import Config
from jaxcnn.data.dataset import VALIDATION_FRACTION, Dataset
from jaxcnn.errors import DivergenceError, Error, RunError
from jaxcnn.files import PathLike, as_path, naming
from jaxcnn.run.run import Run
from jaxcnn.training.checkpoints import CheckpointManager
from jaxcnn.training.loop import Trainer, train_loop
from jaxcnn.training.setup import Setup
from jaxcnn.training.sharding import vmap_width

log = logging.getLogger(__name__)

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
    members: tuple[Member, ...]

    @property
    def mean(self) -> float:
        return fmean(member.accuracy for member in self.members)

    @property
    def spread(self) -> float | None:
        """The standard deviation of the members' accuracies."""
        return stdev(member.accuracy for member in self.members) if self.members[1:] else None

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
    out: PathLike | None = None,
) -> list[Trial]:
    """Train every combination, and rank them on validation images, the best first.

    Args:
        config: The options that all members share.
        data: The images. A tenth of the training images is held out, unless it has a `val` split.
        seeds: The seeds, or how many to take, counting up from the config's.
        learning_rates: The rates to try. Default: the config's.
        weight_decays: The decays to try. Default: the config's.
        vmap: Whether to train members side by side. That is the default on an accelerator.
        callback: Gets each `Member` as soon as it is trained.
        out: A folder in which to save each member as a run.
    """
    check_arguments(config, data, out)
    # As `--validation` holds images out, so that each member's flags repeat it.
    data = data if data.val is not None else data.for_validation(VALIDATION_FRACTION)
    seeds = range(config.seed, config.seed + seeds) if isinstance(seeds, int) else list(seeds)
    rates = [*map(float, learning_rates)] or [config.learning_rate]
    decays = [*map(float, weight_decays)] or [config.weight_decay]
    if not 0 < (count := len(seeds) * len(rates) * len(decays)) <= MOST_MEMBERS:
        raise Error(f"A sweep has 1 to {MOST_MEMBERS:,} members, not {count:,}.")
    grid = dict.fromkeys(itertools.product(rates, decays, seeds))
    configs = [replace(config, learning_rate=x[0], weight_decay=x[1], seed=x[2]) for x in grid]
    if folder := None if out is None else as_path(out):
        with naming(folder):
            if folder.exists() and any(folder.iterdir()):
                raise RunError("It is not empty. Choose another folder.")
    announce(setup := Setup(config, *pretrained_for(config, data), tuned=None), len(configs))
    width = vmap_width(setup.head, setup.batch_size) if vmap is None else count if vmap else 1

    def start(config: Config, stack: ExitStack) -> Trainer:
        own = folder and folder / _name(config), data.settings | config.to_dict()
        return Trainer(setup, config, stack.enter_context(CheckpointManager(*own, False, None)))

    members: list[Member] = []
    for first in range(0, len(configs), width):
        with ExitStack() as stack, watching_memory():
            train_loop(trainers := [start(own, stack) for own in configs[first : first + width]])
            members += map(_finished, trainers)
        for member in members[first:]:
            if callback is not None:
                callback(member)
    by_trial = itertools.groupby(members, lambda x: (x.config.learning_rate, x.config.weight_decay))
    return sorted((Trial(*key, tuple(own)) for key, own in by_trial), key=lambda trial: -trial.mean)


def _name(config: Config) -> str:
    return f"rate{config.learning_rate}-decay{config.weight_decay}-seed{config.seed}"


def _finished(trainer: Trainer) -> Member:
    config = trainer.config
    try:
        run = trainer.finish()
    except DivergenceError:
        trainer.manager.discard()
        log.info(f"{_name(config)}: diverged")
        return Member(config, None, 0.0)
    accuracy = trainer.setup.validation_accuracy(run, config.seed)
    log.info(f"{_name(config)}: {accuracy:.2%}")
    return Member(config, run, accuracy)

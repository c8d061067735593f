"""Many seeds, learning rates and weight decays, trained by one compiled program."""

import itertools
import json
import logging
import shutil
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from math import ceil
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from jaxcnn.api.train import announce, check_arguments
from jaxcnn.api.transfer import pretrained_for
from jaxcnn.config import Config
from jaxcnn.data.dataset import VALIDATION_FRACTION, Dataset
from jaxcnn.errors import DivergenceError, Error, RunError, watching_memory
from jaxcnn.files import PathLike, as_path, naming, write_output
from jaxcnn.recipes.transfer import HEAD_EPOCHS
from jaxcnn.run.run import Run, Settings
from jaxcnn.run.saving import SETTINGS, layer_types, load, load_settings
from jaxcnn.training.checkpoints import CheckpointManager, refuse_changes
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
    resume: bool = False,
    checkpoint_seconds: float | None = None,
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
        resume: Whether to go on with the sweep in `out`, if there is one.
        checkpoint_seconds: As for `train`.
    """
    check_arguments(config, data, out)
    config = config if config.epochs else replace(config, epochs=HEAD_EPOCHS)
    # As `--validation` holds images out, so that each member's flags repeat it.
    data = data if data.val is not None else data.for_validation(VALIDATION_FRACTION)
    seeds = range(config.seed, config.seed + seeds) if isinstance(seeds, int) else list(seeds)
    rates = [float(replace(config, learning_rate=x).learning_rate) for x in learning_rates]
    decays = [float(replace(config, weight_decay=x).weight_decay) for x in weight_decays]
    rates, decays = rates or [config.learning_rate], decays or [config.weight_decay]
    if not 0 < (count := len(seeds) * len(rates) * len(decays)) <= MOST_MEMBERS:
        raise Error(f"A sweep has 1 to {MOST_MEMBERS:,} members, not {count:,}.")
    grid = dict.fromkeys(itertools.product(rates, decays, seeds))
    configs = [replace(config, learning_rate=x[0], weight_decay=x[1], seed=x[2]) for x in grid]
    setup = Setup(config, *pretrained_for(config, data), tuned=None)
    if folder := None if out is None else as_path(out):
        lists = {"seeds": [*map(int, seeds)], "learning_rates": rates, "weight_decays": decays}
        _claim(folder, data.settings | config.to_dict() | lists, resume)
    announce(setup.data)
    width = vmap_width(setup.head, setup.batch_size) if vmap is None else count if vmap else 1

    members: list[Member] = []
    for first in range(0, len(configs), width):
        group = configs[first : first + width]
        with ExitStack() as stack, watching_memory():
            managers = []
            for own in group:
                place, settings = folder and folder / _name(own), data.settings | own.to_dict()
                manager = CheckpointManager(place, settings, resume, checkpoint_seconds)
                managers.append(stack.enter_context(manager))
            runs = _train_group(setup, group, managers, 0 if first else ceil(len(configs) / width))
        for own, run in zip(group, runs):
            if folder and not run:
                shutil.rmtree(folder / _name(own), ignore_errors=True)
            accuracy = setup.validation_accuracy(run, own.seed) if run else 0.0
            log.info(f"{_name(own)}: {f'{accuracy:.2%}' if run else 'diverged'}")
            members.append(Member(own, run, accuracy))
            if callback is not None:
                callback(members[-1])
    by_trial = itertools.groupby(members, lambda x: (x.config.learning_rate, x.config.weight_decay))
    return sorted((Trial(*key, tuple(own)) for key, own in by_trial), key=lambda trial: -trial.mean)


def _claim(folder: Path, settings: Settings, resume: bool) -> None:
    """Begin a sweep in the folder, or check that the one to resume is the same."""
    saved = load_settings(folder)
    with naming(folder):
        if saved and resume:
            refuse_changes(saved, settings)
        elif folder.exists() and any(folder.iterdir()):
            remedy = ", or go on with its sweep by --resume" * ("seeds" in saved)
            raise RunError(f"It is not empty. Choose another folder{remedy}.")
        else:
            write_output(folder / SETTINGS, json.dumps(settings, indent=2).encode())


def _train_group(
    setup: Setup, configs: list[Config], managers: list[CheckpointManager], announced_turns: int
) -> list:
    """Each member's run, or None if it diverged. Those that are finished already are loaded."""
    trainers = {x: Trainer(setup, own, x) for own, x in zip(configs, managers) if not x.is_finished}
    # After an interruption they may be at different steps, and only equal ones can be vmapped.
    by_step: dict[int, list[Trainer]] = {}
    for trainer in trainers.values():
        by_step.setdefault(trainer.now.step, []).append(trainer)
    for together in by_step.values():
        train_loop(together, announced_turns=announced_turns)

    def result(manager: CheckpointManager) -> Run | None:
        if manager.is_finished:
            return load(manager.folder, layer_types(setup.config.model))
        try:
            return trainers[manager].finish()
        except DivergenceError:
            return None

    return [*map(result, managers)]


def _name(config: Config) -> str:
    return f"rate{config.learning_rate}-decay{config.weight_decay}-seed{config.seed}"

"""Training from a `Config`, in memory or into a folder from which it can be resumed."""

import os
from dataclasses import replace
from pathlib import Path

from jaxcnn.data import legacy
from jaxcnn.data.dataset import IMAGES, Dataset, require_dataset
from jaxcnn.errors import Error, require_type
from jaxcnn.hardware.costs import forward_seconds
from jaxcnn.hardware.devices import hosts_agree
from jaxcnn.inference.flag_lines import flag_lines
from jaxcnn.inference.run import Run
from jaxcnn.inference.unseen import recovered_record
from jaxcnn.model.core import Tree
from jaxcnn.model.sections import with_frozen
from jaxcnn.model.shapes import summarize
from jaxcnn.recipes.transfer import inherited_weights, open_origin
from jaxcnn.runs.files import read_lines
from jaxcnn.runs.keeper import Keeper, has_legacy_checkpoint
from jaxcnn.runs.saving import FLAGS, check_savable, layer_types, load
from jaxcnn.training.batches import count_steps
from jaxcnn.training.config import Config
from jaxcnn.training.features import cut_for_features
from jaxcnn.training.fit import Callback, Progress, train_from
from jaxcnn.training.optimizers import with_knobs
from jaxcnn.training.trainer import Trainer


def train(
    config: Config,
    data: Dataset,
    callback: Callback | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    checkpoint_seconds: float | None = None,
) -> Run:
    """`fit` with the optimiser, schedule, augmentation and first weights that `config` names.

    With `out`, the run is saved there, and so are checkpoints from which `resume` goes on.
    """
    check_job(config, data)
    if out is None:
        if resume:
            raise Error("Give the folder to resume from as out.")
        trainer = make_trainer(config, data, flags_of(config, data))
        return train_from(trainer, trainer.start(), callback)
    folder = Path(out).expanduser()
    data = data_to_resume(folder, data) if resume else data
    with Keeper(folder, flags_of(config, data), resume, checkpoint_seconds) as keeper:
        return train_kept(keeper, config, data, callback)


def check_job(config: object, data: object) -> None:
    require_type(config, Config, 'jc.Config(model, epochs=3) or jc.recipe("fast", data)')
    require_dataset(data)


def train_kept(keeper: Keeper, config: Config, data: Dataset, callback: Callback | None) -> Run:
    if keeper.is_finished:
        return load(keeper.folder, layer_types(config.model))

    def watch(progress: Progress) -> None:
        keeper.watch(progress)
        if callback is not None:
            callback(progress)

    check_savable(config.model)
    trainer = make_trainer(config, data, keeper.flags)
    latest = keeper.latest(trainer.start())
    if not hosts_agree((latest.step, config, data.fingerprints)):
        raise Error("The hosts differ in their flags, their data or what they find in --out.")
    run = train_from(trainer, latest, watch)
    keeper.finish(run)
    return run


def make_trainer(config: Config, data: Dataset, flags: tuple[str, ...]) -> Trainer:
    data = data.with_val() if config.validates else data
    steps = count_steps(len(data.train), config.batch_size, config.epochs)
    weighted = [row.node.name for row in summarize(config.model, data.shape) if row.multiply_adds]
    optimizer = with_knobs(
        config.optimizer, config.schedule, config.warmup, steps, config.momentum,
        hidden=frozenset(weighted[1:-1]),
    )  # fmt: skip
    knobs = {"learning_rate": config.learning_rate, "weight_decay": config.weight_decay}
    weights: tuple[Tree, Tree] = {}, {}
    earlier = None
    if origin := open_origin(config, data):
        weights = inherited_weights(origin, config, data)
        if earlier := origin.record or recovered_record(origin, data.source):
            data = data.without_seen(earlier)
    return Trainer(
        config.model, data, optimizer, config, config.augment(), weights, flags, knobs=knobs,
        earlier=earlier,
    )  # fmt: skip


def data_to_resume(folder: Path, data: Dataset) -> Dataset:
    """A run that format version 2 began must go on with the pixels and splits that it had."""
    if not has_legacy_checkpoint(folder):
        return data
    flags = read_lines(folder / FLAGS)
    preprocess = data.decoded_with or data.preprocess
    before = data.source and legacy.reproduce(data.source, preprocess, flags, data.validation)
    return replace(before, options=data.options) if before else data


def estimate_seconds(config: Config, data: Dataset) -> float:
    """Roughly how long training takes on this CPU."""
    count = len(data.train)
    passes = 3 * config.epochs * count  # Training on an image costs about three forward passes.
    cut = cut_for_features(with_frozen(config.model, config.freeze), data.train, config.augment())
    if cut is None:
        return forward_seconds(config.model, data.shape, passes)
    once = forward_seconds(cut.once, data.shape, count)
    return once + forward_seconds(cut.each_step, cut.shape, passes)


def flags_of(config: Config, data: Dataset) -> tuple[str, ...]:
    """The lines of config.flags."""
    return *flag_lines(data.flags() | vars(config)), IMAGES + data.fingerprints

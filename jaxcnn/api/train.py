"""Training one run, in memory or into a folder from which it can be resumed."""

import logging
import zlib
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import optax

from jaxcnn.api.transfer import data_to_resume, pretrained_for
from jaxcnn.config import Augment, Config
from jaxcnn.data.dataset import Dataset
from jaxcnn.data.findings import conflicting_copies
from jaxcnn.data.labels import listing
from jaxcnn.errors import Error, require_type, watching_memory
from jaxcnn.files import PathLike, as_path
from jaxcnn.layers import Layer
from jaxcnn.model.core import Tree
from jaxcnn.run.run import Run, check_outputs
from jaxcnn.run.saving import check_savable, layer_types, load
from jaxcnn.training.checkpoints import CheckpointManager
from jaxcnn.training.loop import Callback, Trainer, train_loop
from jaxcnn.training.setup import Setup, initial_run

log = logging.getLogger(__name__)

_OF_TRAIN = "callback", "out", "resume", "checkpoint_seconds", "params", "state", "tuned"


def fit(
    model: Layer,
    data: Dataset,
    optimizer: optax.GradientTransformation,
    *,
    augment: Augment = Augment(),  # noqa: B008
    **options: Any,
) -> Run:
    """Train a model with an optimiser from optax, printing nothing.

    Args:
        model: A layer that ends in one output for each class.
        data: The images, as from `load_data`.
        optimizer: Any optax optimiser.
        augment: How training images are changed at random.
        **options: Any field of `Config` that is not the optimiser's, such as `epochs`,
            `batch_size`, `seed`, `loss` or `patience`; and any keyword of `train`, such as
            `callback`, `params` or `out`.

    >>> import jaxcnn as jc
    >>> data = jc.load_data("digits5x5")
    >>> run = fit(jc.Dense(5), data, optax.adam(0.1), epochs=30)
    >>> jc.evaluate(run, data.test).accuracy
    1.0
    """
    require_type(optimizer, optax.GradientTransformation, "optax.adam(1e-3)")
    require_type(augment, Augment, "jc.Augment(shift=2, flip=True)")
    keywords = {name: options.pop(name) for name in _OF_TRAIN if name in options}
    return train(Config(model, optimizer).override(**vars(augment) | options), data, **keywords)


def train(
    config: Config,
    data: Dataset,
    callback: Callback | None = None,
    *,
    out: PathLike | None = None,
    resume: bool = False,
    checkpoint_seconds: float | None = None,
    params: Tree | None = None,
    state: Tree | None = None,
    tuned: bool | None = None,
) -> Run:
    """Train as a `Config` says, printing nothing.

    Args:
        config: The model and every option, as from `recipe`.
        data: The images, as from `load_data`.
        callback: Gets a `Progress` every few seconds, and at the end of up to 100 epochs.
        out: A folder in which to save the run, and its checkpoints meanwhile.
        resume: Whether to go on with the run in `out`, if there is one.
        checkpoint_seconds: The time between checkpoints. Default: 30, or more on a slow disk.
        params: Initial parameters for some or all layers, by layer name.
        state: Their initial state.
        tuned: As for `apply`.
    """
    check_arguments(config, data, out)
    folder = None if out is None else as_path(out)
    data = data_to_resume(folder, data) if folder and resume else data
    settings = data.settings | config.to_dict()
    manager = CheckpointManager(folder, settings, resume, checkpoint_seconds)
    with manager, watching_memory():
        if manager.is_finished:
            log.info("This run is finished already.")
            return load(manager.folder, layer_types(config.model))
        data, given = pretrained_for(config, data, params, state)
        if not config.epochs:
            announce(data)
            run = replace(initial_run(config, data, given, config.seed), settings=settings)
            manager.finish(run)
            return run
        setup = Setup(config, data, given, tuned)
        announce(data)
        trainer = Trainer(setup, config, manager)
        if folder and not _hosts_agree((trainer.now.step, config.to_dict(), data.fingerprints)):
            raise Error("The hosts differ in their flags, their data or what they find in --out.")
        train_loop([trainer], callback, announced_turns=jax.process_count() == 1)
        return trainer.finish()


def check_arguments(config: Config, data: Dataset, out: PathLike | None) -> None:
    require_type(config, Config, 'jc.Config(model, epochs=3) or jc.recipe("fast", data)')
    check_outputs(config.model, data)
    if out is not None:
        check_savable(config.model)


def announce(data: Dataset) -> None:
    count, shape = len(data.train), "×".join(map(str, data.shape))
    val = f" and {len(data.val):,} for validation," if data.val else ""
    classes = f"{len(data.classes)} classes: {listing(data.classes)}"
    log.info(f"{data.source or 'Data'}: {count:,} training images{val} of {shape} in {classes}.")
    if log.isEnabledFor(logging.INFO) and (count := conflicting_copies(data.train)):
        log.info(f"{count:,} pictures have a copy with another label; `jaxcnn audit` lists them.")


def _hosts_agree(value: object) -> bool:
    if jax.process_count() == 1:
        return True
    from jax.experimental.multihost_utils import process_allgather

    return len({*process_allgather(np.uint32(zlib.crc32(repr(value).encode()))).tolist()}) == 1

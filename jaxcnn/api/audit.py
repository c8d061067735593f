"""Faults in labelled images, found by models that judge only what they were not fitted to."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from jaxcnn.api.recipes import choose_recipe, load_data_for, recipe
from jaxcnn.api.transfer import pretrained_for
from jaxcnn.data.dataset import Dataset
from jaxcnn.data.duplicates.groups import find_groups
from jaxcnn.data.findings import Audit, find_problems
from jaxcnn.data.info import DatasetInfo
from jaxcnn.data.load import IMAGE_SIZE
from jaxcnn.data.sources import Source
from jaxcnn.data.split import Split
from jaxcnn.errors import watching_memory
from jaxcnn.recipes import best_recipe, transfer
from jaxcnn.run.familiarity import cross_validated
from jaxcnn.training import ridge
from jaxcnn.training.checkpoints import CheckpointManager
from jaxcnn.training.head import backbone_features
from jaxcnn.training.loop import Trainer, train_loop
from jaxcnn.training.losses import resolved_weights
from jaxcnn.training.setup import Setup, initial_run
from jaxcnn.zoo import BACKBONES

_NETWORKS = 3  # to train, where there are no pretrained features


def audit(data: Dataset | Source, *, backbone: str | None = None, **options: Any) -> Audit:
    """List likely wrong labels, duplicates and outliers in all splits, the worst first.

    Args:
        data: The images, or a source as for `load_data`.
        backbone: One of `BACKBONES`, whose features to use. Default: as for training.
        **options: For a source, the keywords of `load_data`.
    """
    if not isinstance(data, Dataset):
        data = load_data_for(None, data, backbone=backbone, **options)
    parts = [("train", data.train), *([("val", data.val)] if data.val else [])]
    parts += [*([] if data.validation else [("test", data.test)]), *data.unused]
    examples = Split.joined([own.relabelled(data.classes) for _, own in parts])
    if examples.keys is None:
        examples = examples.with_keys(find_groups(examples).keys)
    splits = np.repeat([name for name, _ in parts], [len(own) for _, own in parts])
    whole = Dataset(examples, examples[:0], options=data.options, decoded_with=data.decoded_with)
    name = None if backbone else _recipe_for(DatasetInfo.of(data))
    with watching_memory():
        if backbone or name == "photos":
            judged = _by_features(whole, backbone or transfer.PHOTOS_BACKBONE)
        else:
            judged = _by_networks(whole, name)
    return Audit([*find_problems(examples, splits, *judged)], examples, splits, data.source)


def _recipe_for(info: DatasetInfo) -> str:
    """As for training, except that tiny pictures are no reason for a download."""
    is_tiny = prod(info.shape[:2]) <= IMAGE_SIZE**2
    if is_tiny and not BACKBONES[transfer.PHOTOS_BACKBONE].cached_weights():
        return best_recipe(info, may_be_pretrained=False)[0]
    return choose_recipe(info)


def _by_features(data: Dataset, backbone: str) -> tuple[np.ndarray, np.ndarray]:
    """Each image's log-probabilities and strangeness, by cross-validation on cached features."""
    config, labels = recipe(None, data, backbone=backbone), data.train.labels
    run = initial_run(replace(config, solve_head=False, epochs=1), *pretrained_for(config, data), 0)
    features = backbone_features(run, config, data)
    weights = resolved_weights(config.class_weights, data.train)
    solved = ridge.solve(features, labels, data.train_groups, weights or [1.0] * len(data.classes))
    _, strangeness = cross_validated(features, ridge.assign_folds(labels, data.train_groups))
    return np.where(solved.is_scored[:, None], solved.held_out, 0), strangeness


def _by_networks(data: Dataset, name: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The same, from a few networks that are each trained without a part of the images."""
    examples, count = data.train, len(data.train)
    folds = ridge.assign_folds(examples.labels, data.train_groups, _NETWORKS)
    config = recipe(name, data, tta=False)
    # Equal sizes and options let them compile only once. Only `fast` can afford all its epochs.
    weights = resolved_weights(config.class_weights, examples)
    config = replace(
        config, epochs=config.epochs / (1 if name == "fast" else 2), class_weights=weights
    )
    size = count - np.bincount(folds).max()
    log_probabilities, strangeness = np.zeros((count, len(data.classes))), np.zeros(count)
    for fold in np.unique(folds) if size else ():
        held = folds == fold
        others = np.random.default_rng(0).permutation(np.flatnonzero(~held))
        part = replace(data, train=examples[np.sort(others[:size])])
        manager = CheckpointManager(None, {}, resume=False, interval=None)
        trainer = Trainer(Setup(config, *pretrained_for(config, part), tuned=None), config, manager)
        train_loop([trainer], announced_turns=_NETWORKS * (fold == 0))
        run, judged = trainer.finish(), examples[held]
        probabilities = run.probabilities(judged.images)
        is_known = np.isin(judged.labels, part.train.labels)
        log_probabilities[held] = np.log(probabilities + 1e-30) * is_known[:, None]
        if run.familiarity:
            residuals = run.familiarity.signs(run.description(judged.images), probabilities)[:, 0]
            strangeness[held] = residuals / np.median(residuals)
    return log_probabilities, strangeness

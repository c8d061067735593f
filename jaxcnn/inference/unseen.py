"""Which labelled images may count in a run's score: those that its training has not seen."""

import itertools
import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from jaxcnn.data import legacy
from jaxcnn.data.dataset import IMAGES
from jaxcnn.data.load import GLYPHS, load_test
from jaxcnn.data.manifest import Choices
from jaxcnn.data.record import TrainingRecord
from jaxcnn.data.sources import NAMES, Source, canonical
from jaxcnn.data.split import Split
from jaxcnn.errors import DataError
from jaxcnn.inference.run import Run

log = logging.getLogger(__name__)

_ON_PURPOSE = "To score them even so, pass --include_training (in Python, include_training=True)."


def was_trained_on(runs: Sequence[Run], split: Split) -> np.ndarray:
    """A mask of the images that any of the runs was trained on, and of their copies."""
    return _trained([run.record or recovered_record(run) for run in runs], split)


def unseen_of_split(runs: Sequence[Run], split: Split) -> np.ndarray:
    """A mask. A split of only training images, such as `data.train`, is meant to be scored."""
    trained = was_trained_on(runs, split)
    if trained.all():
        log.warning("These are all training images, so the score shows only what was memorised.")
        return trained
    _tell(trained)
    return ~trained


def unseen_of_source(
    runs: Sequence[Run], source: Source, choices: Choices
) -> tuple[list[Split], np.ndarray]:
    """The source's test images, or else all of them, as prepared for each run; and a mask."""
    choices = _with_defaults(choices, runs[0], source)
    load = cache(lambda preprocess: load_test(source, preprocess, runs[0].classes, choices))
    splits = [load(run.preprocess)[0] for run in runs]
    split, is_everything = load(runs[0].preprocess)
    if choices.ignores_splits:
        return splits, np.ones(len(split), bool)
    if source == GLYPHS:
        return splits, unseen_of_split(runs, split)
    records = [run.record or recovered_record(run, source, is_everything) for run in runs]
    seen = _trained(records, split)
    # Validation images have helped to choose the run. They count only if they are all there is.
    validated = np.any([seen, *(own.was_validated_on(split) for own in records if own)], axis=0)
    seen = seen if validated.all() else validated
    if seen.all():
        raise DataError(
            f"{source}: Nothing is left to score: training has seen all {len(split):,} images, "
            f"or copies of them. {_ON_PURPOSE}"
        )
    _tell(seen)
    return splits, ~seen


def examples_of(run: Run, source: Source, count: int) -> Split:
    """A few of the source's images to look at; ones that the run was not trained on, if it can."""
    choices = _with_defaults(Choices(), run, source)
    split, _ = load_test(source, run.preprocess, run.classes, choices)
    return split[_trained([run.record], split).argsort(kind="stable")[:count]]


def recovered_record(run: Run, source: Source = "", must: bool = False) -> TrainingRecord | None:
    """For a run of format version 1 or 2, from `source` or from the data that its flags name.

    If the record cannot be had, that is said. If it `must` be had, and `source` is the run's own
    data, that is an error.
    """
    own = run.flag("data")
    if own in NAMES or not run.flags:  # Those have a test split, and are no one's own pictures.
        return None
    is_checked = any(line.startswith(IMAGES) for line in run.flags)
    was_redrawn = run.flag("handwriting") == "True" or run.flag("init_from")
    validation = float(run.flag("validation") or 0)
    # Without fingerprints, only the path that the run names can be trusted.
    paths = dict.fromkeys(filter(None, [own, is_checked and source and canonical(source)]))
    pens = dict.fromkeys([run.preprocess.pen if was_redrawn else None, None])
    for path, pen in itertools.product(filter(os.path.lexists, map(str, paths)), pens):
        preprocess = replace(run.preprocess, pen=pen)
        if data := legacy.reproduce(path, preprocess, run.flags, validation, run.classes):
            if not is_checked:
                log.warning(f"This run cannot tell whether {own} has changed since training.")
            return data.record
    problem = (
        "This run was saved before runs recorded their training images, and its data has changed "
        "or cannot be found, so its held-out images cannot be reproduced."
    )
    if must and canonical(source) == own:
        raise DataError(f"{source}: {problem} Train again, or give new images. {_ON_PURPOSE}")
    log.warning(f"{problem} Any that it was trained on cannot be left out of the score.")
    return None


def _with_defaults(choices: Choices, run: Run, source: Source) -> Choices:
    """What was needed to read the training data is likely to be needed again."""
    if choices.labels is None and run.flag("data") == canonical(source):
        choices = replace(choices, labels=run.flag("labels"))
    inherited = tuple(x for x in ("label_column", "group_column") if not getattr(choices, x))
    columns: dict = {name: run.flag(name) for name in inherited}
    return replace(choices, **columns, inherited=inherited)


def _trained(records: Sequence[TrainingRecord | None], split: Split) -> np.ndarray:
    masks = [record.was_trained_on(split) for record in dict.fromkeys(records) if record]
    return np.any([np.zeros(len(split), bool), *masks], axis=0)


def _tell(seen: np.ndarray) -> None:
    if seen.any():
        log.warning(
            f"Left out {seen.sum():,} of the {len(seen):,} images: training has seen them, or "
            "copies of them."
        )

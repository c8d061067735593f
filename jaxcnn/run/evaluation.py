"""How well a run, or several as an ensemble, does on labelled images that it has not seen."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from math import sqrt
from statistics import fmean

import numpy as np

from jaxcnn.data.load import GLYPHS, choices_of, load_test
from jaxcnn.data.manifest import Choices
from jaxcnn.data.record import TrainingRecord
from jaxcnn.data.sources import Source, canonical
from jaxcnn.data.split import Split
from jaxcnn.errors import DataError
from jaxcnn.run import metrics
from jaxcnn.run.legacy import ON_PURPOSE, record_of
from jaxcnn.run.prediction import Runs, averaged, members
from jaxcnn.run.run import Run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Mistake:
    input: str  # the image's path, or its row
    label: str
    predicted: str
    confidence: float
    position: int  # in the scored split


@dataclass(frozen=True)
class Evaluation:
    accuracy: float  # from 0 to 1
    count: int
    split: Split = field(repr=False, compare=False)  # the images that were scored
    probabilities: np.ndarray = field(repr=False, compare=False)
    excluded: int = field(default=0, compare=False)  # images left out, since training had seen them
    on_training_images: bool = field(default=False, repr=False, compare=False)  # and on no others

    @property
    def classes(self) -> tuple[str, ...]:
        return self.split.classes

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for the accuracy."""
        right, z = self.accuracy * self.count, 1.96
        middle, reach = right + z * z / 2, z * sqrt(right * (1 - self.accuracy) + z * z / 4)
        total = self.count + z * z
        return max((middle - reach) / total, 0), min((middle + reach) / total, 1)

    @cached_property
    def confusion(self) -> np.ndarray:
        """A count for each true class (row) and predicted class (column)."""
        counts = np.zeros((len(self.classes),) * 2, int)
        np.add.at(counts, (self.split.labels, self.probabilities.argmax(1)), 1)
        return counts

    @property
    def precision(self) -> list[float | None]:
        """For each class, how often that answer is right; None if it is never given."""
        return _diagonal_fractions(self.confusion.T)

    @property
    def recall(self) -> list[float | None]:
        """For each class, the fraction of its images that is recognised; None if there are none."""
        return _diagonal_fractions(self.confusion)

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have images."""
        return fmean(own for own in self.recall if own is not None)

    @property
    def macro_f1(self) -> float:
        """The mean F1 score of the classes that have images or are given as answers."""
        totals = self.confusion.sum(0) + self.confusion.sum(1)
        return float(np.mean(2 * self.confusion.diagonal()[totals > 0] / totals[totals > 0]))

    @property
    def auc(self) -> float | None:
        """The mean area under each class's ROC curve; None if the images are all of one class."""
        return metrics.mean_auc(self.probabilities, self.split.labels)

    @property
    def calibration_error(self) -> float:
        """The mean gap between confidence and accuracy, in 15 equal ranges of confidence."""
        return metrics.calibration_error(self.probabilities.max(1), self._is_right)

    @property
    def thresholds(self) -> list[metrics.Threshold]:
        """For some least confidences, the fraction of images that reach it, and their accuracy."""
        return metrics.thresholds(self.probabilities.max(1), self._is_right)

    @cached_property
    def mistakes(self) -> list[Mistake]:
        """The most confident first."""
        names, labels, answers = self.split.names, self.split.labels, self.probabilities.argmax(1)
        confidence, wrong = self.probabilities.max(1).tolist(), np.flatnonzero(~self._is_right)
        return [
            Mistake(names[n], self.classes[labels[n]], self.classes[answers[n]], confidence[n], n)
            for n in sorted(wrong.tolist(), key=lambda n: -confidence[n])
        ]

    @property
    def _is_right(self) -> np.ndarray:
        return np.asarray(self.probabilities.argmax(1) == self.split.labels)

    def commonest_confusions(self, most: int) -> list[tuple[int, str, str]]:
        """Up to `most` of them, as (images, true class, predicted class)."""
        counts, names = self.confusion, self.classes
        cells = [(counts[a, b], names[a], names[b]) for a, b in zip(*counts.nonzero()) if a != b]
        return sorted(cells, key=lambda cell: -cell[0])[:most]


def evaluate(
    run: Runs,
    split: Split | Source | None = None,
    *,
    include_training: bool = False,
    labels: Source | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
) -> Evaluation:
    """Score a run on labelled images that it was not trained on. Classes are matched by name.

    Args:
        run: A run, or several as an ensemble.
        split: Labelled images; or a source as for `load_data`, whose test images are taken. By
            default it is the source that the run was trained on.
        include_training: Whether to score every image given, even those that were trained on.
        labels: As for `load_data`.
        label_column: As for `load_data`. By default the run's, if the source has such a column.
        group_column: As for `load_data`, with the same default.
    """
    runs = members(run)
    source = source_of(runs[0], "pass --data") if split is None else split
    if isinstance(source, Split) and len(source):
        splits = [source.relabelled(runs[0].classes)] * len(runs)
    elif isinstance(source, str | os.PathLike):
        choices = choices_of(labels, label_column, group_column)
        choices = replace(_inherited(choices, runs[0], source), ignores_splits=include_training)
        load = cache(lambda preprocess: load_test(source, preprocess, runs[0].classes, choices))
        splits, is_whole_source = [load(x.preprocess)[0] for x in runs], load(runs[0].preprocess)[1]
    else:
        raise DataError(f"evaluate takes some labelled images, such as data.test, not {split!r}.")
    if include_training:
        seen = np.zeros(len(splits[0]), bool)
    elif isinstance(source, Split) or source == GLYPHS:
        records = [record_of(own) for own in runs]
        seen = _trained_on(records, splits[0])
        # Calibration takes its images from `data.train`, which still counts as the training split.
        if seen.any() and (seen | _validated_on(records, splits[0])).all():
            seen[:] = True
    else:
        seen = _seen([record_of(own, source, is_whole_source) for own in runs], splits[0], source)
    if all_seen := bool(seen.all()):  # A split such as `data.train` is meant to be scored.
        log.warning("These are all training images, so a score shows only what was memorised.")
    elif seen.any():
        log.warning(
            f"Left out {seen.sum():,} of the {len(seen):,} images: training has seen them, or "
            "copies of them."
        )
        splits = [own[~seen] for own in splits]
    scored, probabilities = splits[0], averaged(runs, splits, cached=True)
    count = len(scored)
    accuracy = float(np.mean(probabilities.argmax(1) == scored.labels))
    return Evaluation(accuracy, count, scored, probabilities, len(seen) - count, all_seen)


def examples_of(run: Run, count: int) -> Split:
    """A few images of the run's data to look at; if possible, ones that it was not trained on."""
    source = source_of(run, "name a picture")
    split, _ = load_test(source, run.preprocess, run.classes, _inherited(Choices(), run, source))
    return split[_trained_on([run.record], split).argsort(kind="stable")[:count]]


def source_of(run: Run, remedy: str) -> str:
    if (source := run.settings.get("data")) is None:
        raise DataError(f"The run does not say what it was trained on; {remedy}.")
    return str(source)


def _inherited(choices: Choices, run: Run, source: Source) -> Choices:
    """What was needed to read the training data is likely to be needed again."""
    if choices.labels is None and run.settings.get("data") == canonical(source):
        choices = replace(choices, labels=run.settings.get("labels"))
    inherited = tuple(x for x in ("label_column", "group_column") if not getattr(choices, x))
    columns: dict = {name: run.settings.get(name) for name in inherited}
    return replace(choices, **columns, inherited=inherited)


def _trained_on(records: Sequence[TrainingRecord | None], split: Split) -> np.ndarray:
    masks = [record.was_trained_on(split) for record in dict.fromkeys(records) if record]
    return np.any([np.zeros(len(split), bool), *masks], axis=0)


def _validated_on(records: Sequence[TrainingRecord | None], split: Split) -> np.ndarray:
    masks = [record.was_validated_on(split) for record in records if record]
    return np.any([np.zeros(len(split), bool), *masks], axis=0)


def _seen(records: Sequence[TrainingRecord | None], split: Split, source: Source) -> np.ndarray:
    """Validation images helped to choose the run, so they count only if they are all there is."""
    trained = _trained_on(records, split)
    if trained.all():
        raise DataError(
            f"{source}: Nothing is left to score: training has seen all {len(split):,} images, "
            f"or copies of them. {ON_PURPOSE}"
        )
    seen = trained | _validated_on(records, split)
    return trained if seen.all() else seen


def _diagonal_fractions(counts: np.ndarray) -> list[float | None]:
    pairs = zip(counts.diagonal().tolist(), counts.sum(1).tolist())
    return [right / total if total else None for right, total in pairs]

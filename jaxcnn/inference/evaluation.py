"""How well a run, or several as an ensemble, does on labelled images."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import sqrt

import numpy as np

from jaxcnn.data.load import choices_of
from jaxcnn.data.sources import Source
from jaxcnn.data.split import Split
from jaxcnn.errors import DataError
from jaxcnn.inference.prediction import averaged, members, prepared
from jaxcnn.inference.run import Run
from jaxcnn.inference.unseen import unseen_of_source, unseen_of_split


@dataclass(frozen=True)
class Evaluation:
    accuracy: float  # from 0 to 1
    count: int
    interval: tuple[float, float]  # Wilson's, for 95%
    classes: tuple[str, ...] = field(repr=False)
    confusion: np.ndarray = field(repr=False, compare=False)  # [true class, answer]
    excluded: int = field(default=0, compare=False)  # images left out, since training had seen them

    @staticmethod
    def of(
        answers: np.ndarray, labels: np.ndarray, classes: tuple[str, ...], excluded: int = 0
    ) -> "Evaluation":
        confusion = np.zeros((len(classes),) * 2, int)
        np.add.at(confusion, (labels, answers), 1)
        right, count, z = int(confusion.trace()), len(labels), 1.96
        middle, reach = right + z * z / 2, z * sqrt(right * (1 - right / count) + z * z / 4)
        low, high = (min(max((middle + way * reach) / (count + z * z), 0), 1) for way in (-1, 1))
        return Evaluation(right / count, count, (low, high), classes, confusion, excluded)

    @property
    def precision(self) -> list[float | None]:
        """For each class, how often that answer is right; None if it is never given."""
        return _shares(self.confusion.diagonal(), self.confusion.sum(0))

    @property
    def recall(self) -> list[float | None]:
        """For each class, how many of its images are recognised; None if there are none."""
        return _shares(self.confusion.diagonal(), self.confusion.sum(1))

    def mistakes(self, most: int) -> list[tuple[int, int, int]]:
        """The commonest, as (images, true class, answer)."""
        cells = [(self.confusion[a, b], a, b) for a, b in zip(*self.confusion.nonzero()) if a != b]
        return sorted(cells, key=lambda cell: -cell[0])[:most]


def evaluate(
    run: Run | Sequence[Run],
    split: Split | Source,
    *,
    include_training: bool = False,
    labels: Source | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
) -> Evaluation:
    """How a run does on labelled images that it was not trained on. Classes match by name.

    Args:
        run: A run, or several as an ensemble.
        split: Labelled images; or a source as for `load_data`, whose test images are taken.
        include_training: Whether to score every image given, even those that were trained on.
        labels: As for `load_data`.
        label_column: As for `load_data`. By default the run's, if the source has such a column.
        group_column: Likewise.
    """
    runs = members(run)
    if isinstance(split, str | os.PathLike):
        choices = choices_of(labels, label_column, group_column)
        choices = replace(choices, ignores_splits=include_training)
        splits, unseen = unseen_of_source(runs, split, choices)
    elif isinstance(split, Split) and len(split):
        splits = [split.relabelled(runs[0].classes)] * len(runs)
        unseen = np.ones(len(split), bool) if include_training else unseen_of_split(runs, split)
    else:
        raise DataError(f"evaluate takes some labelled images, such as data.test, not {split!r}.")
    images = (prepared(own, x if unseen.all() else x[unseen]) for own, x in zip(runs, splits))
    answers = averaged(runs, images).argmax(axis=1)
    return Evaluation.of(answers, splits[0].labels[unseen], runs[0].classes, int((~unseen).sum()))


def _shares(parts: np.ndarray, wholes: np.ndarray) -> list[float | None]:
    return [part / whole if whole else None for part, whole in zip(parts.tolist(), wholes.tolist())]

"""How well a run, or several as an ensemble, does on labelled images."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import sqrt
from pathlib import Path

import numpy as np

from jaxcnn.data.dataset import Split
from jaxcnn.data.load import Source, load_test
from jaxcnn.errors import DataError
from jaxcnn.inference.prediction import leader, predict
from jaxcnn.inference.run import Run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    accuracy: float  # from 0 to 1
    count: int
    interval: tuple[float, float]  # Wilson's, for 95%
    classes: tuple[str, ...] = field(repr=False)
    confusion: np.ndarray = field(repr=False, compare=False)  # [true class, answer]

    @staticmethod
    def of(answers: np.ndarray, split: Split) -> "Evaluation":
        confusion = np.zeros((len(split.classes),) * 2, int)
        np.add.at(confusion, (split.labels, answers), 1)
        right, count, z = int(confusion.trace()), len(split), 1.96
        middle, reach = right + z * z / 2, z * sqrt(right * (1 - right / count) + z * z / 4)
        low, high = (min(max((middle + way * reach) / (count + z * z), 0), 1) for way in (-1, 1))
        return Evaluation(right / count, count, (low, high), split.classes, confusion)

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


def evaluate(run: Run | Sequence[Run], split: Split | Source) -> Evaluation:
    """How the run does on labelled images, or on a source's test images. Classes match by name."""
    first = leader(run)
    if isinstance(split, str | os.PathLike):
        split = test_images(first, split)
    if not isinstance(split, Split) or not len(split):
        raise DataError(f"evaluate takes some labelled images, such as data.test, not {split!r}.")
    split = split.relabelled(first.classes)
    return Evaluation.of(predict(run, split.images).argmax(axis=1), split)


def test_images(run: Run, source: Source) -> Split:
    """Of data with no test split, all images, or those that the run's training set aside."""
    split, is_everything = load_test(source, run)
    if not is_everything:
        return split
    # What was set aside follows from the pixels, so they must be those that training saw.
    was_redrawn = run.pen is None or run.flag("handwriting") or run.flag("init_from")
    as_trained = split if was_redrawn else load_test(source, run, redraw=False)[0]
    _, held_out = as_trained.divided()
    fingerprints = "".join(run.flags)
    if f"train {as_trained.fingerprint()}" in fingerprints:
        log.warning("These are the run's training images, so the score flatters it.")
    is_same = held_out.fingerprint() in fingerprints
    if not is_same and run.flag("data") != str(Path(source).expanduser().resolve()):
        return split
    log.warning("The run was trained on this data, so only the part that was set aside is used.")
    if not (is_same or run.flag("validation")):
        log.warning("If files were added or removed since, some of that may have been trained on.")
    return held_out


def _shares(parts: np.ndarray, wholes: np.ndarray) -> list[float | None]:
    return [part / whole if whole else None for part, whole in zip(parts.tolist(), wholes.tolist())]

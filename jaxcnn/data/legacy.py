"""Which images a run of format version 1 or 2 trained on. It kept no record of them.

Those versions held images out by a checksum of their resized pixels. So the data is read in their
way, and the result is checked against the fingerprints among the run's settings.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from jaxcnn.data import holdout
from jaxcnn.data.dataset import Dataset
from jaxcnn.data.files import reading
from jaxcnn.data.manifest import Choices
from jaxcnn.data.preparing import read_splits
from jaxcnn.data.preprocess import JPEG_DRAFT, Preprocess
from jaxcnn.data.sources import Source, canonical, find_examples, locate
from jaxcnn.data.split import Split
from jaxcnn.errors import DataError


class LegacyDataset(Dataset):
    """It also holds out validation images as those versions did."""

    def _keys(self) -> np.ndarray:
        return self.train.checksums()


def reproduce(
    source: Source, preprocess: Preprocess, settings: dict[str, Any], classes: tuple[str, ...] = ()
) -> Dataset | None:
    """The data as the run had it, or None if this source does not give that.

    Args:
        source: The data that the run may have been trained on.
        preprocess: The shape and pen of its training images.
        settings: The run's. If they have no fingerprints, as after `fit`, the source is trusted.
        classes: The run's, if they are known.
    """
    fingerprints, validation = settings.get("fingerprints"), settings.get("validation")
    preprocess = replace(preprocess, dtype="uint8", value_range=None, resampling=JPEG_DRAFT)
    with suppress(DataError), _quiet():
        for data in _readings(source, preprocess, classes):
            data = data.for_validation(validation) if validation else data
            if not fingerprints or f"train {data.train.fingerprint()}" in fingerprints:
                return replace(data, source=canonical(source), decoded_with=preprocess)
    return None


def _readings(
    source: Source, preprocess: Preprocess, classes: tuple[str, ...]
) -> Iterator[Dataset]:
    """Those versions missed some kinds of split, so the source is also read without its own."""
    path = locate(source)
    for ignores_splits in False, True:
        with reading(path):
            examples = find_examples(source, path, Choices(ignores_splits=ignores_splits))
            splits = read_splits(examples, path, preprocess)[0]
        train, *others = (_in_8_bits(split, classes) for split in splits.values())
        if others:
            yield LegacyDataset(train, others[-1], val=others[0] if others[1:] else None)
            continue
        fraction = min(holdout.TEST_FRACTION, holdout.MOST_TEST_IMAGES / len(train))
        held = holdout.fraction_of_each_class(train.checksums(), train.labels, fraction)
        yield LegacyDataset(train[~held], train[held])
        yield LegacyDataset(train, train[:0])  # It is the training folder of the run's data.
        return


def _in_8_bits(split: Split, classes: tuple[str, ...]) -> Split:
    return split.rescaled(split.value_range, np.uint8).relabelled(classes or split.classes)


@contextmanager
def _quiet() -> Iterator[None]:
    """What there is to say of the source is said when it is read in today's way."""
    logger = logging.getLogger("jaxcnn.data")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)

"""Labelled images, divided into a part to train on and parts to judge by."""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from jaxcnn.data import holdout
from jaxcnn.data.duplicates.groups import Groups, find_groups, near_copies
from jaxcnn.data.handwriting.pen import Pen
from jaxcnn.data.images import converted, extremes, is_on_byte_scale, range_around
from jaxcnn.data.labels import listing, number_classes
from jaxcnn.data.preprocess import Preprocess
from jaxcnn.data.record import TrainingRecord
from jaxcnn.data.split import Split
from jaxcnn.errors import DataError, require_type
from jaxcnn.tables import format_csv

log = logging.getLogger(__name__)

VALIDATION_FRACTION = 0.1
_LEAST_TO_CALIBRATE = 100  # training images
_TITLES = {"val": "validation", "test": "test"}


@dataclass(frozen=True, eq=False)
class Dataset:
    """Images to train on and images to test on.

    Attributes:
        train: The images to learn from.
        test: The images to score on.
        source: The name or path that they came from.
        validation: The fraction of the source's training images that became `test`, if any did.
        val: Images to choose an epoch or a setting by, which are in neither of the others.
        options: The keywords that `load_data` was given.
        decoded_with: How picture files were prepared.
        unused: The source's other examples, each with its word in split.csv: test or excluded.
    """

    train: Split
    test: Split
    source: str = ""
    validation: float = 0.0
    val: Split | None = None
    options: dict[str, Any] = field(default_factory=dict, repr=False)
    decoded_with: Preprocess | None = field(default=None, repr=False)
    unused: tuple[tuple[str, Split], ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        if len(self.classes) < 2 or not len(self.train):
            raise DataError(
                f"Training needs images of two classes or more, but there are {len(self.train):,} "
                f"of {listing(self.classes) or 'none'}."
            )
        for name in _TITLES:
            if (split := getattr(self, name)) is None:
                continue
            if split.images.shape[1:] != self.shape:
                raise DataError(
                    f"The training images have shape {self.shape} but the {name} images "
                    f"{split.images.shape[1:]}; make them the same."
                )
            split = split.rescaled(self.train.value_range, self.train.images.dtype)
            object.__setattr__(self, name, split.relabelled(self.classes))

    @property
    def classes(self) -> tuple[str, ...]:
        return self.train.classes

    @property
    def shape(self) -> tuple[int, ...]:
        """(height, width, channels) of one image."""
        return self.train.images.shape[1:]

    @staticmethod
    def from_arrays(
        x_train: ArrayLike,
        y_train: ArrayLike,
        x_test: ArrayLike | None = None,
        y_test: ArrayLike | None = None,
    ) -> Dataset:
        """Data from arrays in memory.

        Args:
            x_train: N×H×W or NHWC images, of any numeric type and range.
            y_train: Their labels: integers, strings or one-hot rows.
            x_test: Images to test on. By default about a fifth of the others is set aside.
            y_test: Their labels.

        >>> images = np.zeros((3, 8, 8), np.uint8)
        >>> data = Dataset.from_arrays(images, [10, 2, 2], images, [2, 10, 10])
        >>> data.classes, data.test.labels.tolist()
        (('2', '10'), [0, 1, 1])
        """
        train = Split(np.asarray(x_train), *number_classes(y_train))
        if x_test is None or y_test is None:
            if x_test is not None:
                raise DataError("x_test needs its labels, y_test.")
            return Dataset.from_split(train)
        images = converted(x_test, train.value_range, train.images.dtype)
        return Dataset(train, Split(images, *number_classes(y_test), train.value_range))

    @staticmethod
    def from_split(everything: Split, keep_range: bool = False) -> Dataset:
        """Hold out part of `everything`. The rest decide the value range, unless `keep_range`."""
        groups = find_groups(everything)
        held = holdout.for_testing(groups.keys, everything.labels)
        everything = everything.with_keys(groups.keys)
        data = Dataset(everything[~held], everything[held])
        _tell_of_holdout(data, groups, everything.groups is not None)
        if keep_range or is_on_byte_scale(everything.value_range):
            return data
        if is_on_byte_scale(value_range := range_around(*extremes(data.train.images))):
            return data
        return replace(data, train=replace(data.train, value_range=value_range))

    def for_validation(self, share: float) -> Self:
        """Set aside the fraction `share` of the training images, always the same, as `test`."""
        train, held_out = self._holding_out(share)
        unused = [("excluded" if self.validation else "test", self.test)]
        unused += [("excluded", self.val)] if self.val and not self.validation else []
        return replace(
            self, train=train, test=held_out, validation=share, val=held_out,
            unused=(*self.unused, *unused),
        )  # fmt: skip

    def with_val(self) -> Self:
        """With a `val` split: the source's own, or else a tenth of the training images."""
        return self if self.val is not None else self._with_own_val

    def for_calibration(self) -> Self:
        """As `with_val`, but with fewer images, and with none if the data cannot spare them."""
        if self.val is not None or (count := len(self.train)) < _LEAST_TO_CALIBRATE:
            return self
        labels, wanted = self.train.labels, np.clip(count / 30, min(count / 10, 400), 2000)
        held = holdout.fraction_of_each_class(
            holdout.protected(self.train_groups, labels), labels, wanted / count
        )
        if not 0 < held.sum() < 2 * wanted:  # Large groups, or many small classes, would take more.
            return self
        return replace(self, train=self.train[~held], val=self.train[held])

    def without_repeats(self) -> Self:
        """Without the validation and test images that are exact copies of training images."""
        data = self
        for name, title in _TITLES.items():
            if not (split := getattr(self, name)):
                continue
            is_copy = np.isin(split.hashes["exact"], self.train.hashes["exact"])
            if count := is_copy.sum():
                log.warning(
                    f"{count:,} of the {len(split):,} {title} images are exact copies of training "
                    "images, and are left out."
                )
                data = data.without(name, is_copy)
            if (split := getattr(data, name)) and (count := near_copies(split, self.train).sum()):
                log.warning(
                    f"{count:,} of the {len(split):,} {title} images are near copies of training "
                    "images. They stay where the source put them, and may raise the score."
                )
        return data

    def without_seen(self, earlier: TrainingRecord) -> Self:
        """Without the validation and test images that an earlier run was trained on."""
        data = self
        for name in "val", "test":
            split = getattr(data, name)
            seen = earlier.was_trained_on(split) if split else np.array(False)
            # Early stopping needs some images, so those stay if no others would.
            if seen.any() and not (seen.all() and split is data.val):
                data = data.without(name, seen)
            elif seen.any() and name == "val":
                log.warning("The initial weights were trained on all the validation images.")
        return data

    def without(self, name: str, mask: np.ndarray) -> Self:
        """Exclude the images in `mask` from the split `name`, "val" or "test"."""
        split = getattr(self, name)
        rest = split[~mask]
        changes = {own: rest for own in _TITLES if getattr(self, own) is split}
        if not rest and "val" in changes:
            changes["val"] = None
        return replace(self, **changes, unused=(*self.unused, ("excluded", split[mask])))

    @cached_property
    def train_groups(self) -> np.ndarray:
        """A random number for each training image, which its copies and its group share."""
        return find_groups(self.train).keys if self.train.keys is None else self.train.keys

    @cached_property
    def fingerprints(self) -> str:
        splits = {"train": self.train, "val": self.val, "test": self.test}
        return ", ".join(f"{name} {split.fingerprint()}" for name, split in splits.items() if split)

    @cached_property
    def preprocess(self) -> Preprocess:
        """How a run that is trained on these images must prepare further ones."""
        images, chosen = self.train.images, self.decoded_with or Preprocess(self.shape)
        own = replace(chosen, value_range=self.train.value_range, dtype=images.dtype.name)
        may_be_writing = self.options.get("handwriting") is not False
        if own.pen or not may_be_writing or not is_on_byte_scale(own.value_range):
            return own
        return replace(own, pen=Pen.of(images))

    @cached_property
    def record(self) -> TrainingRecord:
        """What a run that is trained on these images remembers of them."""
        parts = [("train", self.train), *([("val", self.val)] if self.val else [])]
        parts += [*([] if self.validation else [("test", self.test)]), *self.unused]
        rows = [("input", "label", "split")]
        for word, own in parts:
            rows += zip(own.names, np.array(own.classes, object)[own.labels], repeat(word))
        val, test = ([own for word, own in parts if word == name] for name in _TITLES)
        return TrainingRecord.of(self.train, val, test, format_csv(rows))

    @property
    def settings(self) -> dict[str, Any]:
        """The options with which the command loads these images again, and their fingerprints."""
        own = {"data": self.source or None, "validation": self.validation or None}
        return own | self.options | {"fingerprints": self.fingerprints}

    @cached_property
    def _with_own_val(self) -> Self:
        train, held_out = self._holding_out(VALIDATION_FRACTION)
        return replace(self, train=train, val=held_out)

    def _holding_out(self, fraction: float) -> tuple[Split, Split]:
        if not 0 < fraction < 1:
            raise DataError(
                f"Cannot validate on {fraction:g}: give a fraction, such as 0.2 for a fifth."
            )
        held = holdout.fraction_of_each_class(self._keys(), self.train.labels, fraction)
        if not held.any():
            raise DataError("Cannot validate: no class has two different training images.")
        return self.train[~held], self.train[held]

    def _keys(self) -> np.ndarray:
        """Found anew, not taken from `train.keys`, so that unfinished runs keep their `val`."""
        return holdout.protected(find_groups(self.train).keys, self.train.labels)


def require_dataset(data: object) -> None:
    require_type(data, Dataset, "jc.load_data(path) or jc.Dataset.from_arrays(images, labels)")


def _tell_of_holdout(data: Dataset, groups: Groups, has_group_column: bool) -> None:
    total = len(groups.keys)
    if count := groups.alike.sum():
        log.warning(
            f"{count:,} of the {total:,} pictures look alike whatever their class, so only their "
            "closest copies can be kept on one side. If several show one object or scene, list "
            "them in a table and pass --group_column."
        )
    tested = set(data.test.labels.tolist())
    rare = [name for label, name in enumerate(data.classes) if label not in tested]
    sizes = np.bincount(data.train.labels, minlength=len(data.classes))
    cause = "the images of each look alike, as exact or near copies do"
    if np.delete(sizes, list(tested)).max(initial=0) < 2:
        cause = "each has only one image"
    elif has_group_column:
        cause = "the images of each are in one group, or look alike"
    if not tested:
        log.warning(f"No class can be tested: {cause}. Add different images to get a score.")
        return
    if rare:
        log.warning(f"These classes cannot be tested, since {cause}: {listing(rare)}.")
    copies = f" The {groups.copies:,} that have copies stay with them." if groups.copies else ""
    log.info(f"There is no test split, so {len(data.test):,} images are set aside as one.{copies}")

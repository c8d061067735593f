"""Labelled images, and their division into a part to train on and parts to judge by."""

import logging
import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxcnn.data.handwriting.pen import Pen
from jaxcnn.data.images import as_images
from jaxcnn.data.labels import listing, number_classes, positions_in
from jaxcnn.data.storage import chunks, joined
from jaxcnn.errors import DataError, require_type

log = logging.getLogger(__name__)

TEST_SHARE, MOST_TEST_IMAGES = 0.2, 10_000  # where the data has no test split
VALIDATION_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Split:
    """uint8 NHWC `images`, and for each the position of its class in `classes`."""

    images: np.ndarray
    labels: np.ndarray
    classes: tuple[str, ...]
    white: int | None = None  # 1 or 255, if the images were given as floats

    def __post_init__(self) -> None:
        (images, white), labels = as_images(self.images, self.white), np.asarray(self.labels)
        if labels.shape != (len(images),) or labels.dtype.kind not in "iu":
            raise DataError(
                f"{len(images)} images need {len(images)} whole-number labels, "
                f"not {labels.dtype} labels of shape {labels.shape}."
            )
        wrong = np.flatnonzero((labels < 0) | (labels >= len(self.classes)))
        if len(wrong):
            raise DataError(
                f"Image {wrong[0]} has the label {labels[wrong[0]]}, but with "
                f"{len(self.classes)} classes, labels run from 0 to {len(self.classes) - 1}."
            )
        labels, classes = labels.astype(np.int32, copy=False), tuple(map(str, self.classes))
        vars(self).update(images=images, labels=labels, classes=classes, white=white)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, which: Any) -> "Split":
        """The images that a slice, a mask or an array of positions selects."""
        if isinstance(which, slice):
            return replace(self, images=self.images[which], labels=self.labels[which])
        rows = np.atleast_1d(np.arange(len(self))[which])
        images = joined(chunks(self.images, rows), self.images.shape[1:])
        return replace(self, images=images, labels=self.labels[rows])

    def __repr__(self) -> str:
        return f"<Split of {len(self)} images of shape {self.images.shape[1:]}>"

    def relabelled(self, classes: tuple[str, ...]) -> "Split":
        """The same images, labelled by position in other `classes`, which are matched by name."""
        position = positions_in(classes, [self.classes[label] for label in np.unique(self.labels)])
        table = np.array([position.get(name, -1) for name in self.classes], int)
        return replace(self, labels=table[self.labels], classes=classes)

    def divided(self, share: float | None = None) -> tuple["Split", "Split"]:
        """The rest, and a `share` of each class; by default that of a test split.

        Images are taken in the order of a hash of their pixels. So equal images stay together,
        and the choice depends on no file's name or place.
        """
        share = share or min(TEST_SHARE, MOST_TEST_IMAGES / max(len(self), 1))
        hashes = self._hashes()
        sizes = np.bincount(self.labels, minlength=1)
        wanted = np.diff(np.rint(share * sizes.cumsum()), prepend=0).clip(1)
        chosen = []
        for own, count in zip(np.split(hashes[self.labels.argsort()], sizes.cumsum()), wanted):
            values, first = np.unique(np.sort(own), return_index=True)
            chosen.append(values[:-1][first[:-1] < count])  # The last always stays to train on.
        held_out = np.isin(hashes, np.concatenate(chosen))
        return self[~held_out], self[held_out]

    def fingerprint(self) -> str:
        """Changes if any pixel, label or class name does."""
        names = repr((self.classes, self.images.shape)).encode()
        return f"{zlib.crc32(self._hashes().tobytes() + self.labels.tobytes() + names):08x}"

    def _hashes(self) -> np.ndarray:
        parts = map(np.ascontiguousarray, chunks(self.images))
        return np.fromiter((zlib.crc32(image) for part in parts for image in part), np.uint32)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Images to train on and images to test on. `source` is the name or path they came from."""

    train: Split
    test: Split
    source: str = ""
    validation: float = 0.0  # the share of the source's training images that became `test`
    val: Split | None = None  # images to choose by, which are in neither of the others
    options: dict[str, Any] = field(default_factory=dict, repr=False)  # those of `load_data`
    redrawn: Pen | None = None  # the form in which pictures were redrawn, if they were

    def __post_init__(self) -> None:
        if len(self.classes) < 2 or not len(self.train):
            raise DataError(
                f"Training needs images of two classes or more, but there are {len(self.train):,} "
                f"of {listing(self.classes) or 'none'}."
            )
        for name in "test", "val":
            if (split := getattr(self, name)) is None:
                continue
            if split.images.shape[1:] != self.shape:
                raise DataError(
                    f"The training images have shape {self.shape} but the {name} images "
                    f"{split.images.shape[1:]}; make them the same."
                )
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
    ) -> "Dataset":
        """Images as `as_images` takes them, with labels that are integers, strings or one-hot.

        >>> images = np.zeros((3, 8, 8), np.uint8)
        >>> data = Dataset.from_arrays(images, [10, 2, 2], images, [2, 10, 10])
        >>> data.classes, data.test.labels.tolist()
        (('2', '10'), [0, 1, 1])
        """
        if x_test is None:
            return Dataset.from_split(labelled(x_train, y_train))
        return Dataset(labelled(x_train, y_train), labelled(x_test, y_test))

    @staticmethod
    def from_split(everything: Split) -> "Dataset":
        """Set a part of the images aside for testing."""
        data = Dataset(*everything.divided())
        tested = set(data.test.labels.tolist())
        if rare := [name for label, name in enumerate(data.classes) if label not in tested]:
            log.warning(f"Too few different images to test these classes: {listing(rare)}.")
        log.info(f"There is no test split, so {len(data.test):,} images are set aside as one.")
        return data

    def for_validation(self, share: float) -> "Dataset":
        """Set aside a `share` of the training images, always the same ones, as the test split."""
        train, held_out = self._holding_out(share)
        return replace(self, train=train, test=held_out, validation=share, val=held_out)

    def with_val(self) -> "Dataset":
        """With a `val` split: the source's own, or else a tenth of the training images."""
        if self.val is not None:
            return self
        train, held_out = self._holding_out(VALIDATION_SHARE)
        return replace(self, train=train, val=held_out)

    @cached_property
    def fingerprints(self) -> str:
        splits = {"train": self.train, "val": self.val, "test": self.test}
        return ", ".join(f"{name} {split.fingerprint()}" for name, split in splits.items() if split)

    @cached_property
    def pen(self) -> Pen | None:
        """The form of the training images, if they are handwriting like MNIST's."""
        if self.options.get("handwriting") is False:
            return None
        return self.redrawn or Pen.of(self.train.images)

    def flags(self) -> dict[str, Any]:
        """The flags with which the command loads these images again."""
        return {"data": self.source or None, "validation": self.validation or None, **self.options}

    def _holding_out(self, share: float) -> tuple[Split, Split]:
        if not 0 < share < 1:
            raise DataError(f"Cannot validate on {share:g}: give a share, such as 0.2 for a fifth.")
        rest, held_out = self.train.divided(share)
        if not len(held_out):
            raise DataError("Cannot validate: no class has two different training images.")
        return rest, held_out


def require_dataset(data: object) -> None:
    require_type(data, Dataset, "jc.load_data(path) or jc.Dataset.from_arrays(images, labels)")


def labelled(images: ArrayLike, labels: Any) -> Split:
    """A split whose classes are the different `labels`, sorted."""
    return Split(np.asarray(images), *number_classes(labels))

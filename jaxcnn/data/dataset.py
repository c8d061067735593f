"""Labelled images in the one form that training and prediction use."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxcnn.errors import DataError


@dataclass(frozen=True, eq=False)
class Split:
    """uint8 NHWC `images`, and for each the position of its class in `classes`."""

    images: np.ndarray
    labels: np.ndarray
    classes: tuple[str, ...]

    def __post_init__(self) -> None:
        images, labels = as_images(self.images), np.asarray(self.labels)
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
        object.__setattr__(self, "images", images)
        object.__setattr__(self, "labels", labels.astype(np.int32, copy=False))
        object.__setattr__(self, "classes", tuple(map(str, self.classes)))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, which: Any) -> "Split":
        """The images that a slice, a mask or an array of positions selects."""
        return Split(self.images[which], self.labels[which], self.classes)

    def __repr__(self) -> str:
        return f"<Split of {len(self)} images of shape {self.images.shape[1:]}>"

    def relabelled(self, classes: tuple[str, ...]) -> "Split":
        """The same images, labelled by position in other `classes`, which are matched by name."""
        position = {name: index for index, name in enumerate(classes)}
        present = [self.classes[label] for label in np.unique(self.labels)]
        if unknown := [name for name in present if name not in position]:
            raise DataError(
                f"These images have classes that are not trained on: {listing(unknown)}. "
                f"The training classes are {listing(classes)}."
            )
        table = np.array([position.get(name, -1) for name in self.classes])
        return Split(self.images, table[self.labels], classes)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Images to train on and images to test on. `source` is the name or path they came from."""

    train: Split
    test: Split
    source: str = ""
    validation: float = 0.0  # the share of the source's training images that became `test`

    def __post_init__(self) -> None:
        if len(self.classes) < 2 or not len(self.train):
            raise DataError("Training needs images of two classes or more.")
        if self.test.images.shape[1:] != self.shape:
            raise DataError(
                f"The training images have shape {self.shape} but the test images "
                f"{self.test.images.shape[1:]}; make them the same."
            )
        object.__setattr__(self, "test", self.test.relabelled(self.classes))

    @property
    def classes(self) -> tuple[str, ...]:
        return self.train.classes

    @property
    def shape(self) -> tuple[int, ...]:
        """(height, width, channels) of one image."""
        return self.train.images.shape[1:]

    @staticmethod
    def from_arrays(
        x_train: ArrayLike, y_train: ArrayLike, x_test: ArrayLike, y_test: ArrayLike
    ) -> "Dataset":
        """Images as `as_images` takes them, with labels that are integers, strings or one-hot.

        >>> images = np.zeros((3, 8, 8), np.uint8)
        >>> data = Dataset.from_arrays(images, [10, 2, 2], images, [2, 10, 10])
        >>> data.classes, data.test.labels.tolist()
        (('2', '10'), [0, 1, 1])
        """
        return Dataset(labelled(x_train, y_train), labelled(x_test, y_test))

    def for_validation(self, share: float) -> "Dataset":
        """Set aside a `share` of the training images, always the same ones, as the test split."""
        count = round(share * len(self.train))
        if not 0 < count < len(self.train):
            raise DataError(f"Cannot validate on {share:g} of {len(self.train)} images.")
        held_out = np.random.default_rng(0).permutation(len(self.train)) < count
        return Dataset(self.train[~held_out], self.train[held_out], self.source, share)

    def flags(self) -> dict[str, Any]:
        """The flags with which the command loads these images again."""
        return {"data": self.source or None, "validation": self.validation or None}


def labelled(images: ArrayLike, labels: ArrayLike) -> Split:
    """A split whose classes are the different `labels`, sorted."""
    labels = np.asarray(labels)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.dtype.kind == "f":
        if not (np.isfinite(labels) & (labels == labels.round())).all():
            raise DataError("Labels must be whole numbers or names, but some are fractions or NaN.")
        labels = labels.astype(np.int64)
    classes, positions = np.unique(labels, return_inverse=True)
    return Split(np.asarray(images), positions, tuple(classes.astype(str)))


def as_images(images: ArrayLike) -> np.ndarray:
    """uint8 NHWC images from N×H×W or NHWC ones in 0..255, or from floats in 0..1."""
    images = np.asarray(images)
    if images.ndim == 3:
        images = images[..., None]
    if images.ndim != 4 or 0 in images.shape[1:] or images.dtype.kind not in "buif":
        raise DataError(
            "Images must be numbers of shape (count, height, width) or (count, height, width, "
            f"channels), not {images.dtype} of shape {images.shape}."
        )
    if images.shape[1] in (1, 3) and min(images.shape[2:]) > 4:
        raise DataError(
            f"Images of shape {images.shape} seem to have their channels first; "
            "move them last with images.transpose(0, 2, 3, 1)."
        )
    if images.dtype == np.uint8 or not images.size:
        return images.astype(np.uint8, copy=False)
    low, high = float(images.min()), float(images.max())
    if images.dtype.kind in "bf" and low >= 0 and high <= 1:
        return np.rint(images * np.float32(255)).astype(np.uint8)
    # Rounding would wipe out fractions that overshoot 1, as after resampling or standardising.
    if not (low >= 0 and high <= 255) or (high < 16 and np.any(images % 1)):
        raise DataError(
            f"Pixels must lie in 0..255, or in 0..1 as floats, but these span {low:g} to "
            f"{high:g}. Rescale or clip them; a first layer Standardize() can centre them."
        )
    return np.rint(images).astype(np.uint8)


def listing(names: Any, most: int = 12) -> str:
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")

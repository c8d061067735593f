"""Labelled images, with what is known of where each came from."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from jaxcnn.data.duplicates import hashes
from jaxcnn.data.images import Range, as_nhwc, measured, rescaled
from jaxcnn.data.labels import positions_in, refuse_multi_hot
from jaxcnn.data.storage import chunks, concatenated, selected
from jaxcnn.errors import DataError

_BY_ROW = ("names", "groups", "originals", "keys")


@dataclass(frozen=True, eq=False)
class Split:
    """Labelled images. Index it with a slice, a mask or an array of positions.

    Attributes:
        images: NHWC; uint8, or float32 if they have more than 256 levels.
        labels: For each image, the position of its class in `classes`.
        classes: The names of the classes.
        value_range: As in `Preprocess`. By default it is measured on the images.
        names: Each example's path, or its row.
        groups: Each example's value in the `group_column`, if there is one.
        originals: For picture files, what was noted of each before it was resized.
        keys: Once copies have been searched for, a number that they and each group share.
    """

    images: np.ndarray
    labels: np.ndarray
    classes: tuple[str, ...]
    value_range: Range | None = None
    names: Any = None
    groups: np.ndarray | None = None
    originals: np.ndarray | None = None
    keys: np.ndarray | None = None

    def __post_init__(self) -> None:
        images, labels, value_range = (
            as_nhwc(self.images),
            np.asarray(self.labels),
            self.value_range,
        )
        if value_range is None or images.dtype not in (np.uint8, np.float32):
            images, value_range = measured(images)
        refuse_multi_hot(labels)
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
        own = vars(self)
        own.update(images=images, labels=labels, classes=classes, value_range=value_range)
        # `dataclasses.replace` may have put in another number of images.
        own.update({name: None for name in _BY_ROW if np.shape(own[name]) != labels.shape})
        names = [*map(str, range(len(labels)))] if self.names is None else self.names
        own.update(names=np.asarray(names, object))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, which: Any) -> Split:
        rows = which if isinstance(which, slice) else np.atleast_1d(np.arange(len(self))[which])
        groups, keys = (x if x is None else x[rows] for x in (self.groups, self.keys))
        originals = None if self.originals is None else selected(self.originals, rows)
        part = replace(
            self, images=selected(self.images, rows), labels=self.labels[rows],
            names=self.names[rows], groups=groups, originals=originals, keys=keys,
        )  # fmt: skip
        if "hashes" in vars(self):
            vars(part)["hashes"] = self.hashes[rows]
        return part

    def __repr__(self) -> str:
        return f"<Split of {len(self)} images of shape {self.images.shape[1:]}>"

    @staticmethod
    def joined(splits: Sequence[Split]) -> Split:
        """All the examples of splits that have the same classes and form."""

        def column(name: str) -> Any:
            parts = [getattr(own, name) for own in splits if len(own)]
            if any(part is None for part in parts):
                return None
            return concatenated(parts) if name in ("images", "originals") else np.concatenate(parts)

        return replace(splits[0], **{x: column(x) for x in ("images", "labels", *_BY_ROW)})

    def relabelled(self, classes: tuple[str, ...]) -> Split:
        """The same images, labelled by position in other `classes`, which are matched by name."""
        if classes == self.classes:
            return self
        position = positions_in(classes, [self.classes[label] for label in np.unique(self.labels)])
        table = np.array([position.get(name, -1) for name in self.classes], int)
        return self._same_pictures(labels=table[self.labels], classes=classes)

    def with_keys(self, keys: np.ndarray) -> Split:
        """The same examples, which remember their `keys`."""
        return self._same_pictures(keys=keys)

    def rescaled(self, value_range: Range | None, dtype: DTypeLike) -> Split:
        """The same images, kept as training images of that `value_range` and `dtype` are."""
        if (value_range, dtype) == (self.value_range, self.images.dtype):
            return self
        images = rescaled(self.images, self.value_range, value_range, dtype)
        return self._same_pictures(images=images, value_range=value_range)

    @cached_property
    def hashes(self) -> np.ndarray:
        """An exact and a perceptual hash of each picture, as it was before it was resized."""
        found = [*map(hashes.hashes_of, self.spectra(hashes.SIDE)), np.empty(0, hashes.HASHES)]
        result = np.concatenate(found)
        if self.originals is None:
            result["exact"] = [hashes.exact_hash(x) for part in chunks(self.images) for x in part]
        else:
            result["exact"] = self.originals["exact"]
        return result

    def spectra(self, side: int) -> Iterator[np.ndarray]:
        """The lowest `side`×`side` frequencies, for a few hundred pictures at a time."""
        if self.originals is None:
            return (hashes.spectra(part, side) for part in chunks(self.images, size=200_000))
        return (part["spectrum"][:, :side, :side] for part in chunks(self.originals, size=400_000))

    def fingerprint(self) -> str:
        """Changes if any pixel, label or class name does."""
        names = repr((self.classes, self.images.shape)).encode()
        return f"{zlib.crc32(self.checksums().tobytes() + self.labels.tobytes() + names):08x}"

    def checksums(self) -> np.ndarray:
        """Of each image as it is now."""
        parts = map(np.ascontiguousarray, chunks(self.images))
        return np.fromiter((zlib.crc32(image) for part in parts for image in part), np.uint32)

    def _same_pictures(self, **changes: Any) -> Split:
        split = replace(self, **changes)
        if "hashes" in vars(self):
            vars(split)["hashes"] = self.hashes
        return split

"""Labels of any kind, as class names and positions among them."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from jaxcnn.errors import DataError, printable

_MULTI_LABEL = "Give each image one class: multi-label targets are not supported."


def number_classes(labels: ArrayLike) -> tuple[np.ndarray, tuple[str, ...]]:
    """For integers, strings or one-hot rows: each one's position in the sorted classes, and those.

    >>> number_classes(["10", "b", "2", "10"])
    (array([1, 2, 0, 1]), ('2', '10', 'b'))
    """
    try:
        labels = np.asarray(labels)
    except ValueError:  # Its rows differ in length.
        labels = np.asarray(labels, object)
    if labels.dtype == object and any(isinstance(x, list | tuple | set) for x in labels.flat):
        raise DataError(f"The labels are lists of classes. {_MULTI_LABEL}")
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    refuse_multi_hot(labels)
    if labels.ndim != 1:
        raise DataError(f"Labels must be a list or one-hot rows, not of shape {labels.shape}.")
    if labels.dtype.kind == "f":
        if not (np.isfinite(labels) & (labels == labels.round())).all():
            raise DataError("Labels must be whole numbers or names, but some are fractions or NaN.")
        labels = labels.astype(np.int64)
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels.astype(np.bytes_), errors="replace")
    if labels.dtype == object:
        labels = labels.astype(str)
    values, positions = np.unique(labels, return_inverse=True)
    # macOS spells an accented letter as two characters.
    names = [unicodedata.normalize("NFC", str(value)) for value in values]
    classes = sorted(set(names), key=natural_order) if labels.dtype.kind == "U" else names
    place = {name: index for index, name in enumerate(classes)}
    return np.array([place[name] for name in names], int)[positions], tuple(classes)


def refuse_multi_hot(labels: np.ndarray) -> None:
    """Refuse rows of zeros and ones of which some mark several classes."""
    if labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (several := labels.sum(1) > 1).any():
        raise DataError(f"Image {several.argmax()} has several labels. {_MULTI_LABEL}")


def positions_in(classes: Sequence[str], present: Sequence[str]) -> dict[str, int]:
    """The position of each `present` name among the classes, however it is spelled."""
    exact = {name: index for index, name in enumerate(classes)}
    loose = {class_key(name): index for index, name in enumerate(classes)}
    found = {name: exact.get(name, loose.get(class_key(name), -1)) for name in present}
    if unknown := [name for name in present if found[name] < 0]:
        raise DataError(
            f"These images have classes that are not trained on: {listing(unknown)}. "
            f"The training classes are {listing(classes)}."
        )
    return found


def class_key(name: str) -> str:
    """What the spellings of one class have in common. A single letter keeps its case.

    >>> [class_key(name) for name in (" Cat", "007", "A")]
    ['cat', '7', 'A']
    """
    name = " ".join(unicodedata.normalize("NFC", name).split())
    return name.lstrip("0") or "0" if name.isdecimal() else name.casefold() if name[1:] else name


def as_names(labels: ArrayLike) -> np.ndarray:
    """The class name of each of the labels that `number_classes` takes."""
    positions, classes = number_classes(labels)
    return np.array(classes, str)[positions]


def is_same_partition(first: ArrayLike, second: ArrayLike) -> bool:
    """Whether two lists of labels make the same classes, by whatever names."""
    pairs = set(zip(np.asarray(first).tolist(), np.asarray(second).tolist()))
    return len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})


def natural_order(name: str) -> tuple:
    """A sort key under which 2 comes before 10."""
    if re.fullmatch(r"-\d{1,99}", name):
        return ["", int(name)], name
    pieces = re.split(r"(\d{1,99})", name.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def listing(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return printable(", ".join(names[:most])) + more

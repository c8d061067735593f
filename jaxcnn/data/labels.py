"""Labels of any kind, as class names and positions among them."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from jaxcnn.errors import DataError


def number_classes(labels: ArrayLike) -> tuple[np.ndarray, tuple[str, ...]]:
    """For integers, strings or one-hot rows: each one's position in the sorted classes, and those.

    >>> number_classes(["10", "b", "2", "10"])
    (array([1, 2, 0, 1]), ('2', '10', 'b'))
    """
    labels = np.asarray(labels)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.ndim != 1:
        raise DataError(f"Labels must be a list or one-hot rows, not of shape {labels.shape}.")
    if labels.dtype.kind == "f":
        if not (np.isfinite(labels) & (labels == labels.round())).all():
            raise DataError("Labels must be whole numbers or names, but some are fractions or NaN.")
        labels = labels.astype(np.int64)
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels, errors="replace")
    if labels.dtype == object:
        labels = labels.astype(str)
    values, positions = np.unique(labels, return_inverse=True)
    # macOS spells an accented letter as two characters.
    names = [unicodedata.normalize("NFC", str(value)) for value in values]
    classes = sorted(set(names), key=natural_order) if labels.dtype.kind == "U" else names
    place = {name: index for index, name in enumerate(classes)}
    return np.array([place[name] for name in names], int)[positions], tuple(classes)


def positions_in(classes: Sequence[str], present: Sequence[str]) -> dict[str, int]:
    """Each class's position by its name, also without spaces around it. Refuses other names."""
    known = {name.strip(): index for index, name in enumerate(classes)}
    known |= {name: index for index, name in enumerate(classes)}
    if unknown := [name for name in present if name not in known]:
        raise DataError(
            f"These images have classes that are not trained on: {listing(unknown)}. "
            f"The training classes are {listing(classes)}."
        )
    return known


def natural_order(name: str) -> tuple:
    """A sort key under which 2 comes before 10."""
    pieces = re.split(r"(\d{1,99})", name.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def listing(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more

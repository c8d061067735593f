"""What readers give."""

import re
from math import isqrt, prod
from typing import IO, Any, NamedTuple

import numpy as np

from jaxcnn.data.files import File
from jaxcnn.data.storage import stored
from jaxcnn.errors import DataError

ROLES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}


class Part(NamedTuple):
    origin: str  # the file or folder, for messages
    role: str  # train, val, test, or empty if nothing says
    images: np.ndarray | list[File]
    labels: Any  # None if there are none
    white: int | None = None  # as in `Split`


def role_in(name: str) -> str:
    """The role that a word in the name of a file or a variable gives.

    >>> role_in("fashion-mnist_test.csv"), role_in("XTrain"), role_in("contest.csv")
    ('test', 'train', '')
    """
    return next((ROLES[word] for word in reversed(words_in(name)) if word in ROLES), "")


def words_in(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"t10k|[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def unflattened(rows: np.ndarray) -> np.ndarray:
    """Rows of pixels as square images: grey, or else with three colours to each pixel."""
    for channels in 1, 3:
        side = isqrt(rows.shape[1] // channels)
        if side > 1 and side * side * channels == rows.shape[1]:
            return rows.reshape(len(rows), side, side, channels)
    raise DataError(
        f"Its rows of {rows.shape[1]:,} values are not square images, as 784 pixels are 28×28. "
        "Leave out other columns, or save the images in their shape, as .npz or .mat."
    )


def read_values(source: IO[bytes], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """The rest of the file, piece by piece, so that a false header cannot exhaust memory."""
    size = prod(shape) * dtype.itemsize

    def copy(target: IO[bytes]) -> None:
        while target.tell() <= size and (piece := source.read(1 << 20)):
            target.write(piece)

    content, _ = stored(copy)
    if len(content) != size:
        raise DataError(
            f"It does not hold the {prod(shape):,} values of shape {shape} that its header "
            "promises: it is cut short or damaged; fetch it again."
        )
    return content.view(dtype).reshape(shape)

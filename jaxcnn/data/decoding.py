"""Many picture files, decoded in parallel into one array. Training and prediction share this."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import sqrt
from pathlib import Path
from typing import IO

import numpy as np

from jaxcnn.data import pictures
from jaxcnn.data.files import File
from jaxcnn.data.handwriting.pen import Pen
from jaxcnn.data.parallel import each_picture
from jaxcnn.data.storage import cached, stored
from jaxcnn.errors import DataError

_VERSION = 1  # Raise it when a picture would come out differently, to outdate the cache.


@dataclass(frozen=True)
class Form:
    """What a picture is brought to: a `shape`, and for handwriting a `pen`'s look."""

    shape: tuple[int, ...]
    pen: Pen | None = None

    def __post_init__(self) -> None:
        if len(self.shape) != 3 or self.shape[2] not in (1, 3):
            raise DataError(f"A picture cannot fill the shape {self.shape}; pass an .npz file.")

    def of(self, content: bytes) -> np.ndarray:
        if self.pen:
            from jaxcnn.data.handwriting import ink  # which needs SciPy

            return ink.one_symbol(pictures.decode(content, ink.SIDE), self.shape, self.pen)
        return pictures.resize(pictures.decode(content, max(self.shape)), self.shape)


def read_pictures(files: Sequence[File], form: Form) -> np.ndarray:
    pixels, shape = stored(partial(_write, files, form, may_be_grey=False))
    return pixels.reshape(-1, *shape)


def read_cached(files: Sequence[File], form: Form | int) -> np.ndarray:
    """As `read_pictures`, but decoded only once. A number is the most pixels a side, on average."""

    def write(target: IO[bytes]) -> tuple[int, ...]:
        if isinstance(form, Form):
            return _write(files, form, target, may_be_grey=False)
        return _write(files, Form((*_usual_size(files, form), 3)), target, may_be_grey=True)

    versions = _VERSION, [(file.root, *file.parts, file.version) for file in files]
    pixels, shape = cached((Path(files[0].root).resolve(), form), versions, write)
    return pixels.reshape(-1, *shape)


def _write(files: Sequence[File], form: Form, target: IO[bytes], may_be_grey: bool) -> tuple:
    """If `may_be_grey`, write one channel, and begin again with three if a colour turns up."""
    for images in (groups := each_picture(files, form.of, np.stack)):
        if may_be_grey and _has_colour(images):
            groups.close()
            target.seek(0)
            target.truncate()
            return _write(files, form, target, may_be_grey=False)
        target.write(np.ascontiguousarray(images[..., 0] if may_be_grey else images).data)
    return (*form.shape[:2], 1) if may_be_grey else form.shape


def _has_colour(images: np.ndarray) -> bool:
    return bool((images[..., :2] != images[..., 1:]).any())


def _usual_size(files: Sequence[File], side: int) -> tuple[int, int]:
    """A sample's median height and width, scaled down to the area of a square of `side`."""

    def size_of(content: bytes) -> tuple[int, ...]:
        try:
            return pictures.decode(content, side).shape[:2]
        except DataError:  # It is named later, with all the others.
            return side, side

    sample = [file for file in files[:: max(1, len(files) // 32)] if file.size]
    sizes = [size for group in each_picture(sample, size_of) for size in group] or [(side, side)]
    height, width = np.median(sizes, axis=0)
    scale = min(1, side / sqrt(height * width))
    return max(1, round(height * scale)), max(1, round(width * scale))

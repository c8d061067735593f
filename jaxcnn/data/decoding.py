"""Many picture files, decoded in parallel into one array. Training and prediction share this."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from math import sqrt
from shutil import copyfileobj
from typing import IO, Any, NamedTuple

import numpy as np

from jaxcnn.data import pictures
from jaxcnn.data.duplicates.alignment import FREQUENCIES
from jaxcnn.data.duplicates.hashes import exact_hash, spectra
from jaxcnn.data.files import File
from jaxcnn.data.labels import listing
from jaxcnn.data.parallel import each_picture
from jaxcnn.data.preprocess import BILINEAR, Preprocess
from jaxcnn.data.storage import cached, scratch_file, stored

log = logging.getLogger(__name__)

_VERSION = 2  # Raise it when a picture would come out differently, to outdate the cache.
_THUMBNAIL = 96, 96, 1

# What is noted of each picture before it is resized, so that it is known at any size.
ORIGINALS = np.dtype(
    [
        ("exact", np.uint64),
        ("area", np.uint32),
        ("pages", np.uint16),
        ("is_deep", np.uint16),
        ("spectrum", np.float16, (FREQUENCIES, FREQUENCIES)),
    ]
)


class Decoded(NamedTuple):
    images: np.ndarray
    originals: np.ndarray


def read_pictures(
    files: Sequence[File], preprocess: Preprocess, failures: dict[int, str]
) -> np.ndarray:
    """Prepared images. Bad files are left out, and noted in `failures` by position."""

    def prepare(content: bytes) -> tuple[np.ndarray, int]:
        picture = preprocess.decode(content)
        return preprocess.pixels(picture.pixels), picture.pages

    def write(target: IO[bytes]) -> list[int]:
        pages = []
        for group in each_picture(files, prepare, failures=failures):
            target.write(np.array([image for image, _ in group]).tobytes())
            pages += [count for _, count in group]
        return pages

    pixels, pages = stored(write)
    _tell_of_pages([file for n, file in enumerate(files) if n not in failures], pages)
    return pixels.view(preprocess.dtype).reshape(-1, *preprocess.shape)


def read_cached(
    subject: Any,
    files: Sequence[File],
    choose: Callable[[], Preprocess],
    way: Any,
    may_be_grey: bool,
) -> Decoded:
    """Prepared images, decoded only once.

    Args:
        subject: What the files are. Once they change, its older entries leave the cache.
        files: The pictures.
        choose: Gives the `Preprocess`, if they are not in the cache.
        way: All that `choose` goes by, but the files.
        may_be_grey: Whether to keep one channel, if no picture has colour.
    """
    version = _VERSION, [(file.parts, file.version) for file in files]
    content, (shape, dtype) = cached(
        subject, version, lambda target: _write(files, choose(), may_be_grey, target), way
    )
    end = len(content) - len(files) * ORIGINALS.itemsize
    originals = content[end:].view(ORIGINALS)
    _tell_of_pages(files, originals["pages"].tolist())
    return Decoded(content[:end].view(dtype).reshape(-1, *shape), originals)


def usual_form(files: Sequence[File], side: int) -> Preprocess:
    """A sample's median size, with its area capped at `side`² pixels; float32 if most are deep."""

    def measure(content: bytes) -> tuple[int, int, bool]:
        pixels = pictures.decode(content, side).pixels
        return len(pixels), pixels.shape[1], pixels.dtype != np.uint8

    # Files that cannot be read are named later, all together.
    sample = files[:: max(1, len(files) // 32)]
    found = [own for group in each_picture(sample, measure, failures={}) for own in group]
    height, width, is_deep = np.median(found or [(side, side, False)], axis=0)
    scale = min(1, side / sqrt(height * width))
    shape = max(1, round(height * scale)), max(1, round(width * scale)), 3
    return Preprocess(shape, dtype="float32" if is_deep else "uint8")


def _write(
    files: Sequence[File], preprocess: Preprocess, may_be_grey: bool, target: IO[bytes]
) -> tuple[tuple[int, ...], str]:
    """All images, and then all originals. If a colour turns up among grey, it begins again."""
    with scratch_file() as originals:
        for group in (groups := each_picture(files, partial(_examine, preprocess), _join)):
            if may_be_grey and (group.images[..., :2] != group.images[..., 1:]).any():
                groups.close()
                target.seek(0)
                target.truncate()
                return _write(files, preprocess, False, target)
            target.write((group.images[..., 0] if may_be_grey else group.images).tobytes())
            originals.write(group.originals.tobytes())
        originals.seek(0)
        copyfileobj(originals, target)
    return (*preprocess.shape[:2], 1) if may_be_grey else preprocess.shape, preprocess.dtype


def _examine(preprocess: Preprocess, content: bytes) -> tuple[np.ndarray, np.ndarray, tuple]:
    """The prepared image; and a thumbnail and facts that do not depend on `preprocess`."""
    pixels, pages = preprocess.decode(content)
    image = preprocess.pixels(pixels)
    if max(preprocess.shape) > pictures.LEAST_SIDE or preprocess.resampling != BILINEAR:
        pixels = pictures.decode(content).pixels
    area = len(pixels) * pixels.shape[1]
    thumbnail = pictures.resize(pixels, _THUMBNAIL) if area > 128 * 128 else pixels
    return image, thumbnail, (exact_hash(pixels), area, min(pages, 9999), pixels.dtype != np.uint8)


def _join(results: list[tuple]) -> Decoded:
    images, thumbnails, facts = zip(*results)
    originals = np.empty(len(results), ORIGINALS)
    for name, values in zip(("exact", "area", "pages", "is_deep"), zip(*facts)):
        originals[name] = np.array(values, ORIGINALS[name])
    alike = groupby(thumbnails, lambda pixels: (pixels.shape, pixels.dtype))
    originals["spectrum"] = np.concatenate(
        [spectra(np.array([*own]), FREQUENCIES) for _, own in alike]
    )
    return Decoded(np.array(images), originals)


def _tell_of_pages(files: Sequence[File], pages: Sequence[int]) -> None:
    if names := [str(file) for file, count in zip(files, pages) if count > 1]:
        log.warning(
            f"Only the first of several pages is read from {listing(names, 3)}. "
            "To use the other pages, save each as a file of its own."
        )

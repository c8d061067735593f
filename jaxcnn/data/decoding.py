"""Many picture files, decoded in parallel into one array. Training and prediction share this."""

import logging
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from shutil import copyfileobj
from typing import IO, Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from jaxcnn.data import pictures
from jaxcnn.data.duplicates.alignment import FREQUENCIES
from jaxcnn.data.duplicates.hashes import exact_hash, spectra
from jaxcnn.data.files import File
from jaxcnn.data.labels import listing
from jaxcnn.data.parallel import each_picture
from jaxcnn.data.preprocess import BILINEAR, Preprocess, Size
from jaxcnn.data.storage import cached, earlier_version, release, scratch_file, stored

log = logging.getLogger(__name__)

_VERSION = 3  # Raise it when a picture would come out differently, to outdate the cache.
_THUMBNAIL = 96, 96, 1

# What is noted of each picture before it is resized, so that it is known at any size.
ORIGINALS = np.dtype(
    [
        ("file", np.uint64),  # a hash of the file's bytes
        ("exact", np.uint64),  # and of its pixels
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
) -> tuple[np.ndarray, list[tuple[bool, int]]]:
    """As `Preprocess.examined`. Bad files are left out, and noted in `failures` by position."""

    def prepare(content: bytes) -> tuple[np.ndarray, tuple[bool, int], int]:
        picture = preprocess.decode(content)
        return *preprocess.examined(picture.pixels), picture.pages

    def write(target: IO[bytes]) -> list[tuple]:
        facts = []
        for group in each_picture(files, prepare, failures=failures):
            target.write(np.array([own[0] for own in group]).tobytes())
            facts += [own[1:] for own in group]
        return facts

    pixels, facts = stored(write)
    read = [file for n, file in enumerate(files) if n not in failures]
    _tell_of_pages(read, [pages for _, pages in facts])
    return pixels.view(preprocess.dtype).reshape(-1, *preprocess.shape), [own for own, _ in facts]


def read_cached(
    subject: Any,
    files: Sequence[File],
    choose: Callable[[], Preprocess],
    way: Any,
    may_be_grey: bool,
) -> Decoded:
    """Prepared images. Each file is decoded only once, even if it is moved or others are added.

    Args:
        subject: What the files are. Once they change, its older entries leave the cache.
        files: The pictures.
        choose: Gives the `Preprocess`, if they are not in the cache.
        way: All that `choose` goes by, but the files.
        may_be_grey: Whether to keep one channel, if no picture has colour.
    """
    way = _VERSION, way

    def write(target: IO[bytes]) -> dict[str, Any]:
        preprocess, entry = choose(), earlier_version(subject, way)
        earlier = _unpacked(*entry) if entry and entry[1]["made"] == repr(preprocess) else None
        groups = partial(_decoded, files, preprocess, earlier)
        is_grey = _write(groups, may_be_grey, target)
        shape = (*preprocess.shape[:2], 1) if is_grey else preprocess.shape
        return {"shape": (len(files), *shape), "dtype": preprocess.dtype, "made": repr(preprocess)}

    decoded = _unpacked(*cached(subject, [(x.parts, x.version) for x in files], write, way))
    _tell_of_pages(files, decoded.originals["pages"].tolist())
    return decoded


def usual_form(files: Sequence[File], size: Size) -> Preprocess:
    """The form that suits a sample's median picture; float32 if most are deep."""

    def measure(content: bytes) -> tuple[int, int, bool]:
        pixels = pictures.decode(content, size.side).pixels
        return len(pixels), pixels.shape[1], pixels.dtype != np.uint8

    # Files that cannot be read are named later, all together.
    sample = files[:: max(1, len(files) // 32)]
    found = [own for group in each_picture(sample, measure, failures={}) for own in group]
    height, width, is_deep = np.median(found or [(size.side, size.side, False)], axis=0)
    return Preprocess((*size.fitted(height, width), 3), dtype="float32" if is_deep else "uint8")


def _unpacked(content: np.ndarray, facts: dict[str, Any]) -> Decoded:
    end = len(content) - facts["shape"][0] * ORIGINALS.itemsize
    images = content[:end].view(facts["dtype"]).reshape(facts["shape"])
    return Decoded(images, content[end:].view(ORIGINALS))


def _write(decode: Callable[[], Generator], may_be_grey: bool, target: IO[bytes]) -> bool:
    """All images, and then all originals. Tells whether the images were kept as grey."""
    with scratch_file() as originals:
        for group in (groups := decode()):
            if may_be_grey and (group.images[..., :2] != group.images[..., 1:]).any():
                groups.close()  # A colour has turned up, so begin again.
                target.seek(0)
                target.truncate()
                return _write(decode, False, target)
            target.write((group.images[..., 0] if may_be_grey else group.images).tobytes())
            originals.write(group.originals.tobytes())
        originals.seek(0)
        copyfileobj(originals, target)
    return may_be_grey


def _decoded(
    files: Sequence[File], preprocess: Preprocess, earlier: Decoded | None
) -> Generator[Decoded]:
    """The pictures in order, a few at a time. Those that were decoded `earlier` are copied."""
    if earlier is None:
        yield from each_picture(files, partial(_examine, preprocess), _join)
        return
    known = {key: row for row, key in enumerate(earlier.originals["file"].tolist())}
    rows = [known.get(_file_hash(file)) for file in files]
    groups = _decoded([file for file, row in zip(files, rows) if row is None], preprocess, None)
    new = ((group, row) for group in groups for row in range(len(group.images)))
    for earlier_row in rows:
        (images, originals), row = next(new) if earlier_row is None else (earlier, earlier_row)
        yield Decoded(np.broadcast_to(images[row], (1, *preprocess.shape)), originals[[row]])
    release(earlier.images)


def _file_hash(file: File) -> int | None:
    with suppress(OSError), file.open(buffering=0) as source:  # Decoding will name the error.
        return xxh3_64_intdigest(source.read())
    return None


def _examine(preprocess: Preprocess, content: bytes) -> tuple[np.ndarray, np.ndarray, tuple]:
    """The prepared image; and a thumbnail and facts that do not depend on `preprocess`."""
    pixels, pages, _ = preprocess.decode(content)
    image = preprocess.pixels(pixels)
    if max(preprocess.shape) > pictures.LEAST_SIDE or preprocess.resampling != BILINEAR:
        pixels = pictures.decode(content).pixels
    area = len(pixels) * pixels.shape[1]
    thumbnail = pictures.resize(pixels, _THUMBNAIL) if area > 128 * 128 else pixels
    hashes = xxh3_64_intdigest(content), exact_hash(pixels)
    return image, thumbnail, (*hashes, area, min(pages, 9999), pixels.dtype != np.uint8)


def _join(results: list[tuple]) -> Decoded:
    images, thumbnails, facts = zip(*results)
    originals = np.empty(len(results), ORIGINALS)
    for name, values in zip(("file", "exact", "area", "pages", "is_deep"), zip(*facts)):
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

"""Arrays of any size: in memory if small, and otherwise in a file that is mapped into memory."""

import errno
import json
import mmap
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np
import xxhash
from numpy.typing import DTypeLike

from jaxcnn.errors import DataError, Error
from jaxcnn.files import cache_folder

IN_MEMORY = 64_000_000  # bytes
_CHUNK = 4_000_000
_UNUSED_SECONDS = 30 * 24 * 3600

# Writes bytes to a file, and returns what else is to be remembered, in values that suit JSON.
Producer = Callable[[IO[bytes]], Any]


def stored(produce: Producer) -> tuple[np.ndarray, Any]:
    """The bytes that `produce` writes, and what it returns."""
    with scratch_file() as file:
        facts = produce(file)
        size = file.tell()
        file.seek(0)
        if size > IN_MEMORY:
            return np.memmap(file, np.uint8, "r+", shape=size), facts
        file.readinto(content := np.empty(size, np.uint8))  # type: ignore[attr-defined]
    return content, facts


@contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    folder = _folder()
    with (
        writing_to_cache(folder),
        tempfile.SpooledTemporaryFile(IN_MEMORY, dir=str(folder)) as file,
    ):
        yield file


def cached(
    subject: Any, version: Any, produce: Producer, way: Any = None
) -> tuple[np.ndarray, Any]:
    """As `stored`, but kept for the next time, until the `subject` has another `version`.

    A subject may be kept in several `way`s at once, such as at two sizes.
    """
    folder, stem = _folder(), f"{digest(subject)}-{digest(version)}"
    path = folder / f"{stem}-{digest(way)}"
    if not os.access(folder, os.W_OK):
        raise DataError(f"The cache {folder} cannot be written to; set JAXCNN_CACHE to a folder.")
    drop_unused(folder)
    with suppress(OSError, ValueError):  # An entry that is missing or damaged is made again.
        os.utime(path)
        return _read_entry(path)
    new = folder / uuid.uuid4().hex
    try:
        with writing_to_cache(folder), new.open("wb") as file:
            facts = json.dumps(produce(file)).encode()
            file.write(facts + file.tell().to_bytes(8))
            file.flush()
            file.write(_checksum(np.memmap(new, np.uint8, "r")))
        new.replace(path)
    finally:
        new.unlink(missing_ok=True)
    for outdated in {*folder.glob(f"{digest(subject)}-*")} - {*folder.glob(f"{stem}-*")}:
        with suppress(OSError):
            outdated.unlink()
    return _read_entry(path)


def earlier_version(subject: Any, way: Any) -> tuple[np.ndarray, Any] | None:
    """The entry that `cached` is about to replace, for a producer that can reuse parts of it."""
    for path in _folder().glob(f"{digest(subject)}-*-{digest(way)}"):
        with suppress(OSError, ValueError):
            return _read_entry(path)
    return None


def drop_unused(folder: Path) -> None:
    """Delete the files and folders in a cache that have not been touched for 30 days."""
    for old in folder.iterdir():
        with suppress(OSError):
            if old.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                shutil.rmtree(old) if old.is_dir() else old.unlink()


def joined(pieces: Iterable[np.ndarray], shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """The pieces end to end, as rows of `shape`."""
    content, _ = stored(lambda file: [file.write(np.asarray(x, dtype).tobytes()) for x in pieces])
    return content.view(dtype).reshape(-1, *shape)


def selected(array: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
    """`array[rows]`, of any size."""
    if isinstance(rows, slice):
        return array[rows]
    return joined(chunks(array, rows), array.shape[1:], array.dtype)


def concatenated(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """`numpy.concatenate`, of any size."""
    first, pieces = arrays[0], (piece for array in arrays for piece in chunks(array))
    return joined(pieces, first.shape[1:], first.dtype) if arrays[1:] else first


def chunks(
    images: np.ndarray, rows: np.ndarray | None = None, size: int | None = None
) -> Iterator[np.ndarray]:
    """All `images`, or those in `rows`, `size` bytes or a few megabytes at a time."""
    step = max(1, (size or _CHUNK) // max(1, prod(images.shape[1:]) * images.dtype.itemsize))
    for start in range(0, len(images if rows is None else rows), step):
        yield images[start : start + step] if rows is None else images[rows[start : start + step]]
        release(images)


def gather(images: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`images[rows]`, read from front to back, so that little of a mapped array is in memory."""
    result, order = np.empty((len(rows), *images.shape[1:]), images.dtype), rows.argsort()
    regions = rows[order] * images[:1].nbytes // (4 * _CHUNK)
    for part in np.split(order, np.flatnonzero(np.diff(regions)) + 1):
        result[part] = images[rows[part]]
        release(images)
    return result


def release(array: Any) -> None:
    """Give back the memory that reading a mapped array has taken."""
    while isinstance(array, np.ndarray):
        # Changes to a copy-on-write map live in that memory alone.
        shared = isinstance(array, np.memmap) and array.mode != "c"
        if shared and isinstance(array.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            array.base.madvise(mmap.MADV_DONTNEED)
        array = array.base


def _read_entry(path: Path) -> tuple[np.ndarray, Any]:
    """An entry is the content, the facts, the content's size and a checksum."""
    entry = np.memmap(path, np.uint8, "r")
    if _checksum(entry[:-8]) != entry[-8:].tobytes():
        raise ValueError("The entry is damaged.")
    size = int.from_bytes(entry[-16:-8].tobytes())
    return np.asarray(entry[:size]), json.loads(entry[size:-16].tobytes())


def _checksum(content: np.ndarray) -> bytes:
    checksum = xxhash.xxh3_64()
    for piece in chunks(content):
        checksum.update(piece.data)
    return checksum.digest()


@contextmanager
def writing_to_cache(folder: Path) -> Iterator[None]:
    """Otherwise the data that was being read would be blamed."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise Error(
            f"The disk of the cache {folder} is full ({error.strerror}). Make room, or set "
            "JAXCNN_CACHE to a folder on another disk."
        ) from None


def _folder() -> Path:
    folder = cache_folder("decoded")
    with suppress(OSError):  # Small arrays need no folder.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def digest(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(repr(value).encode())[:24]

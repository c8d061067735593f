"""Arrays of any size: in memory if small, and otherwise in a file that is mapped into memory."""

import hashlib
import json
import mmap
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxcnn.cache import cache_folder
from jaxcnn.errors import DataError

IN_MEMORY = 64_000_000  # bytes
_CHUNK = 4_000_000
_UNUSED_SECONDS = 30 * 24 * 3600

# Writes bytes to a file, and returns what else is to be remembered, in values that suit JSON.
Producer = Callable[[IO[bytes]], Any]


def stored(produce: Producer) -> tuple[np.ndarray, Any]:
    """The bytes that `produce` writes, and what it returns."""
    with tempfile.SpooledTemporaryFile(IN_MEMORY, dir=str(_folder())) as file:
        facts = produce(file)
        size = file.tell()
        file.seek(0)
        if size > IN_MEMORY:
            return np.memmap(file, np.uint8, "r+", shape=size), facts
        file.readinto(content := np.empty(size, np.uint8))  # type: ignore[arg-type]
    return content, facts


def cached(subject: Any, version: Any, produce: Producer) -> tuple[np.ndarray, Any]:
    """As `stored`, but kept for the next time, until the `subject` has another `version`."""
    folder, name = _folder(), _digest(subject)
    path = folder / f"{name}-{_digest(version)}"
    if not os.access(folder, os.W_OK):
        raise DataError(f"The cache {folder} cannot be written to; set JAXCNN_CACHE to a folder.")
    with suppress(OSError, ValueError):  # An entry that is missing or damaged is made again.
        os.utime(path)
        return _read_entry(path)
    for old in folder.iterdir():
        with suppress(OSError):
            outdated = old.name.startswith(name) and old != path
            if outdated or old.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                old.unlink()
    new = folder / uuid.uuid4().hex
    try:
        with new.open("wb") as file:
            facts = json.dumps(produce(file)).encode()
            file.write(facts + file.tell().to_bytes(8))
        new.replace(path)
    finally:
        new.unlink(missing_ok=True)
    return _read_entry(path)


def joined(pieces: Iterable[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """uint8 pieces end to end, as rows of `shape`."""
    content, _ = stored(lambda file: [file.write(piece.tobytes()) for piece in pieces])
    return content.reshape(-1, *shape)


def chunks(images: np.ndarray, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """All `images`, or those in `rows`, a few megabytes at a time."""
    step = max(1, _CHUNK // max(1, prod(images.shape[1:]) * images.itemsize))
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
    content = np.memmap(path, np.uint8, "r")
    size = int.from_bytes(content[-8:].tobytes())
    return np.asarray(content[:size]), json.loads(content[size:-8].tobytes())


def _folder() -> Path:
    folder = cache_folder("decoded")
    with suppress(OSError):  # Small arrays need no folder.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]

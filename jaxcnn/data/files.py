"""A folder, an archive or a single file as one flat list of files."""

import gzip
import io
import logging
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from jaxcnn.data import archives
from jaxcnn.data.storage import cached
from jaxcnn.errors import DataError, FileError, did_you_mean_path, printable

log = logging.getLogger(__name__)

_LITTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir"}
_RUN_FILES = (
    *("config.json", "config.flags", "metrics.jsonl", "split.csv", "report.html", "tensorboard"),
    *("model.safetensors", "checkpoint.safetensors", "model.onnx", "model_predict.py"),
)
_SUFFIXES = "jpg jpeg jpe jfif png webp tif tiff bmp gif pbm pgm ppm pnm jp2 tga avif heic heif"
PICTURES = frozenset(_SUFFIXES.split())
_DAMAGE = (
    EOFError,
    gzip.BadGzipFile,
    zlib.error,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
)


class File(NamedTuple):
    root: str  # the folder or archive that was listed
    parts: tuple[str, ...]  # of the path from there
    size: int
    version: int  # changes whenever the content does
    content: np.ndarray | None = None  # in an archive

    @staticmethod
    def at(path: Path) -> File:
        return _on_disk(os.path.dirname(path), (path.name,), path.stat())  # noqa: PTH120

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def suffix(self) -> str:
        """In lower case, without the full stop, and disregarding a last `.gz`."""
        return self.parts[-1].lower().removesuffix(".gz").rpartition(".")[2]

    @property
    def stem(self) -> str:
        return self.parts[-1].rpartition(".")[0]

    @property
    def path(self) -> str:
        """From the folder or archive that was listed."""
        return "/".join(self.parts)

    def __str__(self) -> str:
        pieces = (self.root.rstrip(os.sep), *self.parts) if self.root else self.parts
        return os.sep.join(pieces)  # noqa: PTH118 (a Path takes as long as reading a small file)

    def open(self, buffering: int = -1) -> IO[bytes]:
        if self.content is None:
            return open(str(self), "rb", buffering)  # noqa: PTH123
        return io.BytesIO(self.content.tobytes())

    @contextmanager
    def unpacked(self) -> Iterator[Any]:
        """The open file, gunzipped if need be. Errors meanwhile are told its name."""
        with reading(self), self.open() as raw:
            # Browsers unpack downloads without renaming them, so the name does not tell.
            is_packed = raw.read(2) == b"\x1f\x8b"
            raw.seek(0)
            yield gzip.GzipFile(fileobj=raw) if is_packed else raw


def list_files(path: Path, quiet: bool = False) -> list[File]:
    """All but hidden files, what systems leave lying about, and what jaxcnn has saved."""
    if path.is_dir():
        return _without_runs(_walk(str(path), (), (), quiet))
    file = File.at(path)
    if not archives.NAME.fullmatch(path.name):
        return [file]
    unpack = partial(archives.unpack, path, _is_litter)
    content, members = cached(path.resolve(), file.version, unpack)
    return _without_runs(
        [
            File(str(path), tuple(parts), end - start, file.version, content[start:end])
            for parts, start, end in sorted(members)
        ]
    )


@contextmanager
def reading(source: Path | File) -> Iterator[None]:
    """Begin an error's message with the source, unless it names a file already."""
    try:
        yield
    except FileError:
        raise
    except DataError as error:
        raise FileError(f"{source}: {error}") from None
    except _DAMAGE as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise FileError(f"{source}: It is damaged ({reason}); fetch it again.") from None
    except FileNotFoundError as error:
        path = Path(error.filename or str(source))
        raise FileError(f"{path}: {error.strerror}.{did_you_mean_path(path)}") from None
    except OSError as error:
        raise FileError(f"{error.filename or source}: {error.strerror or error}.") from None


def _walk(root: str, parts: tuple[str, ...], above: tuple[Path, ...], quiet: bool) -> list[File]:
    folder = Path(root, *parts)
    with os.scandir(folder) as scan:
        entries = {entry.name: entry for entry in scan if not _is_litter(entry.name)}
    if folder.resolve() in above:
        return []
    if parts and not entries and not quiet:
        log.warning(printable(f"{folder} is empty."))
    files = []
    for name in sorted(entries):
        if (entry := entries[name]).is_file():
            files.append(_on_disk(root, (*parts, name), entry.stat()))
        elif entry.is_dir():
            files += _walk(root, (*parts, name), (*above, folder.resolve()), quiet)
        elif entry.is_symlink():  # A broken link is reported if it is read.
            files.append(File(root, (*parts, name), 0, 0))
    return files


def _without_runs(files: list[File]) -> list[File]:
    """Only a run's own files go: it may have been saved into a folder of pictures."""
    runs = {file.parts[:-1] for file in files if file.name in ("config.flags", "model.safetensors")}
    ours = {(*folder, name) for folder in runs for name in _RUN_FILES}
    ours |= {(*folder[:-1], name) for folder in runs for name in ("sweep.png", "config.json")}
    explained = {file.parts[:-1] for file in files if file.name == "000-overview.png"}

    def is_ours(parts: tuple[str, ...]) -> bool:
        is_explanation = parts[:-1] in explained and re.fullmatch(r"\d{3}-.+\.png", parts[-1])
        return bool(is_explanation or parts in ours or parts[:-1] in ours)

    return [file for file in files if not is_ours(file.parts)] if ours or explained else files


def _on_disk(root: str, parts: tuple[str, ...], status: os.stat_result) -> File:
    version = hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return File(root, parts, status.st_size, version)


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER

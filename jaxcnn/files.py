"""Writing files so that nothing is lost, with errors that name the file."""

import os
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from jaxcnn.errors import ModelError, RunError

PathLike = str | os.PathLike[str]


def cache_folder(name: str) -> Path:
    """A folder in the user's cache, or in $JAXCNN_CACHE. It may not exist yet."""
    return Path(os.environ.get("JAXCNN_CACHE") or platformdirs.user_cache_dir("jaxcnn")) / name


def as_path(name: PathLike) -> Path:
    """Expand a leading ~. Unlike pathlib's method, this leaves an unknown ~user as it is."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def quoted(*arguments: object) -> str:
    """A command's arguments as this system's shell needs them."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([*map(str, arguments)])


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Begin the message of any error with the path."""
    try:
        yield
    except (ModelError, RunError) as error:
        raise RunError(f"{path}: {error}") from None
    except OSError as error:
        raise RunError(f"{path}: {error.strerror or error}.") from None


def write_atomically(path: Path, content: bytes) -> None:
    """Whatever happens meanwhile, `path` has either its old content or the new."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def unused(name: PathLike) -> Path:
    """The path, which must not exist yet."""
    if os.path.lexists(path := as_path(name)):
        raise RunError(f"{path}: It exists already. Choose another name, or delete it.")
    return path


def write_output(path: Path, content: bytes) -> None:
    """Write a file that the user has named, making any folders on the way to it."""
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)


def read_lines(path: Path) -> tuple[str, ...]:
    """No lines if the file is missing: the weights file alone is a usable run."""
    text = path.read_text("utf-8-sig", errors="surrogateescape") if path.exists() else ""
    return tuple(line for line in text.splitlines() if line.strip())

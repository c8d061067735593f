"""Writing files so that nothing is lost, with errors that name the place."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxcnn.errors import ModelError, RunError


@contextmanager
def naming(path: Path) -> Iterator[None]:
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


def unused(name: str | os.PathLike[str]) -> Path:
    """The path, unless something is there already."""
    if os.path.lexists(path := Path(name).expanduser()):
        raise RunError(f"{path}: It exists already. Choose another name, or delete it.")
    return path


def write_output(path: Path, content: bytes) -> None:
    """A file that the user has named, and any folders on the way to it."""
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    write_atomically(path, "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape"))


def read_lines(path: Path) -> tuple[str, ...]:
    """No lines if the file is missing: the weights file alone is a usable run."""
    text = path.read_text("utf-8-sig", errors="surrogateescape") if path.exists() else ""
    return tuple(line for line in text.splitlines() if line.strip())

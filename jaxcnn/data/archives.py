"""The members of a zip or tar file. No member's name ever becomes a path."""

import re
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from jaxcnn.errors import DataError

NAME = re.compile(r".*\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz))", re.IGNORECASE)

Member = tuple[list[str], int, int]  # its path's parts, and where its content starts and ends


def unpack(path: Path, is_litter: Callable[[str], bool], target: IO[bytes]) -> list[Member]:
    """Copy the members end to end into one file."""
    members, limit = [], max(10**9, 200 * path.stat().st_size)
    members_of = _zip_members if path.suffix.lower() == ".zip" else _tar_members
    for name, size, source in members_of(path):
        parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".")]
        if ".." in parts or re.match(r"[/\\]|[A-Za-z]:[/\\]", name):
            raise DataError(f"It holds a path outside itself, {name!r}; pack it again without.")
        if (start := target.tell()) + size > limit:
            raise DataError("It unpacks to over 200 times its size; unpack it and give the folder.")
        if parts and not any(map(is_litter, parts)):
            shutil.copyfileobj(source, target)
            members.append((parts, start, target.tell()))
    return members


def _zip_members(path: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    try:  # macOS writes names in UTF-8 without saying so.
        archive = zipfile.ZipFile(path, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        archive = zipfile.ZipFile(path)
    with archive:
        for member in archive.infolist():
            try:
                source = archive.open(member)
            except RuntimeError:
                raise DataError("It is encrypted or oddly packed; unpack it first.") from None
            with source:
                if not member.filename.endswith(("/", "\\")):
                    yield member.filename, member.file_size, source


def _tar_members(path: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    with tarfile.open(path) as archive:
        for member in archive:
            try:
                source = archive.extractfile(member)
            except (KeyError, RecursionError):
                raise DataError(f"{member.name!r} links outside it; pack it with tar -h.") from None
            if source:
                yield member.name, member.size, source
        # tarfile takes a cut between two members for the end, which is marked by zeros.
        if not archive.fileobj.read(1):
            raise EOFError("it is cut short")

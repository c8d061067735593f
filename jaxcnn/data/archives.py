"""The members of a zip or tar file. No member's name ever becomes a path."""

import re
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from jaxcnn.data.text import ZIP_NAMES, encoding_of
from jaxcnn.errors import DataError

NAME = re.compile(r".*\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz))", re.IGNORECASE)
_UTF_8 = 1 << 11  # the flag of a zip member whose name is in UTF-8

Member = tuple[list[str], int, int]  # its path's parts, and where its content starts and ends


def unpack(path: Path, is_litter: Callable[[str], bool], target: IO[bytes]) -> list[Member]:
    """Copy the members end to end into one file."""
    members, limit = [], max(10**9, 200 * path.stat().st_size)
    members_of = _zip_members if path.suffix.lower() == ".zip" else _tar_members
    for name, size, source in members_of(path):
        # In a misread Asian name, a backslash is half of a character.
        separators = "/" if "/" in name and not name.isascii() else r"[/\\]"
        parts = [part for part in re.split(separators, name) if part not in ("", ".")]
        if ".." in parts or re.match(r"[/\\]|[A-Za-z]:[/\\]", name):
            raise DataError(f"It holds a path outside itself, {name!r}; pack it again without.")
        if (start := target.tell()) + size > limit:
            raise DataError("It unpacks to over 200 times its size; unpack it and give the folder.")
        if parts and not any(map(is_litter, parts)):
            shutil.copyfileobj(source, target)
            members.append((parts, start, target.tell()))
    return members


def _zip_members(path: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    with zipfile.ZipFile(path) as archive:  # Most programs write names in their system's encoding.
        names = [
            own.filename.encode("cp437") for own in archive.infolist() if not own.flag_bits & _UTF_8
        ]
    foreign = [part for name in names for part in name.split(b"/") if not part.isascii()]
    encoding = encoding_of(b" ".join(foreign), ZIP_NAMES)
    with zipfile.ZipFile(path, metadata_encoding=encoding) as archive:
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
            except KeyError, RecursionError:
                raise DataError(f"{member.name!r} links outside it; pack it with tar -h.") from None
            if source:
                yield member.name, member.size, source
        # tarfile takes a cut between two members for the end, which is marked by zeros.
        if not archive.fileobj.read(1):
            raise EOFError("it is cut short")

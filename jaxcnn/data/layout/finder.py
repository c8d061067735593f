"""Finding the picture that a table's cell names."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from jaxcnn.data.files import PICTURES, File, list_files
from jaxcnn.data.labels import class_key
from jaxcnn.data.layout.extras import examples_among
from jaxcnn.data.words import split_in


class Finder:
    """Among `pictures`; or if there is only a table, among the pictures in its `folder`."""

    def __init__(self, pictures: list[File] | None, folder: str) -> None:
        self._pictures, self._folder = pictures, folder or "."

    def candidates(self, cell: str, table: File) -> list[File]:
        """The picture at that path from the table, or else those whose paths end most like it.

        So a path may come from another machine, and its suffix and letter case may differ.
        """
        parts = tuple(x for x in cell.replace("\\", "/").split("/") if x not in ("", "."))
        if not parts or len(cell) > 1000:
            return []
        if exact := self._at(cell, parts, table):
            return [exact]
        for text in dict.fromkeys(("/".join(parts), unquote("/".join(parts)).partition("?")[0])):
            stem, _, suffix = (text := _key(text)).rpartition(".")
            for ending in (text, stem) if suffix in PICTURES else (text,):
                if found := self._longest_match(ending.split("/")):
                    return found
        return []

    def find(self, cell: str, table: File, row: Collection[str]) -> File | None:
        """Of pictures with one name, the one near the table, in its split or its `row`'s class."""
        if len(found := self.candidates(cell, table)) < 2:
            return next(iter(found), None)
        splits = {split_in(table.name), *map(split_in, row)} - {""}

        def fit(file: File) -> tuple[bool, ...]:
            folders = file.parts[:-1]
            is_below = folders[: len(table.parts) - 1] == table.parts[:-1]
            in_split = not splits.isdisjoint(map(split_in, folders))
            return is_below, in_split, any(name in row for name in folders)

        best, second, *_ = sorted(found, key=fit, reverse=True)
        return best if fit(best) > fit(second) else None

    def _at(self, cell: str, parts: tuple[str, ...], table: File) -> File | None:
        is_listed = self._pictures is not None
        if is_listed and (file := self._by_path.get((*table.parts[:-1], *parts))):
            return file
        if is_listed and ".." not in parts and self._longest_match([*map(_key, parts)]):
            return None
        # The picture may lie outside of what was listed.
        root, parts = (os.sep, parts) if cell[0] == "/" else (table.root, table.parts[:-1] + parts)
        if table.content is None and os.path.isfile(path := Path(root, *parts)):  # noqa: PTH113
            return File.at(path)._replace(root=root, parts=parts)
        return None

    def _longest_match(self, parts: list[str]) -> list[File]:
        # cat/3.png may be missing while dog/3.png is there.
        shortest = 2 if parts[1:] and parts[-2] in self._folder_names else 1
        endings = ("/".join(parts[-length:]) for length in range(len(parts), shortest - 1, -1))
        return next(filter(None, map(self._by_ending.get, endings)), [])

    @cached_property
    def _all(self) -> list[File]:
        if self._pictures is not None:
            return self._pictures
        return examples_among(list_files(Path(self._folder), quiet=True))

    @cached_property
    def _by_path(self) -> dict[tuple[str, ...], File]:
        return {file.parts: file for file in self._all}

    @cached_property
    def _folder_names(self) -> set[str]:
        return {_key(name) for name in {file.parts[-2] for file in self._all if file.parts[1:]}}

    @cached_property
    def _by_ending(self) -> dict[str, list[File]]:
        index = defaultdict(list)
        for file in self._all:
            parts = _key(file.path).split("/")
            for start in range(len(parts)):
                index[ending := "/".join(parts[start:])].append(file)
                index[ending.rpartition(".")[0]].append(file)
            if file.stem.isdecimal() and (number := class_key(file.stem)) != file.stem:
                index[number].append(file)  # A spreadsheet drops an id's leading zeros.
        return index


def _key(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()

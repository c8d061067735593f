"""A table with the name of a picture file for each image."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path

from jaxcnn.data.files import File, list_files
from jaxcnn.data.labels import listing
from jaxcnn.data.readers.cells import LABEL, ROW_NUMBER, class_names
from jaxcnn.data.readers.folders import PICTURES
from jaxcnn.data.readers.part import Part, role_in
from jaxcnn.errors import DataError


def read_file_names(table: File, files: list[File], rows: list[list[str]]) -> Part:
    find = _Finder(table, files)
    width = 1 + max(index for row in rows for index, cell in enumerate(row) if cell)
    rows = [(row + [""] * width)[:width] for row in rows]
    sample = list(zip(*rows[-20:]))
    # Columns that look like file names first, so that the folder need not be searched.
    likely = [i for i in range(width) if sample[i][-1].rpartition(".")[2].lower() in PICTURES]
    place = max(likely or range(width), key=lambda i: len({find(c) and c for c in sample[i]}))
    if not likely and not find(sample[place][-1]):
        raise DataError("Its rows hold neither pixels nor the names of pictures beside it.")
    first = rows[0][place]
    has_header = not find(first) and first.rpartition(".")[2].lower() not in PICTURES
    names = [name.lower() for name in rows.pop(0)] if has_header else ["?"] * width
    others = [i for i in range(width) if i != place and not ROW_NUMBER.fullmatch(names[i])]
    others = [i for i in others if LABEL.fullmatch(names[i])][:1] or others
    if len(others) > 1:
        raise DataError("It does not say which column holds the classes; name that one label.")
    pictures = [find(row[place]) for row in rows]
    if missing := [row[place] or "''" for row, found in zip(rows, pictures) if found is None]:
        raise DataError(f"No picture, or more than one, is named {listing(missing, 50)}.")
    labels = class_names([row[others[0]] for row in rows]) if others else None
    return Part(str(table), role_in(table.name), list(filter(None, pictures)), labels)


class _Finder:
    """Finds the picture at a path from the table, or else the one picture whose path ends so."""

    def __init__(self, table: File, files: list[File]) -> None:
        self.table, self.files, self.folder = table, files, Path(str(table)).parent
        self.is_on_disk = table.content is None

    def __call__(self, name: str) -> File | None:
        name = name.replace("\\", "/").removeprefix("./")
        if self.is_on_disk and len(name) < 255 and (self.folder / name).is_file():
            return File.at(self.folder / name)
        matches = self.by_ending.get(name, [])
        if len(matches) > 1:  # as in train/1.png and test/1.png
            role = role_in(self.table.name)
            matches = [file for file in matches if role in map(role_in, file.parts[:-1])]
        return matches[0] if len(matches) == 1 else None

    @cached_property
    def by_ending(self) -> dict[str, list[File]]:
        is_alone = self.is_on_disk and len(self.files) == 1
        files, index = list_files(self.folder) if is_alone else self.files, defaultdict(list)
        for file in (file for file in files if file.suffix in PICTURES):
            for start in range(len(file.parts)):
                ending = "/".join(file.parts[start:])
                for key in ending, ending.rpartition(".")[0]:
                    index[key].append(file)
        return index

"""A table with a row for each picture file."""

import re
from dataclasses import dataclass
from functools import partial

import numpy as np

from jaxcnn.data.columns import Columns
from jaxcnn.data.files import File
from jaxcnn.data.labels import class_key, is_same_partition, listing
from jaxcnn.data.layout.finder import Finder
from jaxcnn.data.manifest import Choices
from jaxcnn.data.table import Rows, Table, has_picture_suffix, is_number
from jaxcnn.data.words import split_in
from jaxcnn.errors import DataError

_SAMPLE = 20  # rows, by which the column of pictures is chosen
_MOST_COLUMNS = 16  # In a wider table, a column of numbers is taken for pixels, not for names.
_PICTURE_HEADING = re.compile(r"file|image|img|path|name|\bid\b", re.IGNORECASE)


@dataclass(frozen=True)
class PictureTable:
    file: File
    pictures: list[File]
    missing: list[str]  # the cells that name no picture, or more than one
    columns: Columns  # the others, for the rows of `pictures`
    holds_answers: bool  # It is a sample submission, or holds a model's predictions.

    def splits(self) -> tuple[str, np.ndarray]:
        """A phrase that says where the splits come from, and each row's."""
        if found := self.columns.splits:
            return f"the column {found[0]}", found[1]
        return "table names", np.full(len(self.pictures), split_in(self.file.name))

    def labels(
        self, folders: list[str], classes: set[str], is_named: bool, may_guess: bool
    ) -> tuple[str, np.ndarray] | None:
        """A phrase that names the column with the labels, if there is one, and its cells.

        Args:
            folders: The class of each picture's folder, or "".
            classes: The `class_key` of every class folder in the source.
            is_named: Whether the user has said that this table holds the labels.
            may_guess: Whether a column may be taken that nothing marks as the labels.
        """
        columns, in_folders = self.columns, np.array([*map(class_key, folders)])

        def names_folders(cells: np.ndarray) -> bool:
            keys = np.array([*map(class_key, cells.tolist())])
            agrees = (keys == in_folders) | (in_folders == "")
            return len(classes) > 1 and {*keys.tolist()} <= classes and agrees.mean() >= 0.9

        named = columns.named_labels
        found = named or columns.possible_labels
        if matching := {name: cells for name, cells in found.items() if names_folders(cells)}:
            return columns.only_one(matching)
        if not (may_guess or columns.has_sure_labels):
            return None
        if named or is_named or len(classes) < 2 or not all(folders):
            return columns.only_one(found)
        if same := {name: x for name, x in found.items() if is_same_partition(x, folders)}:
            return columns.only_one(same)
        # Beside class folders, several unnamed columns are such things as the corners of boxes.
        if not found or (not columns.has_header and len(columns.cells) > 1):
            return None
        raise DataError(
            f"The classes could be the folders {listing(sorted({*folders}), 4)} (pass "
            f"--labels=folders), or a column of this table (pass --label_column with one of: "
            f"{listing(list(found), 30)})."
        )

    def require_pictures(self) -> None:
        if self.missing:
            raise DataError(
                f"No picture, or more than one, is named {listing(self.missing, 8)}. Mend or "
                "delete those rows. If the pictures are elsewhere, pass their folder as --data "
                "and this table as --labels."
            )


def read_picture_table(file: File, finder: Finder, choices: Choices) -> PictureTable | None:
    """None if the table does not list pictures."""
    table = Table(file)
    if (place := _picture_column(table, finder)) is None:
        return None
    head, rows = table.head, table.rows
    cells = head.cells[:, place].tolist()
    has_suffixes = has_picture_suffix(cells[-1]) or has_picture_suffix(cells[len(cells) // 2])
    is_example = has_picture_suffix if has_suffixes else partial(finder.candidates, table=file)
    first = next((index for index, cell in enumerate(cells) if is_example(cell)), 0)
    top = 0 if table.is_json else _header_index(head, first)
    header, rows = (
        ([], rows[first:]) if top is None else (rows.cells[top].tolist(), rows[top + 1 :])
    )
    if header:
        if _lacks_first_heading(header, place, rows):
            header = ["", *header[:-1]]
        rows = rows[(rows.cells != np.array(header, object)).any(1)]  # Joined files repeat it.
        _refuse_extra_cells(rows, header)
    found = [finder.find(row[place], file, row) for row in rows.cells.tolist()]
    is_found = np.array([picture is not None for picture in found], bool)
    lost = rows[~is_found & ~np.char.startswith(rows.cells[:, 0].astype("U1"), "#")]
    missing = [cell or f"'' (row {n})" for n, cell in zip(lost.numbers, lost.cells[:, place])]
    places = [other for other in range(rows.cells.shape[1]) if other != place]
    others = Rows(rows.numbers, rows.cells[:, places])[is_found]
    columns = Columns(others, places, header, choices)
    is_prediction = header[:3] == ["input", "label", "confidence"]
    holds_answers = is_prediction or bool(re.search("submission|prediction", file.name.lower()))
    return PictureTable(file, list(filter(None, found)), missing, columns, holds_answers)


def _picture_column(table: Table, finder: Finder) -> int | None:
    """The column that names the most different pictures, if it does in most of its rows."""
    head = table.head.cells
    columns = dict(enumerate(head[-_SAMPLE:].T.tolist()))
    enough = max(1, (min(len(head), _SAMPLE) - 2) / 2)  # The sample may have a title and a header.

    def merit(place: int) -> tuple[int, bool]:
        hits = {cell for cell in columns[place] if finder.candidates(cell, table.file)}
        return len(hits), bool(_PICTURE_HEADING.search(" ".join(head[:3, place])))

    # Looking at suffixes first may save searching the folder.
    if likely := [n for n, own in columns.items() if sum(map(has_picture_suffix, own)) >= enough]:
        return max(likely, key=merit) if likely[1:] else likely[0]
    possible = [place for place, cells in columns.items() if len({*cells}) >= enough]
    if len(columns) > _MOST_COLUMNS:
        is_one_hot = np.isin(head[-1], ("0", "1", "0.0", "1.0")).sum() >= len(columns) - 2
        possible = [n for n in possible if (is_one_hot and n < 2) or not is_number(head[-1, n])]
    best = max(possible, key=merit, default=None)
    return best if best is not None and merit(best)[0] >= enough else None


def _header_index(head: Rows, first_example: int) -> int | None:
    """The fullest row above the first example, unless it shares a word with the examples."""
    below = [{*cells} - {""} for cells in head.cells[first_example:].T]
    best, most = None, sum(map(bool, below)) / 2
    for index, row in enumerate(head.cells[:first_example]):
        is_example = any(cell in seen for cell, seen in zip(row, below) if not is_number(cell))
        if (filled := sum(map(bool, row))) >= most and not is_example:
            best, most = index, filled
    return best


def _lacks_first_heading(header: list[str], place: int, rows: Rows) -> bool:
    """R gives no heading to the first column, so that the others stand one place too far left."""
    is_short = not header[-1] and all(header[:-1]) and all(rows.cells[:, -1])
    fits_shifted = place == 0 or _PICTURE_HEADING.search(header[place - 1])
    return bool(is_short and fits_shifted and not _PICTURE_HEADING.search(header[place]))


def _refuse_extra_cells(rows: Rows, header: list[str]) -> None:
    width = 1 + max(place for place, name in enumerate(header) if name)
    is_longer = (rows.cells[:, width:] != "").any(1)
    if is_longer.any() and not is_longer.all():
        raise DataError(
            f"Row {rows.numbers[is_longer.argmax()]} has more cells than the header. "
            "Put quotes around a cell that holds the separator, or give the column a name."
        )

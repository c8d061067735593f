"""The text of a CSV file as lines and cells, and what its cells and column names mean."""

import csv
import itertools
import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from jaxcnn.errors import DataError

LABEL = re.compile(r"labels?|class(es)?|target|category|digit|y|(class|label)[ _]?(name|id)")
ROW_NUMBER = re.compile(r"|id|index|image[ _]?id|unnamed: 0")
_MISSING = re.compile(r"|nan|n/a|null|-?inf|#.*[!?]|#n/a", re.IGNORECASE)


class Line(NamedTuple):
    number: int
    text: str


def separator_and_lines(text: IO[str]) -> tuple[str, Iterator[Line]]:
    """The separator and the lines that hold something, from the first with all its columns."""
    lines = (Line(n, line) for n, line in enumerate(text, 1) if line.strip(' \t\r\n,;"\x1a'))
    head = list(itertools.islice(lines, 20))
    if not head:
        raise DataError("It is empty.")
    separator = max(";\t,", key=lambda mark: np.median([line.text.count(mark) for line in head]))
    filled = [sum(map(bool, row)) for row in split_cells(head, separator)]
    first = next(i for i, count in enumerate(filled) if count >= min(2, max(filled)))
    return separator, itertools.chain(head[first:], lines)


def split_cells(lines: Any, separator: str) -> Iterator[list[str]]:
    rows = csv.reader((line.text for line in lines), delimiter=separator, skipinitialspace=True)
    return ([cell.strip() for cell in row] for row in rows)


def class_names(cells: list[str]) -> np.ndarray:
    def cleaned(cell: str) -> str:
        text = " ".join(cell.split())
        if _MISSING.fullmatch(text):
            raise DataError(
                f"Row {cells.index(cell) + 1} of its images has no label, but {text!r}."
            )
        # Spreadsheets and NumPy write 5 as 5.0 or 5e+00. Digits alone stay, as in 007.
        if is_number(text) and not (text.isascii() and text.isdecimal()):
            number = float(text.replace(",", "."))
            return str(int(number)) if number.is_integer() else text
        return text

    names = {cell: cleaned(cell) for cell in dict.fromkeys(cells)}
    return np.array([names[cell] for cell in cells])


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", cell))

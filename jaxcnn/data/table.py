"""A CSV, text or JSON lines file as cells of text, however a spreadsheet has saved it."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import IO, Any

import numpy as np

from jaxcnn.data.files import PICTURES, File
from jaxcnn.data.text import SPREADSHEETS, encoding_of
from jaxcnn.errors import DataError

TABLES = frozenset(("csv", "tsv", "txt", "jsonl", "ndjson"))
_HEAD_LINES, _HEAD_CHARACTERS = (10, 200), 200_000  # from which a table's form is judged
_SAMPLE_BYTES = 4_000_000  # from which its encoding is
_BATCH_CELLS = 4_000_000
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_stripped = np.frompyfunc(lambda cell: str(cell).strip(" \t\xa0\x1a"), 1, 1)


@dataclass(frozen=True, eq=False)
class Rows:
    numbers: np.ndarray  # as a spreadsheet shows them, from 1
    cells: np.ndarray  # text, by row and column

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, which: Any) -> Rows:
        return Rows(self.numbers[which], self.cells[which])


class Table:
    """Its empty rows are left out. The keys of JSON lines are its row 0."""

    def __init__(self, file: File) -> None:
        self.file, self.is_json = file, file.suffix in ("jsonl", "ndjson")
        with file.unpacked() as source:
            sample = source.read(_SAMPLE_BYTES) + source.readline()
            # A line of UTF-16 ends one byte after its newline.
            sample += source.read(len(sample) % 2 if sample.startswith(b"\xff\xfe") else 0)
            if not (encoding := encoding_of(sample, SPREADSHEETS)):
                raise DataError("It is not text in a usual encoding; save it as CSV UTF-8.")
        self._encoding = encoding
        with self._text() as text:
            least, most = _HEAD_LINES
            lines = [*islice(text, least), *text.readlines(_HEAD_CHARACTERS)][:most]
            self._head_size = len(lines)
            self._lines = [line for line in lines if line.strip(' \t\n,;"\x1a')]
            if not self._lines:
                raise DataError("It is empty.")
        self._separator = self._find_separator()
        # One more than any row should have, so that a longer one can be named.
        self._width = 2 + max(line.count(self._separator) for line in self._lines)

    @cached_property
    def head(self) -> Rows:
        """The first rows, with any title and header among them."""
        return self._rows(self._head_size)

    @cached_property
    def rows(self) -> Rows:
        return self._rows(None)

    def batches(self, skip: int, numeric: list[int]) -> Iterator[tuple[Rows, np.ndarray]]:
        """The rows after the first `skip`, some at a time, with the `numeric` columns apart.

        Those come as numbers if they can, and the `Rows` have the remaining columns.
        """
        others = sorted({*range(self._width)} - {*numeric})
        has_commas = self._separator != "," and "," in "".join(self.head.cells[-3:, numeric].flat)
        size = max(1, _BATCH_CELLS * 3 // max(map(len, self._lines)))
        options = {"decimal": "," if has_commas else ".", "low_memory": False}
        with self._text() as text:
            for frame in self._read_csv(
                text, skiprows=skip, chunksize=size, dtype=dict.fromkeys(others, object),
                na_values={column: ["", "\x1a"] for column in numeric}, **options,
            ):  # fmt: skip
                cells = _stripped(frame[others].fillna("").to_numpy())
                is_filled = (cells != "").any(1) | frame[numeric[:9]].notna().to_numpy().any(1)
                rows = Rows(frame.index.to_numpy() + skip + 1, cells)
                yield rows[is_filled], frame[numeric].to_numpy()[is_filled]

    def _find_separator(self) -> str:
        """The mark that most lines have."""
        lines = [re.sub(r'"[^"]*"', "", line).strip(" \n") for line in self._lines]
        counts = {mark: sum(mark in line for line in lines) for mark in "\t;|,"}
        if 2 * max(counts.values()) >= len(lines):
            return max(counts, key=counts.__getitem__)
        has_one_column = self.file.suffix != "txt" or has_picture_suffix(lines[-1])
        return "\t" if has_one_column else " "

    def _rows(self, most: int | None) -> Rows:
        import pandas as pd

        with self._text() as text:
            if self.is_json:
                frame = pd.read_json(text, lines=True, nrows=most, dtype=False)
                frame = frame.astype(object).where(frame.notna(), "").map(_unlisted)
                cells = np.vstack([frame.columns, frame])
            else:
                cells = self._read_csv(text, nrows=most, dtype=object, na_filter=False).to_numpy()
        cells = _stripped(cells)
        is_filled = cells != ""
        width = 1 + np.flatnonzero(is_filled.any(0)).max(initial=0)
        return Rows(np.arange(len(cells)) + (not self.is_json), cells[:, :width])[is_filled.any(1)]

    def _read_csv(self, text: IO[str], **options: Any) -> Any:
        import pandas as pd

        return pd.read_csv(
            text, sep=self._separator, header=None, names=range(self._width),
            keep_default_na=False, skip_blank_lines=False, skipinitialspace=True, **options,
        )  # fmt: skip

    @contextmanager
    def _text(self) -> Iterator[IO[str]]:
        with self.file.unpacked() as source:
            try:
                with io.TextIOWrapper(source, self._encoding) as text:
                    yield text
            except DataError:
                raise
            except UnicodeError:
                raise DataError("It mixes encodings; save it as CSV UTF-8.") from None
            except (ValueError, TypeError, AttributeError) as error:  # pandas raises all three.
                raise DataError(
                    f"It is not a whole table; save it again. {error}".strip()
                ) from None


def _unlisted(value: Any) -> str:
    return str(value[0] if isinstance(value, list) and len(value) == 1 else value)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def has_picture_suffix(cell: str) -> bool:
    stem, _, suffix = cell.rpartition(".")
    return bool(stem) and suffix.lower() in PICTURES

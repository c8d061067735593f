"""A table with the pixels of an image in each row: in a column each, or all in one cell."""

import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from jaxcnn.data.columns import ID, ROW_NUMBER, Columns, label_rank, require_columns
from jaxcnn.data.files import File, reading
from jaxcnn.data.images import measured
from jaxcnn.data.labels import natural_order
from jaxcnn.data.manifest import Choices, Manifest
from jaxcnn.data.readers import emnist
from jaxcnn.data.readers.rows import is_square, square_shape, unflattened
from jaxcnn.data.storage import cached, chunks, stored
from jaxcnn.data.table import Rows, Table, is_number
from jaxcnn.data.words import split_in
from jaxcnn.errors import DataError

_NUMBERED = re.compile(r"\D*\d+(\D\d+)?")
_LEAST_PIXELS = 9
_WORTH_CACHING = 1_000_000  # bytes
_VERSION = 2  # Raise it when a table would come out differently, to outdate the cache.


class _Form(NamedTuple):
    skip: int  # rows above the first image
    header: list[str]  # empty if there is none
    pixels: list[int]  # their columns in order, or the one column that has them all
    width: int


def read(files: list[File], choices: Choices) -> list[Manifest]:
    suffixes = ("csv", "tsv") if files[1:] else ("csv", "tsv", "txt")
    tables, manifests = [file for file in files if file.suffix in suffixes], []
    for file in [file for file in tables if split_in(file.name)] or tables:
        with reading(file):
            table = Table(file)
            if form := _in_one_cell(table.head) or _in_columns(table.head, choices):
                manifests.append(_manifest(table, form, choices))
            elif not files[1:] and len(table.head) == 1:
                raise DataError("It has only one row, and no examples below that.")
            elif not files[1:]:
                raise DataError("Its rows hold neither pixels nor the names of pictures beside it.")
    return manifests


def _in_one_cell(head: Rows) -> _Form | None:
    for (index, place), cell in np.ndenumerate(head.cells[:, :20]):
        if len(values := _values(cell)) >= _LEAST_PIXELS and all(map(is_number, values)):
            header = head.cells[index - 1].tolist() if index else []
            return _Form(int(head.numbers[index]) - 1, header, [place], head.cells.shape[1])
    return None


def _in_columns(head: Rows, choices: Choices) -> _Form | None:
    filled = (head.cells != "").sum(1)
    if not len(head := head[filled >= max(_LEAST_PIXELS, filled.max() / 2)]):  # without titles
        return None
    names = head.cells[0].tolist()
    # pandas numbers the columns that have no names.
    counts_up = sum(b == str(int(a) + 1) for a, b in itertools.pairwise(names) if a.isdecimal())
    has_header = not is_number(names[len(names) // 2]) or counts_up >= len(names) - 4
    if not len(examples := head.cells[has_header:]):
        raise DataError("It has no rows below its header.")
    is_numeric = np.vectorize(is_number)(examples[:9]).mean(0) > 0.5
    if is_numeric.sum() < _LEAST_PIXELS:
        return None
    pixels = np.flatnonzero(is_numeric).tolist()
    pixels = _by_name(names, pixels, choices) if has_header else pixels
    if is_square(len(pixels) - 1):
        pixels.remove(_label_column(examples, pixels))
    square_shape(len(pixels))
    width = 1 + int(np.flatnonzero((head.cells[:2] != "").any(0)).max())
    return _Form(int(head.numbers[0]) - 1 + has_header, names if has_header else [], pixels, width)


def _by_name(names: list[str], numeric: list[int], choices: Choices) -> list[int]:
    """The pixels' columns. If most are numbered, as pixel0 is, that also gives their order."""
    chosen = {name.lower() for name in (choices.label_column, choices.group_column) if name}

    def is_other(name: str) -> bool:
        is_known = ID.fullmatch(name) or ROW_NUMBER.fullmatch(name) or split_in(name)
        return bool(is_known) or label_rank(name) is not None or name.lower() in chosen

    free = [place for place, name in enumerate(names) if not is_other(name)]
    numbered = [place for place in free if _NUMBERED.fullmatch(names[place])]
    if len(numbered) > len(numeric) / 2:
        return sorted(numbered, key=lambda place: natural_order(names[place]))
    return sorted({*free} & {*numeric})


def _label_column(examples: np.ndarray, columns: list[int]) -> int:
    """With a column too many for a square: the end column that is less like its neighbour."""

    def difference(end: int, neighbour: int) -> float:
        pairs = [pair for pair in examples[:, [end, neighbour]] if all(map(is_number, pair))]
        numbers = [[float(cell.replace(",", ".")) for cell in pair] for pair in pairs]
        a, b = np.clip(numbers or [[0, 0]], -1e30, 1e30).T
        return abs(a.mean() - b.mean()) / (a.std() + b.std() + 0.01)

    return columns[-1] if difference(*columns[:-3:-1]) > difference(*columns[:2]) else columns[0]


def _manifest(table: Table, form: _Form, choices: Choices) -> Manifest:
    images, value_range, phrase, rows = _parsed(table, form)
    columns = Columns(rows, sorted({*range(form.width)} - {*form.pixels}), form.header, choices)
    split_name, splits = columns.splits or ("", np.full(len(rows), split_in(table.file.name)))
    labels = None
    found = choices.needs_labels and columns.only_one(
        columns.named_labels or columns.possible_labels
    )
    if found or split_in(table.file.name) != "test":
        require_columns(choices, list(columns.cells))
    if found:
        labels, phrase = columns.checked(found[1], splits), f"{phrase}; labels from {found[0]}"
    ids = ((name, cells.tolist()) for name, cells in columns.cells.items() if ID.fullmatch(name))
    manifest = Manifest.of_array(
        table.file, images, labels, splits, groups=columns.groups(), value_range=value_range,
        reading=phrase + (split_name and f"; splits from the column {split_name}"),
        ids=next(ids, None),
    )  # fmt: skip
    return emnist.corrected(manifest, table.file.name)


def _parsed(table: Table, form: _Form) -> tuple[np.ndarray, Any, str, Rows]:
    """The images, their value range, how they were read, and the cells of the other columns."""

    def parse(target: IO[bytes]) -> tuple[list[int], list[list[str]]]:
        numbers, cells = [], []
        for rows, pixels in _batches(table, form):
            target.write(pixels.tobytes())
            numbers += rows.numbers.tolist()
            cells += rows.cells.tolist()
        return numbers, cells

    def convert(target: IO[bytes]) -> tuple:
        values, (numbers, cells) = stored(parse)
        images, phrase = unflattened(values.view(np.float32).reshape(len(numbers), -1))
        if len(images) > 3 and images[-1].any() and np.allclose(images[:-1].sum(0), images[-1]):
            raise DataError(f"Row {numbers[-1]} holds the sums of the others; delete it.")
        images, value_range = measured(images)
        for piece in chunks(images):
            target.write(piece.tobytes())
        return images.shape, images.dtype.name, value_range, phrase, numbers, cells

    file = table.file
    if file.size > _WORTH_CACHING:
        content, facts = cached(Path(str(file)).resolve(), (_VERSION, file.version), convert, form)
    else:
        content, facts = stored(convert)
    shape, dtype, value_range, phrase, numbers, cells = facts
    rows = Rows(np.array(numbers), np.array(cells, object))
    return content.view(dtype).reshape(shape), value_range and tuple(value_range), phrase, rows


def _batches(table: Table, form: _Form) -> Iterator[tuple[Rows, np.ndarray]]:
    """The other columns' cells, and rows of float32 pixels."""
    numeric, size = form.pixels if form.pixels[1:] else [], 0
    for rows, values in table.batches(form.skip, numeric):
        cells, beyond = np.split(rows.cells, [form.width - len(numeric)], axis=1)
        if (is_longer := (beyond != "").any(1)).any():
            raise DataError(f"Row {rows.numbers[is_longer.argmax()]} has more cells than the rest.")
        pixels: Any = values
        if not numeric:
            pixels = [*map(_values, cells[:, form.pixels[0]])]
            cells = np.delete(cells, form.pixels[0], axis=1)
        if len(rows):
            size = size or len(pixels[0])
            yield Rows(rows.numbers, cells), _as_floats(pixels, rows.numbers, size)


def _as_floats(rows: Any, numbers: np.ndarray, size: int) -> np.ndarray:
    with suppress(ValueError, OverflowError), np.errstate(over="ignore"):
        if (pixels := np.asarray(rows, np.float32)).shape[1] == size and np.isfinite(pixels).all():
            return pixels
    for number, row in zip(numbers, rows):
        cells = [text for cell in row if (text := str(cell).strip()) not in ("", "nan")]
        if wrong := [cell for cell in cells if not is_number(cell)]:
            raise DataError(f"Row {number} has {wrong[0]!r} for a pixel.")
        if len(cells) != size:
            raise DataError(f"Row {number} has {len(cells):,} pixels, not {size:,}.")
    with np.errstate(over="ignore"):
        return np.array([[str(x).replace(",", ".") for x in row] for row in rows], np.float32)


def _values(cell: str) -> list[str]:
    """Of a cell such as "0 12 255" or "[0, 12, 255]"."""
    return cell.replace(",", " ").strip("[]").split()

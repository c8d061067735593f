"""CSV files: a row of pixels or the name of a picture file for each image, and its label."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from jaxcnn.data.files import File, list_files
from jaxcnn.data.images import as_images
from jaxcnn.data.labels import listing, natural_order
from jaxcnn.data.readers import emnist
from jaxcnn.data.readers.folders import PICTURES
from jaxcnn.data.readers.part import Part, role_in, unflattened
from jaxcnn.data.storage import cached, stored
from jaxcnn.errors import DataError

_LABEL = re.compile(r"labels?|class(es)?|target|category|digit|y|(class|label)[ _]?(name|id)")
_ROW_NUMBER = re.compile(r"|id|index|image[ _]?id|unnamed: 0")
_PIXEL = re.compile(r"\D*\d+(\D\d+)?")
_MISSING = re.compile(r"|nan|n/a|null|-?inf|#.*[!?]|#n/a", re.IGNORECASE)
_WORTH_CACHING = 1_000_000  # bytes


class Line(NamedTuple):
    number: int
    text: str


def read(files: list[File]) -> list[Part]:
    tables = [file for file in files if file.suffix in ("csv", "tsv")]
    # Kaggle puts a sample of answers beside train.csv and test.csv.
    tables = [file for file in tables if "submission" not in file.name.lower()] or tables
    return [_part(file, files) for file in [f for f in tables if role_in(f.name)] or tables]


def _part(file: File, files: list[File]) -> Part:
    with file.unpacked() as source, io.TextIOWrapper(source, "utf-8-sig") as text:
        try:
            separator, lines = _lines(text)
            head = list(itertools.islice(lines, 200))
            rows = list(_cells(head, separator))
            lines = itertools.chain(head, lines)
            is_wide = len(rows[-1]) > 8
            if is_wide and (len(rows) == 1 or all(map(_is_number, rows[-1][2:8]))):
                return _of_pixels(file, rows, lines, separator)
            return _of_file_names(file, files, list(_cells(lines, separator)))
        except UnicodeDecodeError:
            raise DataError("It is not UTF-8 text; save it as CSV UTF-8.") from None
        except csv.Error as error:
            raise DataError(f"It is not a table ({error}); save it as CSV.") from None


def _lines(text: IO[str]) -> tuple[str, Iterator[Line]]:
    """The separator and the lines that hold something, from the first with all its columns."""
    lines = (Line(n, line) for n, line in enumerate(text, 1) if line.strip(' \t\r\n,;"\x1a'))
    head = list(itertools.islice(lines, 20))
    if not head:
        raise DataError("It is empty.")
    separator = max(";\t,", key=lambda mark: np.median([line.text.count(mark) for line in head]))
    filled = [sum(map(bool, row)) for row in _cells(head, separator)]
    first = next(i for i, count in enumerate(filled) if count >= min(2, max(filled)))
    return separator, itertools.chain(head[first:], lines)


def _cells(lines: Any, separator: str) -> Iterator[list[str]]:
    rows = csv.reader((line.text for line in lines), delimiter=separator, skipinitialspace=True)
    return ([cell.strip() for cell in row] for row in rows)


def _of_pixels(file: File, head: list[list[str]], lines: Iterator[Line], separator: str) -> Part:
    names = [name.lower() for name in head[0]]
    # pandas numbers the columns that have no names.
    counts_up = sum(b == str(int(a) + 1) for a, b in itertools.pairwise(names) if a.isdecimal())
    has_header = not _is_number(names[len(names) // 2]) or counts_up >= len(names) - 4
    width = 1 + max(index for row in head for index, cell in enumerate(row) if cell)
    columns = list(range(width))
    if has_header:
        next(lines)
        head = head[1:]
        columns = [i for i, name in enumerate(names[:width]) if not _ROW_NUMBER.fullmatch(name)]
    if not head:
        raise DataError("It has no rows below its header.")
    named = [index for index in columns if has_header and _LABEL.fullmatch(names[index])]
    label = named[0] if named else _label_column(head, columns)
    columns = [index for index in columns if index != label]
    numbered = [index for index in columns if has_header and _PIXEL.fullmatch(names[index])]
    if len(numbered) > len(columns) / 2:  # Then the names say which are pixels, and their order.
        columns = sorted(numbered, key=lambda index: natural_order(names[index]))
    shape = unflattened(np.empty((0, len(columns)))).shape[1:]

    def parse(target: IO[bytes]) -> list[str]:
        labels = []
        while batch := list(itertools.islice(lines, 2000)):
            pixels, cells = _parse(batch, separator, width, columns, label)
            target.write(pixels.tobytes())
            labels += cells
        return labels

    def convert(target: IO[bytes]) -> tuple[list[str], int | None]:
        values, labels = stored(parse)
        images, white = as_images(values.view(np.float16).reshape(-1, *shape))
        target.write(images.data)
        return labels, white

    if file.size > _WORTH_CACHING:
        images, (labels, white) = cached(Path(str(file)).resolve(), file.version, convert)
    else:  # A few dark images do not show their scale, so leave that to the run.
        (values, labels), white = stored(parse), None
        images = values.view(np.float16)
    found = None if label is None else _labels(labels)
    part = Part(str(file), role_in(file.name), images.reshape(-1, *shape), found, white)
    return emnist.corrected(part, file.name)


def _label_column(rows: list[list[str]], columns: list[int]) -> int | None:
    """With a column too many for a square: the end column that is less like its neighbour."""
    if not any(((len(columns) - 1) / channels) ** 0.5 % 1 == 0 for channels in (1, 3)):
        return None

    def difference(end: int, neighbour: int) -> float:
        pairs = [(row[end], row[neighbour]) for row in rows if len(row) > columns[-1]]
        if not all(_is_number(cell) for pair in pairs for cell in pair):
            return np.inf
        a, b = np.array([[float(cell.replace(",", ".")) for cell in pair] for pair in pairs]).T
        return abs(a.mean() - b.mean()) / (a.std() + b.std() + 0.01)

    return columns[-1] if difference(*columns[:-3:-1]) > difference(*columns[:2]) else columns[0]


def _parse(
    lines: list[Line], separator: str, width: int, columns: list[int], label: int | None
) -> tuple[np.ndarray, list[str]]:
    """The pixels, in 16 bits, which hold 0..255 exactly and 0..1 closely enough; and the labels."""
    texts = [line.text.rstrip(f" \n{separator}") for line in lines]
    options: dict[str, Any] = {
        "delimiter": separator,
        "quotechar": '"',
        "comments": None,
        "ndmin": 2,
    }
    try:
        numbers = texts if separator == "," else [text.replace(",", ".") for text in texts]
        converters = dict.fromkeys(set(range(width)) - set(columns), lambda _: 0)
        pixels = np.loadtxt(numbers, np.float32, converters=converters, **options)  # type: ignore[arg-type]
        if pixels.shape[1] != width:
            raise ValueError
    except (ValueError, IndexError):
        for line, row in zip(lines, _cells(map(Line, itertools.count(), texts), separator)):
            if len(row) != width:
                raise DataError(f"Line {line.number} has {len(row)} cells, not {width}.") from None
            if wrong := [row[index] for index in columns if not _is_number(row[index])]:
                raise DataError(f"Line {line.number} has {wrong[0]!r} for a pixel.") from None
        raise DataError(f"The pixels from line {lines[0].number} on are not all numbers.") from None
    cells: Any = [] if label is None else np.loadtxt(texts, object, usecols=label, **options)[:, 0]
    return pixels[:, columns].clip(-6e4, 6e4).astype(np.float16), list(cells)


def _of_file_names(table: File, files: list[File], rows: list[list[str]]) -> Part:
    folder = Path(str(table)).parent
    index: dict[str, list[File]] = {}

    def find(name: str) -> File | None:
        """The picture at that path from the table, or the one picture whose path ends so."""
        name = name.replace("\\", "/").removeprefix("./")
        if table.content is None and len(name) < 255 and (folder / name).is_file():
            return File.at(folder / name)
        if not index:
            index[""] = []
            for file in (
                files if len(files) > 1 or table.content is not None else list_files(folder)
            ):
                for start in range(len(file.parts)) if file.suffix in PICTURES else ():
                    ending = "/".join(file.parts[start:])
                    for key in ending, ending.rpartition(".")[0]:
                        index.setdefault(key, []).append(file)
        matches = index.get(name, [])
        own = [file for file in matches if role_in(table.name) in map(role_in, file.parts[:-1])]
        return (matches if len(matches) == 1 else own if len(own) == 1 else [None])[0]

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
    others = [i for i in range(width) if i != place and not _ROW_NUMBER.fullmatch(names[i])]
    others = [i for i in others if _LABEL.fullmatch(names[i])][:1] or others
    if len(others) > 1:
        raise DataError("It does not say which column holds the classes; name that one label.")
    pictures = [find(row[place]) for row in rows]
    if missing := [row[place] or "''" for row, found in zip(rows, pictures) if found is None]:
        raise DataError(f"No picture, or more than one, is named {listing(missing, 50)}.")
    labels = _labels([row[others[0]] for row in rows]) if others else None
    return Part(str(table), role_in(table.name), list(filter(None, pictures)), labels)


def _labels(cells: list[str]) -> np.ndarray:
    def cleaned(cell: str) -> str:
        text = " ".join(cell.split())
        if _MISSING.fullmatch(text):
            raise DataError(
                f"Row {cells.index(cell) + 1} of its images has no label, but {text!r}."
            )
        # Spreadsheets and NumPy write 5 as 5.0 or 5e+00. Digits alone stay, as in 007.
        if _is_number(text) and not (text.isascii() and text.isdecimal()):
            number = float(text.replace(",", "."))
            return str(int(number)) if number.is_integer() else text
        return text

    names = {cell: cleaned(cell) for cell in dict.fromkeys(cells)}
    return np.array([names[cell] for cell in cells])


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", cell))

"""A table with a row of pixels for each image."""

import itertools
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxcnn.data.files import File
from jaxcnn.data.images import as_images
from jaxcnn.data.labels import natural_order
from jaxcnn.data.readers import emnist
from jaxcnn.data.readers.cells import LABEL, ROW_NUMBER, Line, class_names, is_number, split_cells
from jaxcnn.data.readers.part import Part, role_in, unflattened
from jaxcnn.data.storage import cached, stored
from jaxcnn.errors import DataError

_PIXEL = re.compile(r"\D*\d+(\D\d+)?")
_WORTH_CACHING = 1_000_000  # bytes


def read_pixels(file: File, head: list[list[str]], lines: Iterator[Line], separator: str) -> Part:
    names = [name.lower() for name in head[0]]
    # pandas numbers the columns that have no names.
    counts_up = sum(b == str(int(a) + 1) for a, b in itertools.pairwise(names) if a.isdecimal())
    has_header = not is_number(names[len(names) // 2]) or counts_up >= len(names) - 4
    width = 1 + max(index for row in head for index, cell in enumerate(row) if cell)
    columns = list(range(width))
    if has_header:
        next(lines)
        head = head[1:]
        columns = [i for i, name in enumerate(names[:width]) if not ROW_NUMBER.fullmatch(name)]
    if not head:
        raise DataError("It has no rows below its header.")
    named = [index for index in columns if has_header and LABEL.fullmatch(names[index])]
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
    found = None if label is None else class_names(labels)
    part = Part(str(file), role_in(file.name), images.reshape(-1, *shape), found, white)
    return emnist.corrected(part, file.name)


def _label_column(rows: list[list[str]], columns: list[int]) -> int | None:
    """With a column too many for a square: the end column that is less like its neighbour."""
    if not any(((len(columns) - 1) / channels) ** 0.5 % 1 == 0 for channels in (1, 3)):
        return None

    def difference(end: int, neighbour: int) -> float:
        pairs = [(row[end], row[neighbour]) for row in rows if len(row) > columns[-1]]
        if not all(is_number(cell) for pair in pairs for cell in pair):
            return np.inf
        a, b = np.array([[float(cell.replace(",", ".")) for cell in pair] for pair in pairs]).T
        return abs(a.mean() - b.mean()) / (a.std() + b.std() + 0.01)

    return columns[-1] if difference(*columns[:-3:-1]) > difference(*columns[:2]) else columns[0]


def _parse(
    lines: list[Line], separator: str, width: int, columns: list[int], label: int | None
) -> tuple[np.ndarray, list[str]]:
    """The pixels, in 16 bits, which hold 0..255 exactly and 0..1 closely enough; and the labels."""
    texts = [line.text.rstrip(f" \n{separator}") for line in lines]
    load: Any = partial(np.loadtxt, delimiter=separator, quotechar='"', comments=None, ndmin=2)
    try:
        numbers = texts if separator == "," else [text.replace(",", ".") for text in texts]
        converters = dict.fromkeys(set(range(width)) - set(columns), lambda _: 0)
        pixels = load(numbers, np.float32, converters=converters)
        if pixels.shape[1] != width:
            raise ValueError
    except (ValueError, IndexError):
        for line, row in zip(lines, split_cells(map(Line, itertools.count(), texts), separator)):
            if len(row) != width:
                raise DataError(f"Line {line.number} has {len(row)} cells, not {width}.") from None
            if wrong := [row[index] for index in columns if not is_number(row[index])]:
                raise DataError(f"Line {line.number} has {wrong[0]!r} for a pixel.") from None
        raise DataError(f"The pixels from line {lines[0].number} on are not all numbers.") from None
    cells = [] if label is None else load(texts, object, usecols=label)[:, 0]
    return pixels[:, columns].clip(-6e4, 6e4).astype(np.float16), list(cells)

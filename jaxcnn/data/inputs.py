"""Unlabelled images for a run to classify, from any files and folders."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from jaxcnn.data.files import PICTURES, File, list_files, reading
from jaxcnn.data.labels import listing, natural_order
from jaxcnn.data.manifest import Choices, Manifest
from jaxcnn.data.parallel import each_picture
from jaxcnn.data.preprocess import Preprocess
from jaxcnn.data.readers import idx, read_manifests
from jaxcnn.data.readers.containers import SUFFIXES
from jaxcnn.data.storage import concatenated
from jaxcnn.data.table import TABLES
from jaxcnn.errors import DataError, unreadable
from jaxcnn.files import as_path

log = logging.getLogger(__name__)

Box = tuple[int, ...]
Item = File | Manifest  # a picture, or an array of images


@dataclass(frozen=True, eq=False)
class Inputs:
    names: list[str]  # a file's, followed by [position] if it holds several images
    images: np.ndarray  # as the run takes them
    rows: list[int] | None = None  # for `several`: on which line of its page each symbol stands
    boxes: list[Box] | None = None  # and where: its left, top, right and bottom in the picture
    ids: tuple[str, list[str]] | None = None  # for one CSV of pixels: a heading, and each row's id
    errors: tuple[str, ...] = ()  # a message for each file that could not be read
    prepared: dict[Preprocess, np.ndarray] = field(default_factory=dict)  # `images`, for each run
    files: list[File | None] = field(default_factory=list)  # each image's, if it is a whole picture
    cluttered: np.ndarray | bool = False  # a mask of the pages whose symbol is among other lines
    symbols: np.ndarray | int = 1  # how many each page of handwriting has

    @property
    def blank(self) -> np.ndarray:
        """A mask of the pages on which no handwriting was found."""
        return np.any([way.is_blank(images) for way, images in self.prepared.items()], axis=0)


def find_inputs(sources: Any) -> tuple[list[Item], list[str]]:
    """What the sources hold, and a message for each one that cannot be read."""
    items: list[Item] = []
    errors = []
    for source in sources:
        try:
            items += _items(as_path(source))
        except DataError as error:
            errors.append(str(error))
    return items, errors


def prepare_inputs(
    preprocess: Preprocess, items: list[Item], errors: list[str], several: bool, strict: bool
) -> Inputs:
    """Prepare what `find_inputs` has found. `read_images` describes `several` and `strict`."""
    inputs = (_symbols if several else _images)(items, preprocess, errors := list(errors))
    if errors and (strict or inputs is None):
        raise unreadable(errors)
    if inputs is None:
        raise DataError("Give some pictures, or a table or array of images.")
    return replace(inputs, errors=tuple(errors))


def _items(path: Path) -> Iterator[Item]:
    with reading(path):
        files = list_files(path)
        is_single = len(files) == 1 and path == Path(str(files[0]))
        is_data = is_single and files[0].suffix in (*TABLES, *SUFFIXES, "bin")
        if is_single and not is_data and idx.set_of(path.name) is None:
            yield files[0]  # A picture that is named outright may have any suffix.
        elif pictures := [file for file in files if file.suffix in PICTURES]:
            if others := [file.name for file in files if file.suffix not in PICTURES]:
                log.warning(f"Left out of {path}, as no picture: {listing(others, 5)}.")
            yield from sorted(pictures, key=lambda file: natural_order(str(file)))
        elif found := read_manifests(files, Choices(needs_labels=False)):
            manifest = next((own for own in found if "test" in own.splits), found[0])
            yield from manifest.images if isinstance(manifest.images, list) else [manifest]
        else:
            raise DataError("It holds no pictures, and no table or array of images.")


def _images(items: list[Item], preprocess: Preprocess, errors: list[str]) -> Inputs | None:
    names: list[str] = []
    files: list[File | None] = []
    pages: list[tuple[bool, int]] = []
    arrays = []
    for are_pictures, group in groupby(items, lambda item: isinstance(item, File)):
        own: list = list(group)
        if are_pictures:
            from jaxcnn.data.decoding import read_pictures  # which needs Pillow

            failures: dict[int, str] = {}
            images, found = read_pictures(own, preprocess, failures)
            read = [file for position, file in enumerate(own) if position not in failures]
            arrays.append(images)
            names, files, pages = [*names, *map(str, read)], files + read, pages + found
            errors += failures.values()
        for manifest in () if are_pictures else own:
            try:
                arrays.append(_fitting(manifest, preprocess))
                names += [f"{manifest.origin}[{row}]" for row in range(len(manifest))]
                files, pages = files + [None] * len(manifest), pages + [(False, 1)] * len(manifest)
            except DataError as error:
                errors.append(str(error))
    ids = None
    if (
        len(items) == 1
        and isinstance(table := items[0], Manifest)
        and ".csv" in table.origin.lower()
    ):
        ids = table.ids or ("ImageId", [str(row + 1) for row in range(len(table))])
    if not names:
        return None
    cluttered, symbols = map(np.array, zip(*pages))
    return Inputs(
        names, concatenated(arrays), ids=ids, files=files, cluttered=cluttered, symbols=symbols
    )


def _fitting(manifest: Manifest, preprocess: Preprocess) -> np.ndarray:
    with reading(Path(manifest.origin)):
        if not len(manifest):
            raise DataError("It holds no images.")
        return preprocess.checked(manifest.pixels(preprocess.value_range, preprocess.dtype))


def _symbols(pages: list, preprocess: Preprocess, errors: list[str]) -> Inputs | None:
    from jaxcnn.data.handwriting import ink
    from jaxcnn.data.pictures import in_8_bits

    if (pen := preprocess.pen) is None or not all(isinstance(page, File) for page in pages):
        raise DataError("Reading several symbols takes pictures, and a run for handwriting.")

    def rows_on(content: bytes) -> list[list[tuple[np.ndarray, Box]]]:
        picture, shape = preprocess.decode(content), preprocess.shape
        blank = np.full(shape, 255 * pen.dark, np.uint8), np.array([0, 0, 1, 1])
        rows = ink.rows_of_symbols(in_8_bits(picture.pixels), shape, pen) or [[blank]]
        sides = np.tile(picture.size, 2)
        return [
            [(image, (*np.rint(box * sides).astype(int).tolist(),)) for image, box in row]
            for row in rows
        ]

    names, images, numbers = [], [], []
    boxes: list[Box] = []
    failures: dict[int, str] = {}
    read = [rows for group in each_picture(pages, rows_on, failures=failures) for rows in group]
    errors += failures.values()
    for page, rows in zip([page for n, page in enumerate(pages) if n not in failures], read):
        symbols = [(number, image, box) for number, row in enumerate(rows) for image, box in row]
        names += [f"{page}[{index}]" for index in range(len(symbols))]
        numbers += [number for number, _, _ in symbols]
        images += [image for _, image, _ in symbols]
        boxes += [box for _, _, box in symbols]
    return Inputs(names, np.array(images, preprocess.dtype), numbers, boxes) if names else None

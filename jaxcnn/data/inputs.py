"""Unlabelled images for a run to classify, from any files and folders."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from jaxcnn.data.files import File, list_files, reading
from jaxcnn.data.images import as_images
from jaxcnn.data.labels import listing, natural_order
from jaxcnn.data.load import Source, Taker
from jaxcnn.data.readers import idx, read_parts
from jaxcnn.data.readers.folders import PICTURES
from jaxcnn.data.readers.part import Part
from jaxcnn.data.storage import chunks, joined
from jaxcnn.errors import DataError

log = logging.getLogger(__name__)

_ARRAYS = ("csv", "tsv", "npz", "npy", "mat", "bin")


@dataclass(frozen=True, eq=False)
class Inputs:
    names: list[str]  # a file's, followed by [position] if it holds several images
    images: np.ndarray  # as the run takes them
    rows: list[int] | None = None  # for `several`: on which line of its page each symbol stands
    is_pixel_table: bool = False


def read_images(run: Taker, *sources: Source, several: bool = False) -> Inputs:
    """The images in picture files, folders, archives, tables and arrays, prepared for the run.

    With `several`, each picture is a page, and each separate symbol on it becomes an image.
    """
    found = [item for source in sources for item in _items(Path(source).expanduser())]
    if several:
        return _symbols(found, run)
    names: list[str] = []
    arrays = []
    for are_pictures, group in groupby(found, lambda item: isinstance(item, File)):
        items: list = list(group)
        if are_pictures:
            from jaxcnn.data.decoding import Form, read_pictures

            names += map(str, items)
            arrays.append(read_pictures(items, Form(run.input_shape, run.pen)))
        for part in () if are_pictures else items:
            arrays.append(_fitting(part, run))
            names += [f"{part.origin}[{index}]" for index in range(len(part.images))]
    pieces = (piece for array in arrays for piece in chunks(array))
    images = arrays[0] if len(arrays) == 1 else joined(pieces, run.input_shape)
    is_table = len(found) == 1 and isinstance(found[0], Part) and ".csv" in found[0].origin.lower()
    return Inputs(names, images, is_pixel_table=is_table)


def _items(path: Path) -> Iterator[File | Part]:
    with reading(path):
        files = list_files(path)
        is_single = len(files) == 1 and path == Path(str(files[0]))
        if is_single and files[0].suffix not in _ARRAYS and idx.set_of(path.name) is None:
            yield files[0]  # A picture that is named outright may have any suffix.
        elif pictures := [file for file in files if file.suffix in PICTURES]:
            if others := [file.name for file in files if file.suffix not in PICTURES]:
                log.warning(f"Left out of {path}, as no picture: {listing(others, 5)}.")
            yield from sorted(pictures, key=lambda file: natural_order(str(file)))
        elif parts := read_parts(files):
            part = next((part for part in parts if part.role == "test"), parts[0])
            yield from part.images if isinstance(part.images, list) else [part]
        else:
            raise DataError("It holds no pictures, and no table or array of images.")


def _fitting(part: Part, run: Taker) -> np.ndarray:
    with reading(Path(part.origin)):
        images, _ = as_images(np.asarray(part.images), run.white)
        if not len(images):
            raise DataError("It holds no images.")
        if (shape := images.shape[1:]) != run.input_shape:
            raise DataError(f"Its images have shape {shape}, but the run takes {run.input_shape}.")
    return images


def _symbols(pages: list, run: Taker) -> Inputs:
    from jaxcnn.data import parallel, pictures
    from jaxcnn.data.handwriting import ink

    if (pen := run.pen) is None or not all(isinstance(page, File) for page in pages):
        raise DataError("Reading several symbols takes pictures, and a run for handwriting.")

    shape = run.input_shape  # The run itself stays out of what goes to other processes.

    def rows_on(content: bytes) -> list[list[np.ndarray]]:
        blank = np.full(shape, 255 * pen.dark, np.uint8)
        return ink.rows_of_symbols(pictures.decode(content, ink.SIDE), shape, pen) or [[blank]]

    names, images, numbers = [], [], []
    read = [rows for group in parallel.each_picture(pages, rows_on) for rows in group]
    for page, rows in zip(pages, read):
        symbols = [(number, image) for number, row in enumerate(rows) for image in row]
        names += [f"{page}[{index}]" for index in range(len(symbols))]
        numbers += [number for number, _ in symbols]
        images += [image for _, image in symbols]
    return Inputs(names, np.stack(images), numbers)

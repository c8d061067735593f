"""Pictures that are no examples: second copies of a folder, and segmentation masks."""

import logging
import re
from collections import defaultdict
from collections.abc import Container

import numpy as np

from jaxcnn.data.files import PICTURES, File
from jaxcnn.data.labels import listing
from jaxcnn.data.words import own_words, split_in
from jaxcnn.errors import DataError

log = logging.getLogger(__name__)

_MASK = "masks?|seg|segs|segmentations?|gt|ground ?truth|annotations?|trimaps?|labels?|anno"
_MASK_NAME = re.compile(
    rf"(?:(?:{_MASK})[ _.-](.+)|(.+?)[ _.-](?:{_MASK})(?:[ _-]?\d+)?)", re.IGNORECASE
)


def examples_among(files: list[File]) -> list[File]:
    pictures = [file for file in files if file.suffix in PICTURES]
    return _without_masks(_without_copied_folders(pictures))


def _without_copied_folders(pictures: list[File]) -> list[File]:
    """Of folders with a like name and the same files, only the least deep one's pictures."""
    folders, firsts = defaultdict(list), defaultdict[tuple, list](list)
    for file in pictures:
        folders[file.parts[:-1]].append(file)
    copies = []
    for folder in sorted(filter(None, folders), key=lambda own: (len(own), len(own[-1]))):
        files, splits = folders[folder], frozenset(map(split_in, folder)) - {""}
        rivals = firsts[splits, tuple((file.name, file.size) for file in files)]
        if any(
            folder[-1].casefold().startswith(other[-1].casefold())
            and all(map(_has_same_content, files, folders[other]))
            for other in rivals
        ):
            copies.append(folder)
        else:
            rivals.append(folder)
    if copies:
        names = listing(["/".join(folder) for folder in copies], 3)
        log.warning(f"Left out, as exact copies of other folders: {names}.")
    left_out = set(copies)
    return [file for file in pictures if file.parts[:-1] not in left_out]


def _without_masks(pictures: list[File]) -> list[File]:
    """A mask is named after another picture, and its name or its folder's says what it is."""
    folders = {file.parts[:-1]: file for file in pictures}
    of_masks = {folder for folder, file in folders.items() if _holds_masks(folder, file, folders)}
    if not of_masks and not re.search(_MASK, " ".join(file.name for file in pictures).lower()):
        return pictures
    beside = {(file.parts[:-1], file.stem) for file in pictures}
    stems = {stem for folder, stem in beside if folder not in of_masks}

    def is_mask(file: File) -> bool:
        folder, match = file.parts[:-1], _MASK_NAME.fullmatch(file.stem)
        original = match and (match[1] or match[2])
        if folder in of_masks:
            return file.stem in stems or original in stems
        return (folder, original) in beside

    marks = [*map(is_mask, pictures)]
    if masks := [file.path for file, mark in zip(pictures, marks) if mark]:
        log.warning(f"Left out, as masks of other pictures: {listing(masks, 2)}.")
    return [file for file, mark in zip(pictures, marks) if not mark]


def _holds_masks(folder: tuple[str, ...], sample: File, folders: Container[tuple]) -> bool:
    """Photos of face masks are in such a folder too, but they are not made of even areas."""
    if not any(re.fullmatch(_MASK, " ".join(own_words(name))) for name in folder):
        return False
    if any((*folder[:-1], name) in folders for name in ("images", "Images", "img", "imgs")):
        return True
    from jaxcnn.data.pictures import decode  # which needs Pillow

    try:
        with sample.open() as source:
            pixels = decode(source.read()).pixels
    except OSError, DataError:  # It is reported when all are decoded.
        return False
    counts = np.unique(pixels, return_counts=True)[1]
    return bool(np.sort(counts)[-12:].sum() > 0.8 * pixels.size)


def _has_same_content(first: File, second: File) -> bool:
    try:
        with first.open() as one, second.open() as other:
            return one.read() == other.read()
    except OSError:  # It is reported when it is decoded.
        return False

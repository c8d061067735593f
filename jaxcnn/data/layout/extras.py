"""Pictures that are no examples: second copies of a folder, and segmentation masks."""

import logging
import re
from collections import defaultdict

from jaxcnn.data.files import PICTURES, File
from jaxcnn.data.labels import listing
from jaxcnn.data.words import own_words, split_in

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
    """A mask is named after another picture, and it or its folder says what it is."""
    folders = {file.parts[:-1] for file in pictures}
    of_masks = {
        own for own in folders if any(_holds_masks(own[: n + 1], folders) for n in range(len(own)))
    }
    if not of_masks and not re.search(_MASK, " ".join(x.name for x in pictures).lower()):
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


def _holds_masks(folder: tuple[str, ...], folders: set[tuple[str, ...]]) -> bool:
    """In a set of faces, `mask` beside `no_mask` or `face` is a class."""
    if not re.fullmatch(_MASK, words := " ".join(own_words(folder[-1]))) or words == "seg":
        return False
    depth = len(folder) - 1
    siblings = {own[depth] for own in folders if own[:depth] == folder[:-1] and own[depth:]}
    others = [own_words(name) for name in siblings if own_words(name) not in ((), (words,))]
    return not others if words == "mask" else not any("mask" in "".join(own) for own in others)


def _has_same_content(first: File, second: File) -> bool:
    try:
        with first.open() as one, second.open() as other:
            return one.read() == other.read()
    except OSError:  # It is reported when it is decoded.
        return False

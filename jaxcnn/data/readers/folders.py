"""Pictures in a folder for each class, perhaps inside a folder for each split."""

import logging
from collections import defaultdict
from pathlib import Path

from jaxcnn.data.files import File
from jaxcnn.data.labels import listing
from jaxcnn.data.readers.part import ROLES, Part

log = logging.getLogger(__name__)

_SUFFIXES = "jpg jpeg jpe jfif png webp tif tiff bmp gif pbm pgm ppm pnm jp2 tga avif heic heif"
PICTURES = frozenset(_SUFFIXES.split())


def read(files: list[File]) -> list[Part]:
    pictures = [file for file in files if file.suffix in PICTURES]
    depth = _wrapping({file.parts[:-1] for file in pictures})
    inside = _by_folder(pictures, depth)
    splits = {name: _by_folder(inside[name], depth + 1) for name in inside if name.lower() in ROLES}
    # A folder named train or test is a class like any other if it has no folders of its own.
    if not any(splits.values()):
        has_table = any(file.suffix in ("csv", "tsv") for file in files)
        if has_table and len(inside.keys() - splits.keys()) < 2:
            return []
        splits = {"": inside}
    parts = [
        Part(
            str(Path(files[0].root, *pictures[0].parts[:depth], name)),
            ROLES.get(name.lower(), ""),
            [file for members in classes.values() for file in members],
            [label for label, members in classes.items() for _ in members],
        )
        for name, classes in splits.items()
        if classes
    ]
    if parts and len(files) > sum(len(part.images) for part in parts):
        used = {file.parts for part in parts for file in part.images}
        others = ["/".join(file.parts) for file in files if file.parts not in used]
        log.warning(f"Left out, as no picture or in no class's folder: {listing(others, 5)}.")
    return parts


def _wrapping(folders: set[tuple[str, ...]]) -> int:
    """How many levels merely wrap the data: one folder, with further folders in it."""
    depth = 0
    while True:
        deeper = {folder for folder in folders if len(folder) > depth}
        names = {folder[depth] for folder in deeper}
        if len(names) != 1 or names.pop().lower() in ROLES or max(map(len, deeper)) == depth + 1:
            return depth
        depth += 1


def _by_folder(files: list[File], depth: int) -> dict[str, list[File]]:
    groups = defaultdict(list)
    for file in files:
        if len(file.parts) > depth + 1:
            groups[file.parts[depth].strip()].append(file)
    return groups

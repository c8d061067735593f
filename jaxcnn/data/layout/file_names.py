"""Classes at the start of file names, as in cat.0.jpg, crazing_12.jpg or 3_0815.png."""

import re
from collections import Counter

from jaxcnn.data.files import File
from jaxcnn.data.labels import class_key
from jaxcnn.data.words import GENERIC, split_in, without_split, words_in

_TO_FIRST_NUMBER = re.compile(r"(\d{1,3})[ _.-]+.*\d.*|(\D+?)[ _.(-]*\d+(?:[\W_].*)?")
_TO_LAST_NUMBER = re.compile(r"(\D.*?)[ _.(-]+\d+\)?")
# How cameras and programs name their files.
_CAMERA_WORDS = "app cam camera clip dji dsc dscf dscn frame gopr pxl scan screenshot video whats"
_NO_CLASS = GENERIC | {*_CAMERA_WORDS.split(), "test", "val"}


def class_starts(files: list[File]) -> list[str]:
    """For each, the text before its number, or "" if that could be no class."""
    short, long = (
        [_start(pattern, file) for file in files] for pattern in (_TO_FIRST_NUMBER, _TO_LAST_NUMBER)
    )
    # The number in boeing_737_1 or obj3_1 is part of the class, but not that in cat_017_1.
    count = len({*short})
    is_long = look_like_classes(long) and (count == 1 or count < len({*long}) <= 2 * count)
    return long if is_long else short


def possible_starts(file: File) -> list[str]:
    """Every reading of one name, the longest first."""
    return [without_split(file.stem), _start(_TO_LAST_NUMBER, file), _start(_TO_FIRST_NUMBER, file)]


def name_split(file: File) -> str:
    """The split that stands beside the class in a name such as train_cat_1.jpg."""
    return split_in(file.stem) if without_split(file.stem) != file.stem else ""


def look_like_classes(starts: list[str]) -> bool:
    """Nearly every picture has one, and there are several pictures for each."""
    counts = Counter(map(class_key, filter(None, starts)))
    return len(counts) > 1 and counts.total() >= max(0.95 * len(starts), 3 * len(counts))


def _start(pattern: re.Pattern, file: File) -> str:
    match = pattern.fullmatch(without_split(file.stem))
    start = match[match.lastindex or 0] if match else ""
    words = words_in(start)
    return "" if words and _NO_CLASS.issuperset(words) else start

"""Classes at the start of file names, as in cat.0.jpg, crazing_12.jpg or 3_0815.png."""

import re
from collections import Counter

from jaxcnn.data.files import File
from jaxcnn.data.labels import class_key
from jaxcnn.data.words import GENERIC, SPLITS, words_in

_START = re.compile(r"(\d{1,3})[ _.-]+\w.*|(\D+?)[ _.(-]+\d+(?:[\W_].*)?|(\D{2,}?)\d+(?:[\W_].*)?")
# How cameras and programs name their files.
_NO_CLASS = {
    "dsc",
    "dscf",
    "dscn",
    "pxl",
    "gopr",
    "dji",
    "screenshot",
    "frame",
    "scan",
    "whats",
    "app",
}


def name_start(file: File) -> str:
    """The text before the picture's number, or "" if that could be no class."""
    if not (match := _START.fullmatch(file.stem)):
        return ""
    start = match[1] or match[2] or match[3]
    words = set(words_in(start))
    return "" if words and not words - GENERIC - _NO_CLASS - (SPLITS.keys() - {"train"}) else start


def look_like_classes(starts: list[str]) -> bool:
    """Nearly every picture has one, and there are several pictures for each."""
    counts = Counter(map(class_key, filter(None, starts)))
    return len(counts) > 1 and counts.total() >= max(0.95 * len(starts), 3 * len(counts))

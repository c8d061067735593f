"""MNIST's IDX files: a big-endian header with the shape, then one byte for each value."""

import re

import numpy as np

from jaxcnn.data.files import File
from jaxcnn.data.labels import listing
from jaxcnn.data.manifest import Choices, Manifest
from jaxcnn.data.readers import emnist
from jaxcnn.data.readers.rows import read_values
from jaxcnn.data.words import split_in
from jaxcnn.errors import DataError, FileError

_NAME = re.compile(r"(.*?)(train|test|t10k|)[-_.]?(images|labels|)[-.]idx(\d)-ubyte(\.gz)?", re.I)


def read(files: list[File], choices: Choices) -> list[Manifest]:
    """Each file of images, with the labels that are named like it."""
    found: dict[tuple[str, str, bool], File] = {}
    named = [(file, match) for file in files if (match := _NAME.fullmatch(file.name))]
    # The least deep file wins, and an unpacked one over its .gz.
    for file, match in sorted(named, key=lambda pair: (len(pair[0].parts), pair[0].parts)):
        first = found.setdefault((match[1].lower(), match[2].lower(), match[4] == "1"), file)
        if len(first.parts) == len(file.parts) and first.parts[:-1] != file.parts[:-1]:
            raise DataError(f"Both {first} and {file} could be meant. Give one's folder.")
    if len(sets := sorted({prefix for prefix, _, _ in found})) > 1:
        raise DataError(
            f"It holds several data sets ({listing([name.strip('-_') for name in sets])}). "
            "Give one set's file of training images."
        )
    manifests = []
    for (prefix, split, is_labels), file in found.items():
        other = found.get((prefix, split, not is_labels))
        if other is None and (is_labels or len(found) > 1):
            needed = "images-idx3" if is_labels else "labels-idx1"
            raise FileError(f"{file}: It needs {prefix}{split}-{needed}-ubyte (or .gz) beside it.")
        if not is_labels:
            arrays = _array(file), other and _array(other)
            manifest = Manifest.of_array(file, *arrays, split_in(split), reading="IDX files")
            manifests.append(emnist.corrected(manifest, file.name))
    return manifests


def set_of(name: str) -> str | None:
    """What the IDX files of one data set have in common."""
    return match[1].lower() if (match := _NAME.fullmatch(name)) else None


def _array(file: File) -> np.ndarray:
    with file.unpacked() as source:
        magic = source.read(4)
        if len(magic) < 4 or magic[:3] != b"\0\0\x08" or not 1 <= magic[3] <= 4:
            raise DataError("It is not an IDX file of bytes.")
        shape = tuple(int.from_bytes(source.read(4)) for _ in range(magic[3]))
        if 0 in shape:
            raise DataError("It is empty or cut short; fetch it again.")
        return read_values(source, shape, np.dtype(np.uint8))

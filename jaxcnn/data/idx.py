"""MNIST's IDX files: a big-endian header with the shape, then one byte for each value."""

import gzip
import re
import zlib
from math import prod
from pathlib import Path

import numpy as np

from jaxcnn.data.dataset import Dataset
from jaxcnn.errors import DataError

FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
NAME = re.compile(r"(.*)[-.](idx\d-ubyte)(\.gz)?", re.IGNORECASE)


def read_idx_folder(folder: Path) -> Dataset:
    """The four FILES in `folder`, gzipped or not, with a hyphen or a full stop before `idx`."""
    found = {
        f"{match[1]}-{match[2]}".lower(): path
        for path in sorted(folder.iterdir(), reverse=True)
        if path.is_file() and (match := NAME.fullmatch(path.name))
    }
    if missing := [name for name in FILES if name not in found]:
        raise DataError(f"A folder of IDX files needs {', '.join(missing)} (or the same as .gz).")
    return Dataset.from_arrays(*(read_idx(found[name]) for name in FILES))


def read_idx(path: Path) -> np.ndarray:
    with path.open("rb") as raw:
        # Browsers unpack downloads without renaming them, so the name does not tell.
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        try:
            magic = file.read(4)
            if len(magic) < 4 or magic[:3] != b"\0\0\x08" or not 1 <= magic[3] <= 4:
                raise DataError(f"{path.name} is not an IDX file of bytes.")
            shape = tuple(int.from_bytes(file.read(4)) for _ in range(magic[3]))
            # Piece by piece, so that neither a false header nor a huge file can exhaust memory.
            content = bytearray()
            while len(content) <= prod(shape) and (piece := file.read(1 << 20)):
                content += piece
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise DataError(f"{path.name} is damaged ({error}); fetch it again.") from None
    if len(content) != prod(shape) or not content:
        raise DataError(
            f"{path.name} does not hold the {prod(shape):,} values of shape {shape} that its "
            "header promises: it is cut short or damaged; fetch it again."
        )
    return np.frombuffer(content, np.uint8).reshape(shape)

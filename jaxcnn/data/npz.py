"""NumPy's `.npz` files, with the keys that Keras uses."""

import zlib
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from jaxcnn.data.dataset import Dataset
from jaxcnn.errors import DataError

KEYS = ("x_train", "y_train", "x_test", "y_test")


def read_npz(path: Path) -> Dataset:
    return Dataset.from_arrays(*read_arrays(path, *KEYS))


def read_arrays(path: Path, *keys: str) -> list[np.ndarray]:
    try:
        with path.open("rb") as raw, np.lib.npyio.NpzFile(raw, allow_pickle=False) as file:
            held = file.files
            arrays = [file[key] for key in keys if key in held]
    except (BadZipFile, EOFError, MemoryError, ValueError, zlib.error) as error:
        raise DataError(
            f"It is not a whole .npz file of plain arrays ({error}); save it again with "
            "numpy.savez, from arrays of numbers or strings."
        ) from None
    if len(arrays) < len(keys):
        raise DataError(
            f"It needs the arrays {', '.join(keys)}, but has {', '.join(held) or 'none'}."
        )
    return arrays

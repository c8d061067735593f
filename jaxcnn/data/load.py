"""Finding the reader for a name or a path."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxcnn.data import idx, npz
from jaxcnn.data.dataset import Dataset, as_images
from jaxcnn.data.download import DOWNLOADS, fetch
from jaxcnn.errors import DataError

BUILT_IN = ("mnist-mini", "digits5x5")
NAMES = (*BUILT_IN, *DOWNLOADS)


def load_data(source: str | os.PathLike[str] = "mnist-mini") -> Dataset:
    """A data set by one of the NAMES, or from a folder of IDX files or an `.npz` file.

    >>> data = load_data("mnist-mini")
    >>> data.train.images.shape, len(data.test), data.classes[:3]
    ((8000, 28, 28, 1), 2000, ('0', '1', '2'))
    """
    if not isinstance(source, str) or source not in NAMES:
        path = Path(source).expanduser()
        return replace(_read(path), source=str(path.resolve()))
    if source in BUILT_IN:
        return replace(_read(Path(__file__).parent / "builtin" / f"{source}.npz"), source=source)
    data, classes = _read(fetch(source)), DOWNLOADS[source].classes
    return Dataset(
        replace(data.train, classes=classes), replace(data.test, classes=classes), source
    )


def load_inputs(path: Path, shape: tuple[int, ...]) -> tuple[list[str], np.ndarray]:
    """The names and images in a picture file, an IDX file or an `.npz` file's x_test.

    A picture is brought to `shape`; arrays must have it already.
    """
    with _naming(path):
        if path.suffix.lower() == ".npz":
            images = as_images(*npz.read_arrays(path, "x_test"))
        elif idx.NAME.fullmatch(path.name):
            images = as_images(idx.read_idx(path))
        else:
            from jaxcnn.data.pictures import read_picture

            return [str(path)], read_picture(path, shape)[None]
        if images.shape[1:] != shape:
            raise DataError(f"Its images have shape {images.shape[1:]}, but the run takes {shape}.")
    return [f"{path}[{index}]" for index in range(len(images))], images


def _read(path: Path) -> Dataset:
    with _naming(path):
        if path.is_dir():
            return idx.read_idx_folder(path)
        if path.suffix.lower() == ".npz" and path.exists():
            return npz.read_npz(path)
        raise DataError(
            f"{'This kind of file is not read' if path.exists() else 'There is no such data'}. "
            f"Give a folder of IDX files, an .npz file or one of {', '.join(NAMES)}."
        )


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    except OSError as error:
        raise DataError(f"{error.filename or path}: {error.strerror or error}.") from None

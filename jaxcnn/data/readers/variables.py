"""Named arrays, in NumPy's `.npz` and `.npy` files and MATLAB's `.mat` files."""

import logging
import zipfile
from typing import IO, Any

import numpy as np

from jaxcnn.data.files import File, reading
from jaxcnn.data.labels import listing
from jaxcnn.data.readers.part import ROLES, Part, read_values, role_in, unflattened, words_in
from jaxcnn.errors import DataError

log = logging.getLogger(__name__)

_IMAGES = {"x", "image", "images", "imgs", "data", "features"}
_LABELS = {"y", "label", "labels", "target", "targets"}


def read(files: list[File]) -> list[Part]:
    return [part for file in files if file.suffix in ("npz", "npy", "mat") for part in _parts(file)]


def _parts(file: File) -> list[Part]:
    with reading(file), file.open() as source:
        arrays = _matlab(source) if file.suffix == "mat" else _numpy(source, file.suffix)
        images, labels = (
            {role_in(name): array for name, array in arrays.items() if _subject(name) in kind}
            for kind in (_IMAGES, _LABELS)
        )
        if not images:
            raise DataError(
                "It needs arrays named like x_train and y_train, or images and labels, "
                f"but has {listing(list(arrays)) or 'none'}."
            )
        parts = []
        for role, x in images.items():
            y = labels.get(role)
            if file.suffix == "mat":
                x, y = _from_matlab(x, y)
            x = unflattened(x) if x.ndim == 2 else x
            parts.append(Part(str(file), role or role_in(file.name), x, y))
        return parts


def _subject(name: str) -> str:
    """What is left of a name without its role, such as x of x_train."""
    return " ".join(word for word in words_in(name) if word not in ROLES)


def _numpy(source: IO[bytes], suffix: str) -> dict[str, Any]:
    try:
        if suffix == "npy":
            return {"images": _npy(source)}
        with zipfile.ZipFile(source) as archive:
            members = {name.removesuffix(".npy"): name for name in archive.namelist()}
            return {
                name: _npy(archive.open(member)) if _subject(name) in _IMAGES | _LABELS else None
                for name, member in members.items()
            }
    except (zipfile.BadZipFile, ValueError) as error:
        raise DataError(
            f"It is not a whole .{suffix} file of plain arrays ({str(error).rstrip('.')}); "
            "save it again with NumPy, from arrays of numbers or strings."
        ) from None


def _npy(source: IO[bytes]) -> np.ndarray:
    """`numpy.load` would need all of the array in memory."""
    npy = np.lib.format
    is_first = npy.read_magic(source) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
    shape, by_columns, dtype = read_header(source)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which are never opened")
    values = read_values(source, shape[::-1] if by_columns else shape, dtype)
    return values.T if by_columns else values


def _matlab(source: IO[bytes]) -> dict[str, np.ndarray]:
    from scipy.io import loadmat

    try:
        variables = loadmat(source)
    except NotImplementedError:
        raise DataError(
            "It is in MATLAB's format 7.3; save it again with the option -v7."
        ) from None
    except Exception:  # SciPy raises errors of every kind.
        raise DataError("It is damaged or no MATLAB file; save it with the option -v7.") from None
    return {name: value for name, value in variables.items() if isinstance(value, np.ndarray)}


def _from_matlab(x: np.ndarray, y: Any) -> tuple[np.ndarray, Any]:
    """With the images along the first axis. MATLAB's stacks have them along the last."""
    if y is not None and y.dtype == object:  # a cell array of names
        y = np.array([str(np.squeeze(cell)) for cell in y.ravel()])
    counts = () if y is None else (y.size,) if 1 in y.shape else y.shape
    first_fits, last_fits = len(x) in counts, x.shape[-1] in counts
    is_rows = x.ndim == 2 and (first_fits or not last_fits)
    # N×H×W, saved from Python, has as many labels as a stack only if it is not square.
    is_stack = x.ndim > 2 and (last_fits or not first_fits) and (x.ndim < 4 or x.shape[2] <= 4)
    if is_stack:
        x = np.moveaxis(x, -1, 0)
    elif x.ndim == 2 and not is_rows:
        x = x.T
    if y is None:
        return x, y
    y = np.char.strip(y) if y.dtype.kind == "U" else y if len(y) == len(x) else y.T
    if x.ndim == 4 and y.size == len(x) and np.isin(y, range(1, 11)).all() and 10 in y:
        log.warning("As in SVHN, the label 10 is read as the digit 0.")
        y = y % 10
    return x, y

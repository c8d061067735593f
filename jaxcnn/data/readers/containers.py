"""The arrays in a NumPy, MATLAB or HDF5 file, by name. Nothing is ever unpickled."""

import zipfile
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from jaxcnn.data.files import File
from jaxcnn.data.readers.rows import read_values
from jaxcnn.data.storage import chunks, joined
from jaxcnn.errors import DataError

HDF5 = ("h5", "hdf5", "hdf")
SUFFIXES = ("npz", "npy", "mat", *HDF5)

Arrays = dict[str, Any]
Wanted = Callable[[str], bool]


def read_arrays(file: File, is_wanted: Wanted) -> Arrays:
    """Arrays that are not wanted are None. The one array of an .npy file is named ""."""
    with file.open() as source:
        if file.suffix in HDF5:
            return _hdf5(source, is_wanted)
        return (
            _matlab(source, is_wanted)
            if file.suffix == "mat"
            else _numpy(source, file.suffix, is_wanted)
        )


def _numpy(source: IO[bytes], suffix: str, is_wanted: Wanted) -> Arrays:
    try:
        if suffix == "npy":
            return {"": _npy(source)}
        with zipfile.ZipFile(source) as archive:
            members = {name.removesuffix(".npy"): name for name in archive.namelist()}
            return {
                name: _npy(archive.open(member)) if is_wanted(name) else None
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


def _matlab(source: IO[bytes], is_wanted: Wanted) -> Arrays:
    from scipy.io import loadmat

    try:
        variables = loadmat(source)
    except NotImplementedError:  # Format 7.3 is HDF5.
        return _hdf5(source, is_wanted, is_matlab=True)
    except Exception:  # SciPy raises errors of every kind.
        raise DataError("It is damaged or no MATLAB file; save it again.") from None

    def plain(array: np.ndarray) -> np.ndarray:
        if array.dtype == object:  # a cell array of names
            array = np.array([str(np.squeeze(cell)) for cell in array.ravel()])
        return np.char.strip(array) if array.dtype.kind == "U" else array

    arrays = {name: value for name, value in variables.items() if isinstance(value, np.ndarray)}
    return {name: plain(array) if is_wanted(name) else None for name, array in arrays.items()}


def _hdf5(source: IO[bytes], is_wanted: Wanted, is_matlab: bool = False) -> Arrays:
    import h5py

    def values(dataset: Any) -> np.ndarray:
        if dataset.external or dataset.is_virtual:
            raise DataError(f"Its array {dataset.name} lies in other files; save it whole.")
        if h5py.check_string_dtype(dataset.dtype):
            return np.array(dataset.asstr("utf-8", "replace")[()], str)
        if h5py.check_ref_dtype(dataset.dtype):  # MATLAB's cell array
            return np.array([str(values(file[own]).squeeze()) for own in dataset[()].ravel()])
        if dataset.attrs.get("MATLAB_class") == b"char":
            return np.array(["".join(map(chr, row)).strip() for row in dataset[()].T])
        if dataset.nbytes > max(10**9, 2000 * dataset.id.get_storage_size()):
            raise DataError(f"Its array {dataset.name} is mostly missing; save it again.")
        array = joined(chunks(dataset), dataset.shape[1:], dataset.dtype)
        return array.T if is_matlab else array  # MATLAB's axes are stored in reverse.

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.ndim and not name.startswith("#"):
            arrays[name] = values(item) if is_wanted(name) else None

    arrays: Arrays = {}
    try:
        with h5py.File(source) as file:
            file.visititems(visit)
    except (OSError, KeyError, RuntimeError) as error:
        raise DataError(f"It is damaged or not HDF5 ({error}); fetch or save it again.") from None
    return arrays

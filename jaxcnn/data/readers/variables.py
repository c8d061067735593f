"""Named arrays, in NumPy's `.npz` and `.npy` files, MATLAB's `.mat` files, and HDF5."""

import logging
from typing import NamedTuple

import numpy as np

from jaxcnn.data.columns import require_columns
from jaxcnn.data.files import File, reading
from jaxcnn.data.labels import as_names, listing
from jaxcnn.data.manifest import Choices, Manifest
from jaxcnn.data.readers.containers import HDF5, SUFFIXES, read_arrays
from jaxcnn.data.readers.rows import is_square, unflattened
from jaxcnn.data.words import SPLITS, split_in, words_in
from jaxcnn.errors import DataError

log = logging.getLogger(__name__)

_IMAGES = {"x", "image", "images", "img", "imgs", "data", "features"}
_LABELS = {"y", "label", "labels", "target", "targets"}
_CLASSES = {"classes", "list classes", "class names", "label names"}


class _Variable(NamedTuple):
    file: File
    name: str
    array: np.ndarray

    @property
    def split(self) -> str:
        return split_in(self.name) or split_in(self.file.name)


def read(files: list[File], choices: Choices) -> list[Manifest]:
    if not (files := [file for file in files if file.suffix in SUFFIXES]):
        return []
    label_names = {_subject(choices.label_column or "y")}
    label_names |= set() if choices.insists_on("label_column") else _LABELS
    group_names = {_subject(choices.group_column)} if choices.group_column else set()
    variables, names = _variables(files, label_names, {*_IMAGES, *_CLASSES, *group_names})
    if not (images := [own for own in variables if _subject(own.name) in _IMAGES]):
        raise DataError(
            "It needs arrays named like x_train and y_train, or images and labels, "
            f"but has {listing(names) or 'none'}."
        )
    require_columns(choices, list({name: 0 for name in (*names, *map(_subject, names)) if name}))
    has_labels = any(_subject(own.name) in label_names for own in variables)
    others = [name for name in names if _subject(name) not in _IMAGES]
    if others and not has_labels and choices.needs_labels:
        raise DataError(
            "Cannot tell which array holds the labels. "
            f"Pass --label_column with one of: {listing(others)}."
        )
    with_images = {str(own.file) for own in images}

    def partner(x: _Variable, subjects: set[str]) -> _Variable | None:
        """For the same split: in the same file, or else in one that has no images itself."""
        found = [own for own in variables if _subject(own.name) in subjects]
        found = [own for own in found if own.split == x.split or subjects is _CLASSES]
        inside = [own for own in found if own.file is x.file]
        found = inside or [own for own in found if str(own.file) not in with_images]
        if found[1:] and subjects is label_names and choices.needs_labels:
            options = listing([f"{own.name} in {own.file.name}" for own in found])
            raise DataError(f"The labels could be {options}. Pass --label_column with one.")
        return next(iter(found), None)

    manifests = []
    for x in images:
        with reading(x.file):
            y, groups = partner(x, label_names), partner(x, group_names)
            pixels, phrase = _by_image(x, y)
            classes = partner(x, _CLASSES) if x.file.suffix in HDF5 else None
            is_alone = sum(own.file is x.file for own in images) == 1
            manifest = Manifest.of_array(
                x.file, pixels, y and _labels(x, y, len(pixels), classes), x.split,
                variable="" if is_alone else x.name,
                groups=groups and as_names(groups.array.ravel()),
                reading=f"{phrase} from {x.name}" + (f" with labels from {y.name}" if y else ""),
            )  # fmt: skip
        manifests.append(manifest)
    return manifests


def _variables(
    files: list[File], label_names: set[str], other_names: set[str]
) -> tuple[list[_Variable], list[str]]:
    """The arrays that have one of those names, and the names of all."""
    variables: list[_Variable] = []
    names: list[str] = []
    for file in files:
        with reading(file):
            arrays = read_arrays(
                file, lambda name: _subject(name) in {*label_names, *other_names, "arr"}
            )
        if list(arrays) in ([""], ["arr_0"]):  # Only the file has a name.
            (array,) = arrays.values()
            is_labels = array.ndim < 3 and not label_names.isdisjoint(words_in(file.stem))
            arrays = {min(label_names) if is_labels else "images": array}
        variables += [_Variable(file, name, x) for name, x in arrays.items() if x is not None]
        names += arrays
    return variables, names


def _by_image(x: _Variable, y: _Variable | None) -> tuple[np.ndarray, str]:
    """With the images along the first axis, and a phrase that says how they were read."""
    array, is_matlab = np.atleast_1d(x.array), x.file.suffix == "mat"
    counts = () if y is None else (y.array.size,) if 1 in y.array.shape else y.array.shape
    first_fits, last_fits = len(array) in counts, array.shape[-1] in counts
    if array.ndim != 2:
        # MATLAB's stacks have the images along the last axis, unless they were saved from Python.
        may_be_stack = is_matlab and (array.ndim == 3 or (array.ndim == 4 and array.shape[2] <= 4))
        is_stack = may_be_stack and (last_fits or not first_fits)
        return np.moveaxis(array, -1, 0) if is_stack else array, "images"
    if y is None:
        last_fits = is_square(len(array)) and not is_square(array.shape[1])
    if first_fits or not last_fits:
        return unflattened(array)
    images, phrase = unflattened(array.T)
    phrase = phrase.replace("rows", "columns")
    # MATLAB's image(:) runs down an image's columns.
    return (images.swapaxes(1, 2), f"{phrase} in MATLAB's order") if is_matlab else (images, phrase)


def _labels(x: _Variable, y: _Variable, count: int, classes: _Variable | None) -> np.ndarray:
    labels = np.atleast_1d(y.array)
    labels = (
        labels.ravel() if labels.size == count else labels if len(labels) == count else labels.T
    )
    is_like_svhn = x.file.suffix == "mat" and x.array.ndim == 4 and labels.ndim == 1
    if is_like_svhn and np.isin(labels, range(1, 11)).all() and 10 in labels:
        log.warning("As in SVHN, the label 10 is read as the digit 0.")
        labels = labels % 10
    has_names = classes is not None and classes.array.dtype.kind == "U"
    if classes and has_names and np.isin(labels, range(classes.array.size)).all():
        return classes.array.ravel()[as_names(labels).astype(int)]
    return labels


def _subject(name: str) -> str:
    """What is left of a name without its split, such as x of train_set_x."""
    words = words_in(name.rpartition("/")[2])
    return " ".join(word for word in words if word not in SPLITS and word != "set")

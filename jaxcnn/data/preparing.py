"""From manifests to splits: decoding the pictures, and deciding the value range."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxcnn.data.files import File, reading
from jaxcnn.data.images import UNIT, Range, extremes, range_around
from jaxcnn.data.labels import listing, number_classes
from jaxcnn.data.manifest import Manifest
from jaxcnn.data.preprocess import Preprocess, Size
from jaxcnn.data.sources import Examples
from jaxcnn.data.split import Split
from jaxcnn.data.storage import chunks, concatenated, joined

log = logging.getLogger(__name__)


def read_splits(
    examples: Examples, path: Path, form: Preprocess | Size, may_be_deep: bool = False
) -> tuple[dict[str, Split], Preprocess | None]:
    """The images of each split; and for picture files, how they were prepared.

    Args:
        examples: From `find_examples`. The first split decides the value range.
        path: Where they were found.
        form: How to prepare pictures; or their size, to choose the rest by the pictures.
        may_be_deep: Whether deep pictures get a value range of their own, whatever `form` says.
    """
    manifests = [own for group in examples.values() for own in group]
    if isinstance(manifests[0].images, np.ndarray):
        return _of_arrays(examples, form), None
    from jaxcnn.data.decoding import read_cached, usual_form  # which needs Pillow

    files = [file for own in manifests for file in own.images]

    def choose() -> Preprocess:
        if isinstance(form, Size):
            return usual_form(files, form)
        is_deep = may_be_deep and usual_form(files, Size(1)).dtype == "float32"
        return replace(form, dtype="float32", value_range=None) if is_deep else form

    subject, way = (path.resolve(), list(examples)), (form, may_be_deep)
    images, originals = read_cached(subject, files, choose, way, isinstance(form, Size))
    is_deep = originals["is_deep"] > 0
    if isinstance(form, Preprocess) and form.dtype == images.dtype.name:
        used = form
    elif images.dtype == np.uint8:
        used = Preprocess(images.shape[1:])
    else:
        images, used = _with_value_range(images, is_deep, training=len(manifests[0]))
    if used.dtype == "uint8" and not used.pen:
        _tell_of_flattened([files[row] for row in np.flatnonzero(is_deep)])
    ends = np.cumsum([sum(map(len, own)) for own in examples.values()])[:-1]
    parts = zip(examples.items(), np.split(images, ends), np.split(originals, ends))
    return {name: _split(own, x, used.value_range, facts) for (name, own), x, facts in parts}, used


def _split(
    manifests: list[Manifest], images: np.ndarray, value_range: Range | None,
    originals: np.ndarray | None = None,
) -> Split:  # fmt: skip
    labels, classes = number_classes(np.concatenate([own.labels for own in manifests]))
    names = np.concatenate([own.names for own in manifests])
    known = [own.groups for own in manifests if own.groups is not None]
    groups = np.concatenate(known) if known else None
    return Split(images, labels, classes, value_range, names, groups, originals)


def _with_value_range(
    images: np.ndarray, is_deep: np.ndarray, training: int
) -> tuple[np.ndarray, Preprocess]:
    """Measure the range on the deep ones among the first `training` pictures, and apply it."""
    rows = np.flatnonzero(is_deep[:training] if is_deep[:training].any() else is_deep)
    ends = np.array([extremes(part) for part in chunks(images, rows)])
    value_range = range_around(float(ends.min()), float(ends.max()))
    preprocess = Preprocess(images.shape[1:], value_range=value_range, dtype="float32")
    if is_deep.all() and value_range != UNIT:
        return images, preprocess
    as_decoded = (x if deep else x.astype(np.uint8) for x, deep in zip(images, is_deep))
    return joined(map(preprocess.pixels, as_decoded), preprocess.shape, np.float32), preprocess


def _tell_of_flattened(files: list[File]) -> None:
    if files:
        log.warning(
            "The training pictures have 8 bits, so these deeper ones are read as a viewer shows "
            f"them: {listing([*map(str, files)], 2)}."
        )


def _of_arrays(examples: Examples, form: Preprocess | Size) -> dict[str, Split]:
    first, *others = (own for group in examples.values() for own in group)
    with reading(Path(first.origin)):
        if isinstance(form, Preprocess) and form.dtype == "float32":
            images, value_range = first.pixels(form.value_range, form.dtype), form.value_range
        else:
            images, value_range = first.measured()
    pixels: dict[Manifest, np.ndarray] = {first: images}
    for own in others:
        with reading(Path(own.origin)):
            pixels[own] = own.pixels(value_range, images.dtype)
    return {
        name: _split(manifests, concatenated([pixels[own] for own in manifests]), value_range)
        for name, manifests in examples.items()
    }

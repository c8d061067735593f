"""The probabilities that a run, or several as an ensemble, gives to arrays or files."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcnn.data.dataset import Split
from jaxcnn.data.images import as_images
from jaxcnn.data.inputs import read_images
from jaxcnn.data.labels import listing
from jaxcnn.errors import DataError, RunError
from jaxcnn.inference.forward import compute
from jaxcnn.inference.run import Run


def predict(run: Run | Sequence[Run], images: Any) -> np.ndarray:
    """The probability of each of `run.classes`, one row for each image.

    `images` is N×H×W or NHWC, in 0..255 or as floats in 0..1; a single image is a batch of one.
    It may also be a split, or a path or a list of paths as for `read_images`.
    Several runs are averaged.
    """
    first = leader(run)
    if not isinstance(images, np.ndarray):
        images = _as_array(first, images)
    if isinstance(run, Run):
        return compute(run, _fitted(run, images))
    each = (predict(own, images)[:, [*map(own.classes.index, first.classes)]] for own in run)
    return np.asarray(sum(each) / len(run))


def leader(runs: Run | Sequence[Run]) -> Run:
    """The run, or the first of several, which must agree in their classes and their inputs."""
    if isinstance(runs, Run):
        return runs
    if not runs or not all(isinstance(run, Run) for run in runs):
        raise RunError("Give a run, as from jc.fit or jc.load, or a list of them.")
    for run in runs:
        if odd := sorted({*run.classes} ^ {*runs[0].classes}):
            raise RunError(f"These runs make no ensemble: not all know {listing(odd)}.")
        if run.input_shape != runs[0].input_shape:
            shapes = f"{runs[0].input_shape} and {run.input_shape}"
            raise RunError(f"These runs make no ensemble: they take images of shapes {shapes}.")
    return runs[0]


def _as_array(run: Run, images: Any) -> np.ndarray:
    if isinstance(images, Split):
        return images.images
    items = images if isinstance(images, list | tuple) else [images]
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        return read_images(run, *items).images
    return np.asarray(images)


def _fitted(run: Run, images: np.ndarray) -> np.ndarray:
    if images.shape in (run.input_shape, run.input_shape[:2]):
        images = images[None]
    if images.dtype != np.uint8 or images.shape[1:] != run.input_shape:
        images, _ = as_images(images, run.white)
    if images.shape[1:] != run.input_shape:
        raise DataError(
            f"The run takes images of shape {run.input_shape}, not {images.shape[1:]}. "
            "Only picture files are resized."
        )
    return images

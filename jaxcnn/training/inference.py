"""Using a trained run: probabilities for images, and accuracy on labelled ones."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from jaxcnn.data.dataset import Split, as_images
from jaxcnn.errors import DataError
from jaxcnn.training.forward import compute
from jaxcnn.training.run import Run


@dataclass(frozen=True)
class Evaluation:
    accuracy: float  # from 0 to 1
    count: int


def predict(run: Run, images: ArrayLike) -> np.ndarray:
    """The probability of each of `run.classes`, one row for each image.

    `images` is N×H×W or NHWC, in 0..255 or as floats in 0..1. A single image is a batch of one.
    """
    images = np.asarray(images)
    if images.shape in (run.input_shape, run.input_shape[:2]):
        images = images[None]
    images = as_images(images)
    if images.shape[1:] != run.input_shape:
        raise DataError(f"The run takes images of shape {run.input_shape}, not {images.shape[1:]}.")
    return compute(run, images)


def evaluate(run: Run, split: Split) -> Evaluation:
    """How many of the labelled images the run gets right. Classes are matched by name."""
    if not isinstance(split, Split) or not len(split):
        raise DataError(f"evaluate takes some labelled images, such as data.test, not {split!r}.")
    labels = split.relabelled(run.classes).labels
    right = predict(run, split.images).argmax(axis=1) == labels
    return Evaluation(float(right.mean()), len(split))

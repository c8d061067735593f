"""The probabilities that a run, or several as an ensemble, gives to arrays or files."""

import os
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from jaxcnn.data.inputs import Inputs, find_inputs, prepare_inputs
from jaxcnn.data.labels import listing
from jaxcnn.data.sources import Source
from jaxcnn.data.split import Split
from jaxcnn.errors import RunError
from jaxcnn.inference.forward import compute
from jaxcnn.inference.run import Run


def predict(run: Run | Sequence[Run], images: Any) -> np.ndarray:
    """The probability of each of `run.classes`, one row for each image.

    Args:
        run: A run; or several, which are averaged, with the classes in the first one's order.
        images: N×H×W or NHWC, on the scale of the training images; a single image is a batch of
            one. Or a split, or a path or a list of paths as for `read_images`.
    """
    if isinstance(run, Run) and isinstance(images, np.ndarray):
        return compute(run, prepared(run, images))
    runs, items = members(run), images if isinstance(images, list | tuple) else [images]
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        return averaged(runs, (own.images for own in read_for_each(runs, items)))
    return averaged(runs, (prepared(own, images) for own in runs))


def members(runs: Run | Sequence[Run]) -> Sequence[Run]:
    """A run, or several that agree in their classes, as a list."""
    if isinstance(runs, Run):
        return [runs]
    if not isinstance(runs, Sequence) or not runs or not all(isinstance(x, Run) for x in runs):
        raise RunError("Give a run, as from jc.fit or jc.load, or a list of them.")
    for run in runs:
        if odd := sorted({*run.classes} ^ {*runs[0].classes}):
            raise RunError(f"These runs make no ensemble: not all know {listing(odd)}.")
    return runs


def read_for_each(
    runs: Sequence[Run], sources: Sequence[Source], several: bool = False, strict: bool = True
) -> list[Inputs]:
    """As `read_images`, in each run's own way."""
    found = find_inputs(sources)
    prepare = cache(lambda preprocess: prepare_inputs(preprocess, *found, several, strict))
    each = [prepare(run.preprocess) for run in runs]
    # An array may have the shape of only some of the runs.
    errors = [{*inputs.errors} for inputs in each]
    if disputed := set.union(*errors) - set.intersection(*errors):
        raise RunError(min(disputed))
    return each


def averaged(runs: Sequence[Run], batches: Iterable[np.ndarray]) -> np.ndarray:
    """The mean of the runs' probabilities, each for the images that were prepared for it."""
    if len(runs) == 1:
        return compute(runs[0], *batches)
    total: Any = 0
    for run, images in zip(runs, batches):
        position = {name: index for index, name in enumerate(run.classes)}
        total += compute(run, images)[:, [position[name] for name in runs[0].classes]]
    return np.asarray(total / len(runs))


def prepared(run: Run, images: Any) -> np.ndarray:
    """An array or a split, as the run takes it."""
    preprocess = run.preprocess
    if isinstance(images, Split):
        return preprocess.checked(images.rescaled(preprocess.value_range, preprocess.dtype).images)
    images = np.asarray(images)
    if images.shape in (run.input_shape, run.input_shape[:2]):
        images = images[None]
    is_ready = images.dtype == np.uint8 and preprocess.dtype == "uint8"
    return images if is_ready and images.shape[1:] == run.input_shape else preprocess.arrays(images)

"""What a run, or several as an ensemble, says of arrays or files."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcnn.data.inputs import Inputs, find_inputs, prepare_inputs
from jaxcnn.data.labels import listing
from jaxcnn.data.split import Split
from jaxcnn.data.storage import chunks
from jaxcnn.errors import RunError, require_type
from jaxcnn.files import PathLike
from jaxcnn.model.backbone import pools_stages
from jaxcnn.model.graph import to_graph
from jaxcnn.run.calibration import log_softmax
from jaxcnn.run.run import Run

Runs = Run | Sequence[Run]
_CHUNK_BYTES = 40_000_000  # of images, whose features are held in memory at once


def predict(run: Runs, images: Any) -> np.ndarray:
    """The probability of each of `run.classes`, in a row for each image.

    Args:
        run: A run; or several, which are averaged, with the classes in the first one's order.
        images: N×H×W or NHWC, on the scale of the training images; a single image is a batch of
            one. Or a split, a path, a list of paths, or the result of `read_images`.
    """
    if isinstance(run, Run) and isinstance(images, np.ndarray):
        return run.probabilities(prepared(run, images))
    runs = members(run)
    images = _read_paths(runs, images)
    return averaged(runs, [images] * len(runs))


class Answers(NamedTuple):
    probabilities: np.ndarray  # as from `predict`
    unfamiliar: np.ndarray  # a mask of the images that are unlike the training images


def classify(run: Runs, images: Any) -> Answers:
    """As `predict`, but also tell which images are unlike those that the run was trained on.

    Args:
        run: A run, or several as an ensemble, in which the majority decides what is unfamiliar.
        images: Arrays, a split or paths, as for `predict`.
    """
    runs = members(run)
    images = _read_paths(runs, images)
    probabilities, masks = zip(*(_judged(own, prepared(own, images)) for own in runs))
    votes = [mask for mask in masks if mask is not None] or [np.zeros(len(probabilities[0]))]
    unfamiliar = np.mean(votes, axis=0) > 0.5
    if isinstance(images, Inputs):
        unfamiliar |= images.blank | images.cluttered
    return Answers(_mean(runs, probabilities), unfamiliar)


def embed(run: Run, images: Any) -> np.ndarray:
    """The features that a run's head classifies, in a row for each image.

    Args:
        run: The network. Its head is its last `Dense` or `Conv`, whose input is flattened.
        images: Arrays, a split or paths, as for `predict`.
    """
    require_type(run, Run, "jc.load(folder) or jc.pretrained()")
    return run.features(prepared(run, _read_paths(run, images)))


def read_images(
    run: Runs, *sources: PathLike, several: bool = False, strict: bool = True
) -> Inputs:
    """Read unlabelled images, and prepare them as the run's training images were.

    Args:
        run: The run that is to take them, or several as an ensemble.
        *sources: The paths of pictures, folders, archives, tables and arrays.
        several: Whether each picture is a page, on which each separate symbol becomes an image.
        strict: Whether a file that cannot be read is an error. Otherwise it is left out, and
            named in the result's `errors`.
    """
    ways, found = dict.fromkeys(own.preprocess for own in members(run)), find_inputs(sources)
    each = [prepare_inputs(way, *found, several, strict) for way in ways]
    # An array may have the shape of only some of the runs.
    errors = [{*inputs.errors} for inputs in each]
    if disputed := set.union(*errors) - set.intersection(*errors):
        raise RunError(min(disputed))
    prepared = {way: inputs.images for way, inputs in zip(ways, each)}
    # Only a run for handwriting examines the pages.
    examined = next((inputs for way, inputs in zip(ways, each) if way.pen), each[0])
    return replace(examined, images=each[0].images, prepared=prepared)


def members(runs: Runs) -> Sequence[Run]:
    """A run, or several that agree in their classes, as a list."""
    if isinstance(runs, Run):
        return [runs]
    if not isinstance(runs, Sequence) or not runs or not all(isinstance(x, Run) for x in runs):
        raise RunError("Give a run, as from jc.fit or jc.load, or a list of them.")
    for run in runs:
        if odd := sorted({*run.classes} ^ {*runs[0].classes}):
            raise RunError(f"These runs make no ensemble: not all know {listing(odd)}.")
    return runs


def averaged(runs: Sequence[Run], inputs: Sequence[Any], cached: bool = False) -> np.ndarray:
    """The mean of the runs' probabilities, each for its own images."""
    each = (run.probabilities(prepared(run, images), cached) for run, images in zip(runs, inputs))
    return _mean(runs, each)


def prepared(run: Run, images: Any) -> np.ndarray:
    """An array, a split or images that were read, as the run takes them."""
    preprocess = run.preprocess
    if isinstance(images, Inputs):
        return preprocess.checked(images.prepared.get(preprocess, images.images))
    if isinstance(images, Split):
        return preprocess.checked(images.rescaled(preprocess.value_range, preprocess.dtype).images)
    images = np.asarray(images)
    if images.shape in (run.input_shape, run.input_shape[:2]):
        images = images[None]
    is_ready = images.dtype == np.uint8 and preprocess.dtype == "uint8"
    return images if is_ready and images.shape[1:] == run.input_shape else preprocess.arrays(images)


def _read_paths(run: Runs, images: Any) -> Any:
    items = images if isinstance(images, list | tuple) else [images]
    are_paths = items and all(isinstance(item, str | os.PathLike) for item in items)
    return read_images(run, *items) if are_paths else images


def _mean(runs: Sequence[Run], each: Iterable[np.ndarray]) -> np.ndarray:
    total: Any = 0
    for run, probabilities in zip(runs, each):
        position = {name: index for index, name in enumerate(run.classes)}
        total += probabilities[:, [position[name] for name in runs[0].classes]]
    return np.asarray(total / len(runs))


def _judged(run: Run, images: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """One run's probabilities, and its mask of unfamiliar images if it can tell."""
    if run.familiarity is None or not len(images):
        return run.probabilities(images), None
    parts = []
    for part in chunks(images, size=_CHUNK_BYTES):
        description = run.description(part)
        if pools_stages(run.model) and len(run.tta) == 1:  # The backbone need not run twice.
            head = jax.device_get(run.params[to_graph(run.model)[-1].name])
            probabilities = np.exp(log_softmax(description @ head["w"] + head.get("b", 0)))
        else:
            probabilities = run.probabilities(part)
        parts.append((probabilities, run.familiarity.excess(description, probabilities) > 0))
    return np.concatenate([x for x, _ in parts]), np.concatenate([x for _, x in parts])

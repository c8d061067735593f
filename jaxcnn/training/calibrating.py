"""The option `calibrate`, after steps of training: honest confidence, and what is familiar."""

from dataclasses import replace

import jax
import numpy as np

from jaxcnn.data.dataset import Dataset
from jaxcnn.layers import GlobalMaxPool, GlobalMeanPool
from jaxcnn.model.backbone import has_head, head_start
from jaxcnn.model.graph import to_graph
from jaxcnn.model.summary import summarize
from jaxcnn.run.calibration import best_scale
from jaxcnn.run.familiarity import MOST_IMAGES, Familiarity
from jaxcnn.run.run import Run
from jaxcnn.training.batches import sample

_LEAST_HELD_OUT, _MOST_HELD_OUT = 10, 2000
_MOST_WORK = 1e12  # multiply-adds to spend on the training images' features


def calibrated(run: Run, data: Dataset) -> Run:
    """Fit the run's temperature and the limit of the familiar to the validation images."""
    if data.val is None or len(data.val) < _LEAST_HELD_OUT or not has_head(to_graph(run.model)):
        return run
    val = data.val[np.sort(np.random.default_rng(0).permutation(len(data.val))[:_MOST_HELD_OUT])]
    probabilities = run.probabilities(val.images, cached=True)
    # An average over views is not the softmax of any logits, so that takes a second round.
    for _ in range(_has_logits(run) * min(2, len(run.tta))):
        run = _sharpened(run, best_scale(np.log(probabilities + 1e-30), val.labels))
        probabilities = run.probabilities(val.images, cached=True)

    count = np.clip(_MOST_WORK / summarize(run.model, run.input_shape).work, 100, MOST_IMAGES)
    images = sample(data.train.images, int(count))
    if (features := run.description(images, cached=True)) is None:
        return run
    overlaid = run.description(_overlaid(images, pen.dark)) if (pen := run.preprocess.pen) else None
    familiarity = Familiarity.fit(features, overlaid)
    signs = familiarity.signs(run.description(val.images, cached=True), probabilities)
    return replace(run, familiarity=familiarity.with_limit(signs))


def _has_logits(run: Run) -> bool:
    """Whether a factor on the head's weights is a factor on the logits of a softmax."""
    graph = to_graph(run.model)
    after_head = {type(node.layer) for node in graph[head_start(graph) + 1 :]}
    return run.loss != "squared_error" and after_head <= {GlobalMeanPool, GlobalMaxPool}


def _sharpened(run: Run, scale: float) -> Run:
    """The factor goes into the head's weights, so that `apply` and an export have it too."""
    graph = to_graph(run.model)
    name = graph[head_start(graph)].name
    head = {key: np.float32(scale) * np.asarray(x) for key, x in run.params[name].items()}
    return replace(run, params=run.params | {name: jax.device_put(head)})


def _overlaid(images: np.ndarray, is_dark: bool) -> np.ndarray:
    """Each symbol with another on top of it, of which half are upside down."""
    others = np.roll(images, 1, axis=0)
    others[::2] = others[::2, ::-1]
    return np.asarray((np.minimum if is_dark else np.maximum)(images, others))

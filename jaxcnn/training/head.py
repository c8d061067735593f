"""The option `solve_head`: a run's last layer, fitted to its backbone's features without steps."""

import logging
import time
from dataclasses import replace

import jax
import numpy as np

from jaxcnn.config import Config
from jaxcnn.data.dataset import Dataset
from jaxcnn.data.findings import doubted
from jaxcnn.errors import ModelError
from jaxcnn.layers import Dense
from jaxcnn.model.backbone import pools_stages, split_head
from jaxcnn.model.graph import Subgraph
from jaxcnn.run.familiarity import cross_validated
from jaxcnn.run.features import cached_forward
from jaxcnn.run.forward import Outputs
from jaxcnn.run.run import Metrics, Run
from jaxcnn.training import ridge
from jaxcnn.training.losses import resolved_weights

log = logging.getLogger(__name__)

_GLARING_ODDS = 10  # against a label, from which training remarks on it


def with_solved_head(run: Run, config: Config, data: Dataset) -> Run:
    """The run with a new head. Its history is one record, of step 0, from cross-validation."""
    started, (backbone, head) = time.perf_counter(), split_head(run.model)
    if not (backbone and type(last := head[-1].layer) is Dense and last.bias):
        raise ModelError("solve_head needs a model that ends in a Dense with a bias, after others.")
    train, features = data.train, backbone_features(run, config, data)
    weights = resolved_weights(config.class_weights, train) or [1.0] * len(data.classes)
    penalties = [config.ridge] if config.ridge else ridge.PENALTIES
    solved = ridge.solve(features, train.labels, data.train_groups, weights, penalties)
    if not np.isfinite(solved.w).all():
        raise ModelError("The head cannot be solved. If you gave --ridge, give a larger one.")

    w, b, state = solved.w, solved.b, {}
    if head[1:]:  # Its batch norm standardises the features.
        moments = {"mean": solved.mean, "variance": solved.variance, "count": np.float32(1)}
        params = {head[0].name: {"gain": np.ones_like(solved.mean), "b": 0 * solved.mean}}
        state = {head[0].name: moments}
    else:
        w = w / np.sqrt(solved.variance + ridge.EPSILON)[:, None]
        params, b = {}, b - solved.mean @ w
    params, state = jax.device_put((params | {head[-1].name: {"w": w, "b": b}}, state))
    run = replace(run, params=run.params | params, state=run.state | state)
    if config.calibrate and pools_stages(run.model):
        familiarity, _ = cross_validated(
            features, ridge.assign_folds(train.labels, data.train_groups)
        )
        # In prediction it is given the features as the batch norm has standardised them.
        deviation = np.sqrt(solved.variance + ridge.EPSILON)
        moments = {"mean": familiarity.mean - solved.mean, "deviation": familiarity.deviation}
        familiarity = familiarity._replace(**{name: x / deviation for name, x in moments.items()})
        run = replace(run, familiarity=familiarity)
    history = _history(solved, train.labels)
    if count := (solved.is_scored & doubted(solved.held_out, train.labels, _GLARING_ODDS)).sum():
        log.info(f"Doubting {count:,} of the training labels; `jaxcnn audit` lists them.")
    return replace(run, history=history, seconds=time.perf_counter() - started)


def backbone_features(run: Run, config: Config, data: Dataset) -> np.ndarray:
    """Of the training images."""
    backbone, images = Subgraph(split_head(run.model)[0]), data.train.images
    outputs = Outputs(run.preprocess.kept_range, dtype=config.dtype)
    return cached_forward(backbone, run.params, run.state, images, outputs, data.test.images)


def _history(solved: ridge.LinearHead, labels: np.ndarray) -> tuple[Metrics, ...]:
    if not len(rows := np.flatnonzero(solved.is_scored)):
        return ()
    loss = -float(solved.held_out[rows, labels[rows]].mean())
    accuracy = float(np.mean(solved.held_out[rows].argmax(1) == labels[rows]))
    log.info(
        f"Solved the head with a ridge of {solved.penalty:g}. In cross-validation it gets "
        f"{accuracy:.1%} of the training images right."
    )
    return (Metrics(0, 0.0, loss, accuracy),)

"""A linear classifier of fixed features, solved exactly by ridge regression on one-hot targets.

On a backbone's features that is as accurate as logistic regression. It needs no iterations, so
cross-validation can afford to choose its penalty and to calibrate its probabilities.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from math import sqrt
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve

from jaxcnn.data.storage import chunks, release
from jaxcnn.errors import ModelError
from jaxcnn.run.calibration import best_scale_and_biases, log_softmax
from jaxcnn.run.sharding import padded

FOLDS = 5
PENALTIES = 0.03, 0.2, 1.0  # for features whose squares add up to 1 on average
EPSILON = 1e-5  # added to each feature's variance, as in batch norm
MOST_UNKNOWNS = 16_384  # The matrix of the equations has this many rows and columns.
_USUAL_SCALE = 8.0  # from scores to logits, when there is too little data to cross-validate
_MOST_SCORES = 1_000_000  # to calibrate on
_CHUNK_ROWS = 1024


class LinearHead(NamedTuple):
    """logits = (features − mean) / √(variance + EPSILON) · w + b"""

    mean: np.ndarray
    variance: np.ndarray
    w: np.ndarray
    b: np.ndarray
    penalty: float
    held_out: np.ndarray  # each example's log-probabilities, from the folds that it is not in
    is_scored: np.ndarray  # False where those folds have nothing of its class


def solve(
    features: np.ndarray, labels: np.ndarray, groups: np.ndarray, class_weights: Sequence[float],
    penalties: Sequence[float] = PENALTIES,
) -> LinearHead:  # fmt: skip
    """Fit the features, which may be on a disk. Examples with equal `groups` stay in one fold."""
    if min(features.shape) > MOST_UNKNOWNS:
        raise ModelError(
            f"A head is solved for at most {MOST_UNKNOWNS:,} features or images, but there are "
            f"{features.shape[1]:,} and {len(features):,}. Pool the maps first, or train by steps."
        )
    weights, folds = np.array(class_weights, np.float32)[labels], assign_folds(labels, groups)
    targets = np.eye(len(class_weights), dtype=np.float32)[labels]
    in_fold = np.eye(FOLDS)[folds].T @ targets
    is_scored = (in_fold.sum(0) - in_fold)[folds, labels] * weights > 0
    with jax.default_matmul_precision("highest"):
        form = _Dual if len(features) <= features.shape[1] else _Primal
        problem = form(_Standardized(features), targets, weights, folds)
        trials = [_Trial.of(problem, labels, is_scored, penalty) for penalty in penalties]
        best = min(trials, key=lambda trial: trial.loss)
        coefficients = best.scale * problem.coefficients(best.penalty)
    w, b = coefficients[:-1] / sqrt(features.shape[1]), coefficients[-1] + best.biases
    moments = problem.rows.mean, problem.rows.variance
    return LinearHead(*moments, w, b.astype(np.float32), best.penalty, best.held_out, is_scored)


def assign_folds(labels: np.ndarray, groups: np.ndarray, count: int = FOLDS) -> np.ndarray:
    """Deal the groups out in turn, class by class, so that every fold has some of each class."""
    _, first, numbers = np.unique(groups, return_index=True, return_inverse=True)
    return np.asarray(labels[first].argsort(kind="stable").argsort()[numbers] % count)


class _Standardized:
    """Rows of features with an average length of 1, and a last column of ones for the bias."""

    def __init__(self, features: np.ndarray) -> None:
        self.features, count = features, len(features)
        self.mean = np.asarray(sum(x.sum(0, float) for x in chunks(features)) / count, np.float32)
        squares = sum(np.square(x - self.mean).sum(0, float) for x in chunks(features))
        self.variance = np.asarray(squares / count, np.float32)

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        deviation = np.sqrt((self.variance + EPSILON) * self.features.shape[1])
        scaled = (self.features[rows] - self.mean) / deviation
        return np.pad(scaled, ((0, 0), (0, 1)), constant_values=1)

    def in_chunks(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start in range(0, len(rows), _CHUNK_ROWS):
            yield (own := rows[start : start + _CHUNK_ROWS]), self[own]
            release(self.features)


class _Dual:
    """For fewer examples than features: one unknown for each example, (X Xᵀ + λ) a = Y."""

    def __init__(self, rows: _Standardized, targets: Any, weights: Any, folds: Any) -> None:
        self.rows, self.targets, self.weights, self.folds = rows, targets, weights, folds
        self.kernel = _products(rows[:])

    def held_out_scores(self, penalty: float) -> np.ndarray:
        scores = np.empty_like(self.targets)
        for fold in range(FOLDS):
            is_held = self.folds == fold
            _, fitted = _solve_dual(self.kernel, self.targets, self.weights * ~is_held, penalty)
            scores[is_held] = np.asarray(fitted)[is_held]
        return scores

    def coefficients(self, penalty: float) -> np.ndarray:
        alphas, _ = _solve_dual(self.kernel, self.targets, self.weights, penalty)
        return np.asarray(self.rows[:].T @ np.asarray(alphas))


class _Primal:
    """For more examples than features: (XᵀX + λ) w = XᵀY, whose sums need little memory."""

    def __init__(self, rows: _Standardized, targets: Any, weights: Any, folds: Any) -> None:
        self.rows, self.targets, self.weights, self.folds = rows, targets, weights, folds
        width, self.sums = rows.features.shape[1] + 1, []
        for fold in range(FOLDS):
            total = jnp.zeros((width, width + targets.shape[1]), jnp.float32)
            for own, x in rows.in_chunks(np.flatnonzero(folds == fold)):
                chunk = (padded(array, _CHUNK_ROWS) for array in (x, targets[own], weights[own]))
                total = _add_products(total, *chunk).block_until_ready()
            self.sums.append(total)

    def held_out_scores(self, penalty: float) -> np.ndarray:
        scores = np.empty_like(self.targets)
        for fold in range(FOLDS):
            w = np.asarray(_solve_primal(self.sums, np.arange(FOLDS) != fold, penalty))
            for own, x in self.rows.in_chunks(np.flatnonzero(self.folds == fold)):
                scores[own] = x @ w
        return scores

    def coefficients(self, penalty: float) -> np.ndarray:
        return np.asarray(_solve_primal(self.sums, np.ones(FOLDS, bool), penalty))


class _Trial(NamedTuple):
    """How one penalty does in cross-validation, once its scores are calibrated."""

    loss: float
    penalty: float
    scale: float
    biases: np.ndarray
    held_out: np.ndarray

    @staticmethod
    def of(problem: _Dual | _Primal, labels: Any, is_scored: Any, penalty: float) -> _Trial:
        scores = problem.held_out_scores(penalty)
        rows = np.random.default_rng(0).permutation(np.flatnonzero(is_scored))
        rows, weights = rows[: max(2000, _MOST_SCORES // scores.shape[1])], problem.weights
        scale, biases = _USUAL_SCALE, np.zeros(scores.shape[1])
        if len(rows):
            scale, biases = best_scale_and_biases(scores[rows], labels[rows], weights[rows])
        held_out = log_softmax((scale * scores + biases).astype(np.float32))
        loss = -float(weights[rows] @ held_out[rows, labels[rows]])
        return _Trial(loss, penalty, scale, biases, held_out)


@jax.jit
def _products(x: Array) -> Array:
    return x @ x.T


@jax.jit
def _solve_dual(kernel: Array, targets: Array, weights: Array, penalty: Array) -> tuple:
    """Each example's coefficients and scores. One with a weight of 0 is left out of the fit."""
    root = jnp.sqrt(weights)[:, None]
    alphas = root * _solve(root * kernel * root.T, root * targets, penalty)
    return alphas, kernel @ alphas


@partial(jax.jit, donate_argnames="total")
def _add_products(total: Array, x: Array, targets: Array, weights: Array) -> Array:
    return total + (weights[:, None] * x).T @ jnp.hstack([x, targets])


@jax.jit
def _solve_primal(sums: list[Array], is_used: Array, penalty: Array) -> Array:
    total: Any = sum(used * own for used, own in zip(is_used, sums))
    return _solve(total[:, : len(total)], total[:, len(total) :], penalty)


def _solve(matrix: Array, right: Array, penalty: Array) -> Array:
    return cho_solve(cho_factor(matrix + penalty * jnp.eye(len(matrix), dtype=matrix.dtype)), right)

"""The solved head: against NumPy's least squares, and what cross-validation promises."""

import numpy as np
import pytest

import jaxcnn as jc
from jaxcnn.run.calibration import best_scale, log_softmax
from jaxcnn.training import ridge
from tests.helpers import random_data


def blobs(counts, width, seed=0, apart=0.5):
    random, labels = np.random.default_rng(seed), np.repeat(range(len(counts)), counts)
    centres = apart * np.random.default_rng(9).normal(size=(len(counts), width))
    units = np.geomspace(0.1, 100, width)
    return np.float32((centres[labels] + random.normal(size=(len(labels), width))) * units), labels


def logits(head, features):
    return (features - head.mean) / np.sqrt(head.variance + ridge.EPSILON) @ head.w + head.b


@pytest.mark.parametrize(("counts", "width"), [((9, 14, 7), 50), ((700, 1500, 300), 12)])
def test_either_form_solves_the_least_squares_problem(counts, width):
    features, labels = blobs(counts, width)
    weights, groups = np.array([1, 0.5, 2]), np.arange(len(labels)) // 2
    head = ridge.solve(features, labels, groups, weights, [0.3])
    x = (features - features.mean(0)) / features.std(0) / width**0.5
    x, folds = np.c_[x, np.ones(len(x))], ridge.assign_folds(labels, groups)

    def fitted(rows):
        root = np.sqrt(weights[labels[rows]])[:, None]
        left = np.vstack([root * x[rows], 0.3**0.5 * np.eye(width + 1)])
        right = np.vstack([root * np.eye(3)[labels[rows]], np.zeros((width + 1, 3))])
        return x @ np.linalg.lstsq(left, right)[0]

    def assert_calibration_of(scores, found):
        """One factor, and a bias for each class; a row's logits may all be shifted."""
        a, b = (y - y.mean(0) - y.mean(1, keepdims=True) + y.mean() for y in (scores, found))
        np.testing.assert_allclose(a * b.std() / a.std(), b, atol=0.01 * b.std())

    assert_calibration_of(fitted(folds >= 0), logits(head, features))
    each = np.array([fitted(folds != fold) for fold in range(ridge.FOLDS)])
    assert_calibration_of(each[folds, range(len(x))], head.held_out)


@pytest.mark.parametrize("seed", range(5))
def test_folds_keep_groups_together_and_share_out_each_class(seed):
    random = np.random.default_rng(seed)
    groups = random.integers(0, 60, 300)
    labels = groups % 3
    folds = ridge.assign_folds(labels, random.permutation(1000)[groups])
    assert all(len({*folds[groups == group]}) == 1 for group in np.unique(groups))
    assert all(len({*folds[labels == label]}) == ridge.FOLDS for label in range(3))


def test_copies_do_not_make_arbitrary_labels_look_learnable():
    features, labels = blobs((40, 40), 200, apart=0)
    twice = np.tile(features, (2, 1)), np.tile(labels, 2)
    scores = [
        np.mean(ridge.solve(*twice, groups, [1, 1]).held_out.argmax(1) == twice[1])
        for groups in (np.tile(np.arange(80), 2), np.random.default_rng(0).permutation(160))
    ]
    assert scores[0] < 0.65 and scores[1] > 0.8


def test_class_weights_rescue_a_rare_class():
    features, labels = blobs((200, 200, 8), 300, apart=0.2)
    new, answers = blobs((300, 300, 300), 300, seed=1, apart=0.2)
    heads = (ridge.solve(features, labels, np.arange(408), [1, 1, w]) for w in (1, 25))
    plain, weighted = (np.mean(logits(x, new[answers == 2]).argmax(1) == 2) for x in heads)
    assert weighted > max(plain + 0.15, 0.5)


@pytest.mark.parametrize("counts", [(1, 1), (1, 6), (2, 2, 0)])
def test_a_handful_of_images_is_learned(counts):
    features, labels = blobs(counts, 40, apart=2)
    head = ridge.solve(features, labels, np.arange(len(labels)), [1] * len(counts))
    assert (logits(head, features).argmax(1) == labels).all()


@pytest.mark.parametrize("scale", [0.3, 1, 6])
def test_the_best_scale_undoes_a_wrong_one(scale):
    random = np.random.default_rng(0)
    true = 2 * random.normal(size=(5000, 4))
    labels = (true + random.gumbel(size=true.shape)).argmax(1)
    assert best_scale(log_softmax(true / scale), labels) == pytest.approx(scale, rel=0.05)


def test_any_models_last_dense_layer_can_be_solved(mini):
    model = jc.parse_model("Conv(24, 7), Relu(), MaxPool(7), Dense(10)")
    run = jc.train(jc.Config(model, solve_head=True, epochs=0), mini)
    accuracy, (record,) = jc.evaluate(run, mini.test).accuracy, run.history
    assert accuracy > 0.9 and record.step == 0 and abs(record.accuracy - accuracy) < 0.03


def test_steps_that_only_do_harm_leave_the_solved_head(mini):
    data = jc.Dataset(mini.train[:600], mini.test[:50], val=mini.test[50:400])
    model = jc.parse_model("Conv(24, 7), Relu(), MaxPool(7), Dense(10)")
    alone = jc.train(config := jc.Config(model, solve_head=True, epochs=0), data)
    run = jc.train(config.override(epochs=2, learning_rate=5, keep_best=True), data)
    assert (jc.predict(run, data.val) == jc.predict(alone, data.val)).all()
    assert run.history[0].validation_accuracy == jc.evaluate(alone, data.val).accuracy


def test_what_cannot_be_solved():
    with pytest.raises(jc.Error, match="epochs must be a number above 0"):
        jc.Config(jc.Dense(3), epochs=0)
    with pytest.raises(jc.Error, match="ends in a Dense"):
        model = jc.parse_model("Relu(), Dense(3), Sigmoid()")
        jc.train(jc.Config(model, solve_head=True), random_data())

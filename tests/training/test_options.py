"""A loss of one's own, class weights and mixup: in fit, with checkpoints, and as flags."""

from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import jaxcnn as jc
from jaxcnn.training.augment import augmented
from tests.helpers import assert_close, random_data
from tests.training.test_fit import TINY
from tests.training.test_microbatches import use_microbatches
from tests.training.test_resuming import StopError, assert_same


def focal(logits, targets):
    return -(targets * (1 - jax.nn.softmax(logits)) ** 2 * jax.nn.log_softmax(logits)).sum(axis=1)


def one_step_by_hand(data, losses):
    params, _ = jc.init(TINY, jax.random.key(0), data.shape)

    def mean_loss(params):
        logits, _ = jc.apply(TINY, params, {}, data.train.images / np.float32(255), tuned=False)
        return losses(logits, np.eye(3)[data.train.labels]).mean()

    return optax.tree.add_scale(params, -0.5, jax.jit(jax.grad(mean_loss))(params))


def test_a_loss_of_ones_own_gets_smoothed_targets_and_class_weights():
    data, weights = random_data(), np.array([0.5, 0, 3])
    options = {"loss": focal, "label_smoothing": 0.3, "class_weights": weights}
    run = jc.fit(TINY, data, optax.sgd(0.5), **options)
    expected = one_step_by_hand(data, lambda z, y: (y @ weights) * focal(z, 0.7 * y + 0.1))
    assert_close(run.params, expected)
    assert run.history[0].accuracy == jc.fit(TINY, data, optax.sgd(0.5)).history[0].accuracy


def test_balanced_weights_give_every_class_the_same_total():
    labels = np.array([0] * 8 + [1] * 3 + [2])
    data = jc.Dataset.from_arrays(*[random_data().train.images, labels] * 2)
    run = jc.fit(TINY, data, optax.sgd(0.5), class_weights="balanced")
    weights = 12 / 3 / np.array([8, 3, 1])
    expected = one_step_by_hand(
        data, lambda z, y: (y @ weights) * optax.softmax_cross_entropy(z, y)
    )
    assert_close(run.params, expected)


def test_a_run_with_its_own_loss_is_an_ordinary_run(tmp_path, command):
    data = random_data()
    run = jc.fit(TINY, data, optax.adam(0.01), loss=focal, out="run")
    logits, _ = jc.apply(TINY, run.params, {}, data.test.images / np.float32(255))
    assert_close(jc.predict(loaded := jc.load("run"), data.test), jax.nn.softmax(logits))
    assert "# The loss was given in Python" in Path("run/config.flags").read_text()
    assert jc.explain(loaded, data.test.images[0]).deltas and command("export", "run")[0] == 0


def test_mixup_blends_an_image_and_its_target_alike():
    images, targets = np.eye(6, dtype=np.float32).reshape(6, 2, 3, 1), np.eye(6, dtype=np.float32)
    mix = jax.jit(jax.vmap(lambda key: augmented(jc.Augment(mixup=0.4), images, targets, key, 6)))
    mixed, soft = map(np.asarray, mix(jax.random.split(jax.random.key(0), 2000)))
    assert np.allclose(mixed.reshape(soft.shape), soft) and np.allclose(soft.sum(2), 1)
    assert (np.count_nonzero(soft, axis=2) <= 2).all()
    assert soft[:, 0, 0].var() == pytest.approx(1 / (4 * (2 * 0.4 + 1)), rel=0.05)  # Beta's


ALL = {"loss": focal, "class_weights": "balanced", "augment": jc.Augment(shift=1, mixup=0.4)}


def test_microbatches_change_none_of_them(monkeypatch):
    def weights():
        return jc.fit(TINY, random_data(count=29), optax.sgd(0.05), batch_size=12, **ALL).params

    alone = weights()
    use_microbatches(monkeypatch)
    assert_close(weights(), alone)


def test_fit_resumes_them_all_exactly_and_stops_early(tmp_path):
    def fit(**more):
        options = {"epochs": 200, "batch_size": 8, "patience": 9} | ALL | more
        return jc.fit(TINY, random_data(count=40), optax.adam(0.01), **options)

    def stop(now):
        if now.epoch >= 3:
            raise StopError

    with pytest.raises(StopError):
        fit(out=tmp_path, callback=stop)
    with pytest.raises(jc.Error, match="--class_weights was balanced"):
        fit(out=tmp_path, resume=True, class_weights=[1, 2, 3])
    epochs = []
    assert_same(
        fit(out=tmp_path, resume=True, callback=lambda now: epochs.append(now.epoch)), fit()
    )
    assert epochs[0] == 4 and epochs[-1] < 200


@pytest.mark.parametrize("weights", ["balanced", "1,2.5,0,1,1"])
def test_the_command_saves_and_repeats_them(command, weights):
    flags = "--recipe=digits5x5", "--epochs=3", "--batch_size=5", "--mixup=0.3"
    assert command("train", *flags, f"--class_weights={weights}", "--out=a")[0] == 0
    assert command("train", "--flagfile=a/config.flags", "--noreport", "--out=b")[0] == 0
    assert "finished already" in command("train", "--resume", "--out=b", "--noreport")[2]
    assert_same(jc.load("a"), jc.load("b"))
    assert "mixup 0.3" in Path("a/report.html").read_text()
    assert command("train", *flags, "--noreport", "--out=plain")[0] == 0
    losses = [jc.load(name).history[0].loss for name in ("plain", "a")]
    assert np.isclose(*losses) == (weights == "balanced")  # The five classes have a glyph each.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": lambda z, y: focal(z, y).mean()}, r"one value for each example.*shape \(\)"),
        ({"loss": optax.l2_loss}, "Sum over the classes"),
        ({"class_weights": [1, 2]}, "2 class weights for 3 classes.*0, 1, 2"),
        ({"class_weights": [1, -1, 1]}, "class_weights must be balanced"),
        ({"class_weights": [0, 0, 0]}, "class_weights must be balanced"),
        ({"class_weights": {"0": 1}}, "class_weights must be balanced"),
        ({"augment": ["shift"]}, "such as jc.Augment"),
        ({"epochs": "3"}, "epochs must be a number from 0 up, not '3'"),
        ({"epochs": 1e12}, "fewer epochs"),
        ({"learning_rate": 0.1}, "has its own learning_rate"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(jc.Error, match=message):
        jc.fit(TINY, random_data(), optax.sgd(0.1), **options)


@pytest.mark.parametrize("labels", [[[1, 1, 0], [0, 0, 1]], [["a", "b"], ["a"]], [{1}, {1, 2}]])
def test_multi_label_targets_are_refused_in_those_words(labels):
    images = np.zeros((2, 4, 4), np.uint8)
    with pytest.raises(jc.Error, match="multi-label"):
        jc.Dataset.from_arrays(images, labels)
    with pytest.raises(jc.Error, match="multi-label"):
        replace(random_data(count=3).train, labels=np.ones((3, 3), int))

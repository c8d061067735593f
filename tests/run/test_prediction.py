from dataclasses import replace

import jax
import numpy as np
import optax
import pytest
from scipy.stats import binomtest

import jaxcnn as jc
from jaxcnn.run.evaluation import Evaluation
from jaxcnn.run.forward import NO_TTA
from tests.helpers import assert_close, random_data, write_pictures

TINY = jc.parse_model("Conv(4, 3), Relu(), MaxPool(2), Dense(3)")


def test_prediction_scores_every_image_whatever_their_number_and_form():
    data = random_data(count=37)
    run = jc.fit(TINY, data, optax.sgd(0.1), batch_size=5)
    images = data.test.images
    expected = jax.nn.softmax(jc.apply(TINY, run.params, {}, images / np.float32(255))[0])
    for given in images, images / 255, images.astype(float), images[..., 0], data.test:
        assert_close(jc.predict(run, given), expected)
    assert_close(jc.predict(run, images[0]), expected[:1])
    assert jc.predict(run, images[:0]).shape == (0, 3)
    score = jc.evaluate(run, data.test)
    assert score.accuracy == np.mean(np.argmax(expected, 1).tolist() == data.test.labels)
    assert score.count == 37
    reordered = jc.Split(images, 2 - data.test.labels, data.classes[::-1])
    assert jc.evaluate(run, reordered) == score
    with pytest.raises(jc.Error, match=r"\(6, 6, 1\), not \(5, 6, 1\)"):
        jc.predict(run, images[:, :5])


def test_test_time_views_are_averaged():
    data = random_data()
    run = jc.fit(TINY, data, optax.sgd(0.1), augment=jc.Augment(flip=True), tta=True)
    plain, images = replace(run, tta=NO_TTA), data.test.images
    expected = (jc.predict(plain, images) + jc.predict(plain, images[:, :, ::-1])) / 2
    assert_close(jc.predict(run, images), expected)


def test_prediction_follows_weights_that_are_changed():
    data = random_data()
    run = jc.fit(jc.Dense(3), data, optax.sgd(0.1))
    before = jc.predict(run, data.test.images)
    run.params["dense1"]["b"] = bias = np.float32([50, 0, 0])
    assert jc.predict(run, data.test.images)[:, 0].min() > 0.99 > before[:, 0].max()
    bias[1] = 100
    assert jc.predict(run, data.test.images)[:, 1].min() > 0.99


@pytest.mark.parametrize("white", [1, 255])
def test_floats_are_predicted_on_the_scale_that_they_were_trained_on(white):
    images = random_data().train.images
    data = jc.Dataset.from_arrays(images * (white / 255), np.arange(12) % 3)
    run = jc.fit(TINY, data, optax.sgd(0.1))
    dark = images[:1] // 128
    assert_close(jc.predict(run, dark * (white / 255)), jc.predict(run, dark), 0)


def test_scores_by_class():
    split = jc.Split(np.zeros((10, 4, 4), np.uint8), np.array([0] * 6 + [1] * 4), tuple("abc"))
    score = Evaluation(0.8, 10, split, np.eye(3)[[0] * 5 + [1] * 4 + [2]])
    assert score.confusion.tolist() == [[5, 1, 0], [0, 3, 1], [0, 0, 0]]
    assert (score.precision, score.recall) == ([1, 0.75, 0], [5 / 6, 0.75, None])
    wilson = binomtest(8, 10).proportion_ci(method="wilson")
    assert score.interval == pytest.approx(wilson, abs=1e-4)


def test_an_ensemble_averages_by_class_name():
    data = random_data()
    first, second = (jc.fit(TINY, data, optax.sgd(0.1), batch_size=5, seed=n) for n in (0, 1))
    turned, images = replace(second, classes=("1", "2", "0")), data.test.images
    expected = (jc.predict(first, images) + jc.predict(second, images)[:, [2, 0, 1]]) / 2
    assert_close(jc.predict([first, turned], images), expected)
    with pytest.raises(jc.Error, match="not all know 2, x"):
        jc.evaluate([first, replace(second, classes=("0", "1", "x"))], data.test)


def test_embeddings_are_what_the_head_classifies(tmp_path):
    data = jc.load_data(write_pictures(tmp_path, {"a": 4, "b": 4, "c": 4}, size=(6, 6)))
    model = jc.parse_model("Conv(4, 3), BatchNorm(), Relu(), Dropout(0.5), Dense(3)")
    run = jc.fit(model, data, optax.sgd(0.1))
    rows, head = jc.embed(run, data.train.images), run.params["dense1"]
    assert rows.shape == (len(data.train), 64) and jc.embed(run, data.train[:0]).shape == (0, 64)
    logits = rows @ np.asarray(head["w"]) + np.asarray(head["b"])
    assert_close(jax.nn.softmax(logits), jc.predict(run, data.train))
    assert_close(jc.embed(run, [tmp_path / name for name in data.train.names[:2]]), rows[:2])
    linear = jc.fit(jc.Dense(3), data, optax.sgd(0.1))
    assert_close(jc.embed(linear, data.train.images[0]), data.train.images[:1].reshape(1, -1) / 255)


def test_a_run_for_data_has_an_output_for_each_class(mini):
    weights = jc.init(jc.Dense(3), jax.random.key(0), mini.shape)
    with pytest.raises(jc.Error, match="the data has 10 classes"):
        jc.Run.for_data(jc.Dense(3), *weights, mini)

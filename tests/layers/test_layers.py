from dataclasses import dataclass

import jax
import numpy as np
import optax
import pytest

import jaxcnn as jc
from tests.helpers import assert_close, random_data

IMAGE = np.float32([[1, 1, 1, 3], [4, 6, 4, 8], [30, 0, 1, 5], [0, 2, 2, 4]])
both_paths = pytest.mark.parametrize("tuned", [False, True])


def output(layer, params=None, tuned=None):
    y, _ = jc.apply(layer, params or {}, {}, IMAGE[None, :, :, None], tuned=tuned)
    return np.asarray(y).squeeze().tolist()


@both_paths
@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        ([[1, 0], [0, 1]], [[7, 5, 9], [4, 7, 9], [32, 2, 5]]),
        ([[0, 1], [1, 0]], [[5, 7, 7], [36, 4, 9], [0, 3, 7]]),
    ],
)
def test_textbook_convolution(kernel, expected, tuned):
    params = {"conv1": {"w": np.float32(kernel)[:, :, None, None]}}
    assert output(jc.Conv(1, 2, bias=False), params, tuned) == expected


@both_paths
@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (jc.MeanPool(2), [[3, 4], [8, 3]]),
        (jc.MaxPool(2), [[6, 8], [30, 5]]),
        (jc.SumPool(2), [[12, 16], [32, 12]]),
        (jc.MeanPool(2, padding=1), [[1, 1, 3], [17, 2.75, 6.5], [0, 2, 4]]),
        (jc.MaxPool(3, stride=1), [[30, 8], [30, 8]]),
        (jc.GlobalMeanPool(), 4.5),
        (jc.GlobalMaxPool(), 30),
        (jc.Crop(2), [[6, 4], [0, 1]]),
        (jc.Residual(jc.Relu()), (2 * IMAGE).tolist()),
        (jc.Parallel(jc.GlobalMeanPool(), jc.GlobalMaxPool()), [4.5, 30]),
    ],
    ids=repr,
)
def test_textbook_pooling(layer, expected, tuned):
    assert output(layer, tuned=tuned) == expected


@both_paths
def test_subsample(tuned):
    params = {"subsample1": {"gain": np.float32([0.5]), "b": np.float32([1])}}
    assert output(jc.Subsample(2), params, tuned) == [[7, 9], [17, 7]]


def test_dropout_keeps_the_mean_and_needs_a_key():
    model, x = jc.Dropout(0.25), np.ones((100, 100), np.float32)
    y = np.asarray(jc.apply(model, {}, {}, x, train=True, key=jax.random.key(0))[0])
    assert (y == 0).mean() == pytest.approx(0.25, abs=0.02) and y.mean() == pytest.approx(1, 0.03)
    assert (jc.apply(model, {}, {}, x)[0] == 1).all()
    with pytest.raises(jc.Error, match="key"):
        jc.apply(model, {}, {}, x, train=True)


def test_batch_norm_knows_its_statistics_after_one_batch():
    model = jc.BatchNorm()
    x = np.random.default_rng(0).normal(5, 3, (50, 4, 4, 2)).astype(np.float32)
    params, state = jc.init(model, jax.random.key(0), x.shape[1:])
    trained, state = jc.apply(model, params, state, x, train=True)
    assert_close(trained, (x - x.mean((0, 1, 2))) / x.std((0, 1, 2)))
    assert_close(state["batchnorm1"]["variance"], x.var((0, 1, 2), ddof=1))
    assert_close(jc.apply(model, params, state, x)[0], trained, 1e-3)


@pytest.mark.parametrize("layer", [jc.Standardize(), jc.Whiten(2)], ids=repr)
def test_fit_measures_an_input_layer(layer):
    data = random_data(count=200, shape=(6, 6, 2))
    run = jc.fit(jc.Sequential(layer, jc.Dense(3)), data, optax.sgd(0.01))
    y = np.asarray(jc.apply(layer, {}, run.state, data.train.images / np.float32(255))[0])
    y = y.reshape(-1, y.shape[-1])
    assert np.abs(y.mean(0)).max() < 0.01 and np.abs(y.std(0) - 1).max() < 0.01


@pytest.mark.parametrize("connections", [2, [[0], [1, 2], [0, 3, 4]]])
def test_absent_connections_stay_absent(connections):
    model = jc.Sequential(jc.Conv(3, 3, connections=connections), jc.GlobalMeanPool())
    data = random_data(shape=(6, 6, 5))
    noisy = optax.chain(optax.adamw(0.1, weight_decay=0.1), optax.add_noise(0.01, 0, key=0))
    run = jc.fit(model, data, noisy, epochs=3)
    present = np.asarray(run.params["conv1"]["w"] != 0)
    assert (present == np.asarray(run.state["conv1"]["mask"])).all()
    assert present[0, 0].sum(0).tolist() == ([2, 2, 2] if connections == 2 else [1, 2, 3])
    assert present[0, 0].any(1).all()
    assert jc.summarize(model, data.shape)[0].parameters == present.sum() + 3


def test_layers_of_different_kinds_differ():
    assert jc.MaxPool(2) != jc.MeanPool(2) and jc.Relu() != jc.Tanh()
    assert jc.Sequential(jc.Relu()) != jc.Parallel(jc.Relu())


def test_a_layer_that_hides_a_setting_from_jit_is_refused():
    class Sneaky(jc.Layer):
        def __init__(self, factor):
            self.factor = factor

    with pytest.raises(jc.Error, match="Sneaky must be a @dataclass"):
        jc.summarize(Sneaky(2), (4, 4, 1))


@both_paths
def test_a_subclass_of_a_container_is_walked_through(tuned):
    class Twice(jc.Sequential):
        def __init__(self, layer):
            super().__init__(layer, layer)

    assert output(Twice(jc.MaxPool(2)), tuned=tuned) == 30


def test_a_subclass_of_a_built_in_layer_keeps_its_own_apply():
    @dataclass(frozen=True)
    class MinPool(jc.MaxPool):
        def apply(self, params, state, x, *, train, key):
            return -super().apply(params, state, -x, train=train, key=key)[0], state

    assert output(MinPool(2), tuned=True) == [[1, 1], [0, 1]]


def test_the_multiply_adds_of_ones_own_layer_are_counted():
    @dataclass(frozen=True)
    class Mixer(jc.Layer):
        def apply(self, params, state, x, *, train, key):
            kernel, names = np.ones((3, 3, 1, 4), np.float32), ("NHWC", "HWIO", "NHWC")
            x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, names, 4)
            return jax.jit(lambda x: x @ np.ones((4, 7), np.float32))(x), state

    class Stated(Mixer):
        def multiply_adds(self, input_shape, output_shape):
            return 5

    assert jc.summarize(Mixer(), (6, 5, 4))[0].multiply_adds == 6 * 5 * (9 * 4 + 4 * 7)
    assert jc.summarize(Stated(), (6, 5, 4))[0].multiply_adds == 5


def test_a_subclass_is_separable_only_if_it_says_so():
    class Unknown(jc.Relu):
        pass

    class Declared(jc.Layer):
        separable = True

    assert jc.Relu.separable and Declared.separable and not Unknown.separable

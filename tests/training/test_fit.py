from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxcnn as jc
from jaxcnn.training import setup
from tests.helpers import Centre, assert_close, random_data

TINY = jc.parse_model("Conv(4, 3), Relu(), MaxPool(2), Dense(3)")
BUSY_BODY = jc.parse_model("Standardize(), Conv(4, 3), BatchNorm(), Relu(), MaxPool(2), Dense(3)")
BUSY = jc.Sequential(
    jc.Conv(16, 3, bias=False), jc.BatchNorm(), jc.Tanh(), Centre(), jc.Conv(16, 3), jc.MaxPool(2),
    jc.Dropout(0.2), jc.Dense(3),
)  # fmt: skip


def test_a_short_last_batch_is_a_mean_over_its_own_images():
    data, optimizer = random_data(count=7), optax.sgd(0.1)
    run = jc.fit(TINY, data, optimizer, batch_size=5, shuffle=False, seed=3)
    params, _ = jc.init(TINY, jax.random.key(3), data.shape)
    for part in data.train[:5], data.train[5:]:

        def loss(params, part=part):
            outputs, _ = jc.apply(TINY, params, {}, part.images / np.float32(255), tuned=False)
            return optax.softmax_cross_entropy_with_integer_labels(outputs, part.labels).mean()

        params = optax.tree.add_scale(params, -0.1, jax.jit(jax.grad(loss))(params))
    assert_close(run.params, params)


def test_a_seed_gives_the_same_bits_quietly_and_without_compiling_again(compilations, capfd):
    def weights(seed, count=12, **options):
        augment = jc.Augment(shift=1, rotation=10, elastic=1, cutout=2)
        run = jc.fit(
            BUSY, random_data(count), optax.adam(0.01), batch_size=4, epochs=2, seed=seed,
            augment=augment, average=0.9, **options,
        )  # fmt: skip
        return b"".join(np.asarray(a).tobytes() for a in jax.tree.leaves((run.params, run.state)))

    first = weights(0)
    compilations.clear()
    assert first == weights(0) == weights(0, callback=lambda progress: None) != weights(1)
    assert first != weights(0, count=21)
    assert not compilations and capfd.readouterr() == ("", "")


def test_an_optimiser_with_another_rate_is_not_mistaken_for_the_first():
    runs = [jc.fit(jc.Dense(3), random_data(), optax.sgd(rate)) for rate in (0.1, 0.1000001)]
    assert (runs[0].params["dense1"]["w"] != runs[1].params["dense1"]["w"]).any()


@pytest.mark.parametrize("optimizer", [optax.lbfgs(), optax.polyak_sgd(0.5)])
def test_optimisers_that_look_at_the_loss(optimizer):
    run = jc.fit(jc.Dense(3), random_data(), optimizer, epochs=20)
    assert run.history[-1].loss < run.history[0].loss / 2


def test_the_callback_sees_the_end_of_each_epoch_and_the_run_so_far():
    seen, data = [], random_data()
    run = jc.fit(TINY, data, optax.sgd(0.1), batch_size=5, epochs=3, callback=seen.append)
    assert [(now.step, now.steps, now.epoch) for now in seen] == [(3, 9, 1), (6, 9, 2), (9, 9, 3)]
    assert_close(seen[-1].run.params, run.params, 0)
    assert seen[0].loss == pytest.approx(np.mean([record.loss for record in run.history[:3]]))


def test_weight_averaging_follows_its_formula():
    seen = []
    run = jc.fit(
        jc.Dense(3), random_data(), optax.sgd(1), epochs=30, average=0.7, callback=seen.append
    )
    expected = 0
    for step, now in enumerate(seen):
        rate = max(0.3, 10 / (step + 10))
        expected = (1 - rate) * expected + rate * np.asarray(now.run.params["dense1"]["w"])
    assert_close(run.params["dense1"]["w"], expected)


def test_batch_norm_statistics_belong_to_the_final_weights():
    data = random_data(count=32)
    run = jc.fit(jc.parse_model("Dense(3), BatchNorm()"), data, optax.adam(0.5), epochs=2)
    x = np.asarray(jc.apply(jc.Dense(3), run.params, {}, data.train.images / np.float32(255))[0])
    assert_close(run.state["batchnorm1"]["mean"], x.mean(0))
    assert_close(run.state["batchnorm1"]["variance"], x.var(0, ddof=1))


@pytest.mark.parametrize("tuned", [False, True])
def test_bfloat16_computes_in_16_bits_and_keeps_32_bit_weights(tuned):
    @dataclass(frozen=True)
    class Witness(jc.Layer):
        def apply(self, params, state, x, *, train, key):
            assert x.dtype == jnp.bfloat16 or not train
            return x, state

    model = jc.parse_model("Conv(4, 3), BatchNorm(), Relu(), MaxPool(2), MeanPool(2), Dense(3)")
    model = jc.Sequential(model, Witness())
    run = jc.fit(model, random_data(), optax.adam(0.03), epochs=40, dtype="bfloat16", tuned=tuned)
    assert {leaf.dtype.name for leaf in jax.tree.leaves((run.params, run.state))} == {"float32"}
    assert run.history[-1].loss < run.history[0].loss / 2


def test_divergence_names_the_step():
    with pytest.raises(jc.Error, match=r"finite at step 2 of 50\. Try a learning rate"):
        jc.fit(jc.Dense(3), random_data(), optax.sgd(1e30), epochs=50, loss="squared_error")


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (jc.Dense(4), {}, r"dense1, gives shape \(4,\), but the data has 3 classes"),
        (jc.Conv(3, 3), {}, r"conv1, gives shape \(4, 4, 3\)"),
        (jc.parse_model("Dense(20000000), Dense(3)"), {}, "800,000,003 parameters"),
        (TINY, {"epochs": 0}, "epochs must be a number above 0"),
        (TINY, {"batch_size": 2.5}, "batch_size must be"),
        (TINY, {"loss": "hinge"}, "cross_entropy or squared_error"),
        ("Dense(3)", {}, "model must be a layer"),
    ],
)
def test_refusals_come_before_any_compile(model, options, message, compilations):
    with pytest.raises(jc.Error, match=message):
        jc.fit(model, random_data(), optax.sgd(0.1), **options)
    assert not compilations


@pytest.mark.parametrize("augment", [jc.Augment(), jc.Augment(shift=1)])
def test_frozen_layers_keep_their_weights_and_statistics(augment):
    model = jc.parse_model("Conv(4, 3), BatchNorm(), Relu(), Conv(4, 3), BatchNorm(), Dense(3)")
    data, options = random_data(), {"epochs": 5, "augment": augment, "average": 0.5}
    params, state = jax.tree.map(lambda x: x + 0.1, jc.init(model, jax.random.key(1), data.shape))
    run = jc.fit(
        model, data, optax.adamw(0.01, weight_decay=1), params=params, state=state,
        freeze="conv1, batchnorm1", **options,
    )  # fmt: skip
    for before, after in (params, run.params), (state, run.state):
        for name in before:
            same = jax.tree.all(jax.tree.map(np.array_equal, before[name], after[name]))
            assert same == (name in ("conv1", "batchnorm1")), name


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("bfloat16", 0.03)])
def test_computing_frozen_features_once_changes_nothing(dtype, tolerance, monkeypatch):
    def weights():
        options = {"epochs": 4, "batch_size": 5, "freeze": "body", "dtype": dtype}
        return jc.fit(BUSY_BODY, random_data(), optax.sgd(0.1), **options).params

    once = weights()
    monkeypatch.setattr(setup, "MOST_FEATURES", 0)
    assert_close(once, weights(), tolerance)


def test_early_stopping_keeps_the_best_epoch_and_never_sees_the_test_set():
    data, seen = random_data(count=90), []
    options = {"epochs": 200, "patience": 4, "batch_size": 27}
    run = jc.fit(jc.Dense(3), data, optax.sgd(0.5), callback=seen.append, **options)
    checks = [r.validation_accuracy for r in run.history if r.validation_accuracy is not None]
    assert len(seen) == len(checks) == np.argmax(checks) + 5 < 200
    assert_close(run.params, seen[np.argmax(checks)].run.params, 0)
    assert jc.evaluate(run, data.with_val().val).accuracy == max(checks)
    other_test = replace(data, test=replace(data.test, labels=0 * data.test.labels))
    assert_close(jc.fit(jc.Dense(3), other_test, optax.sgd(0.5), **options).params, run.params, 0)

import jax
import numpy as np
import pytest

import jaxcnn as jc
from jaxcnn.config import DEFAULT_RATES
from jaxcnn.recipes import RECIPES
from jaxcnn.training.history import History
from jaxcnn.training.optimizers import make_schedule, optimizer_for
from tests.helpers import random_data


@pytest.mark.parametrize(("name", "last"), [("constant", 2), ("linear", 0.025), ("cosine", 0.001)])
def test_schedules(name, last):
    rates = 2 * np.asarray(make_schedule(name, warmup=0.2, steps=100)(np.arange(100)))
    assert rates[0] == pytest.approx(0.1) and rates[20] == 2 and (rates > 0).all()
    assert rates[-1] == pytest.approx(last, abs=0.001)


@pytest.mark.parametrize("name", DEFAULT_RATES)
def test_weight_decay_spares_biases(name):
    layer = {"w": np.ones((2, 2), np.float32), "b": np.ones(2, np.float32)}
    params = {"dense1": layer, "dense2": layer}
    optimizer = optimizer_for(jc.Config(jc.Sequential(*[jc.Dense(2)] * 3), name), steps=1)
    state = optimizer.init(params)._replace(hyperparams={"learning_rate": 0.1, "weight_decay": 0.5})
    zeros = jax.tree.map(np.zeros_like, params)
    updates, _ = jax.jit(optimizer.update)(zeros, state, params)
    assert np.allclose(updates["dense2"]["w"], -0.05) and not updates["dense2"]["b"].any()


@pytest.mark.parametrize("name", DEFAULT_RATES)
def test_each_optimiser_learns(name):
    model = jc.parse_model("Standardize(), Conv(8, 3), Relu(), Conv(8, 3), Relu(), Dense(3)")
    run = jc.train(jc.Config(model, epochs=150).override(optimizer=name), random_data())
    assert run.history[-1].accuracy > 0.9


def test_another_optimiser_brings_its_own_rate_unless_one_is_given():
    assert jc.recipe("fast", optimizer="adam").learning_rate == DEFAULT_RATES["adam"]
    assert jc.recipe("fast", optimizer="adam", learning_rate=0.5).learning_rate == 0.5


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_follows_the_classes_and_never_mirrors_unknown_data(name):
    data = random_data(shape=RECIPES[name].made_for.shape, classes=4)
    config = jc.recipe(name, data)
    assert jc.summarize(config.model, data.shape)[-1].output_shape == (4,)
    assert config.flip == (name == "cifar")


def test_fast_takes_more_epochs_over_fewer_images(mini):
    assert jc.recipe("fast", mini).epochs > jc.recipe("fast").epochs


@pytest.mark.parametrize("seed", range(12))
def test_with_no_name_any_data_gets_a_network_that_fits(seed):
    random = np.random.default_rng(seed)
    shape = (*random.integers(1, 90, 2).tolist(), int(random.choice([1, 2, 3])))
    data = random_data(count=8, shape=shape if shape[0] > 3 else (*shape[:2], 1), classes=4)
    config = jc.recipe(None, data)
    assert jc.summarize(config.model, data.shape)[-1].output_shape == (4,) and not config.flip


def test_with_no_name_digits_get_the_fast_recipe(mini):
    assert jc.recipe(None, mini) == jc.recipe("fast", mini)


def test_layers_to_freeze_may_be_a_list(mini, digits):
    as_list, as_text = (
        jc.recipe(None, mini, init_from=digits, freeze=x) for x in (["body"], "body")
    )
    assert as_list == as_text


def test_a_record_of_several_epochs_has_their_best_validation_accuracy():
    history = History.empty(400, 1).with_validation(1, 0.9).with_validation(2, 0.5)
    assert history.records(2)[0].validation_accuracy == 0.9


@pytest.mark.parametrize("name", DEFAULT_RATES)
def test_an_optimiser_has_one_default_rate_however_it_is_chosen(name):
    model = jc.Dense(3)
    assert jc.Config(model, optimizer=name) == jc.Config(model).override(optimizer=name)

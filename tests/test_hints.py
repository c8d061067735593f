"""What a newcomer is told after a slip in Python."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxcnn as jc
from jaxcnn.errors import did_you_mean
from tests.helpers import random_data

MODEL, SGD = jc.Dense(3), optax.sgd(0.1)


def test_one_slip_of_the_finger_is_put_right():
    names, random = [*vars(jc.Config(MODEL))], np.random.default_rng(0)
    for name in (name for name in names if len(name) > 4):
        place = random.integers(len(name))
        for slip in name[:place] + name[place + 1 :], name[:place] + "q" + name[place:]:
            assert did_you_mean(slip, names) == f" Did you mean {name}?", slip
    assert did_you_mean("colour", names) == did_you_mean("", names) == ""


def test_a_missing_name_of_the_package():
    with pytest.raises(AttributeError, match="Did you mean Relu"):
        jc.ReLU()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: jc.fit(MODEL, data.train, SGD), "Give a Dataset.*not a Split"),
        (lambda data: jc.fit(MODEL, data, SGD, epoch=1), "Did you mean epochs"),
        (lambda data: jc.recipe("fast", "mnist"), "Give a Dataset.*not a str"),
        (lambda data: jc.train(MODEL, data), "Give a Config.*not a Dense"),
        (lambda data: jc.sweep(MODEL, data), "Give a Config"),
        (lambda data: jc.summarize(jc.Conv(2, 3), (6, 6)), r"such as \(28, 28, 1\)"),
    ],
)
def test_arguments_of_the_wrong_kind(call, message):
    with pytest.raises(jc.Error, match=message):
        call(random_data())


def test_faults_in_a_layer_of_ones_own_name_it():
    @dataclass(frozen=True)
    class Mix(jc.Layer):
        has_state: bool

        def init(self, key, shape):
            params = {"w": jnp.ones((5, 5)), "b": jnp.ones(5)}
            return (params, {}) if self.has_state else params

        def apply(self, params, state, x, *, train, key):
            return x @ params["w"], state

    with pytest.raises(jc.Error, match=r"mix1.*init must return the pair"):
        jc.summarize(Mix(False), (4,))
    with pytest.raises(TypeError, match=r"In mix1 = Mix\(True\), on inputs of shape \(4,\)"):
        jc.summarize(Mix(True), (4,))

import jax
import numpy as np
import optax
import pytest

from jaxcnn.ops import losses
from jaxcnn.ops.initializers import draw_weights
from tests.helpers import assert_close


def test_smoothed_cross_entropy_agrees_with_optax_on_huge_outputs():
    outputs, labels = np.float32([[1e4, -1e4, 0], [0.5, 0.1, -2]]), np.array([1, 0])
    expected = optax.softmax_cross_entropy(outputs, optax.smooth_labels(np.eye(3)[labels], 0.1))
    assert_close(losses.cross_entropy(outputs, losses.targets(labels, 3, 0.1)), expected)


def test_squared_error_is_halved():
    assert losses.squared_error(np.float32([[1, 2]]), np.float32([[0, 0]])).tolist() == [2.5]


@pytest.mark.parametrize(
    ("rule", "variance"),
    [("he", 2 / 144), ("glorot", 2 / 720), ("lecun", 1 / 144), ("normal", 1), ("uniform", 1 / 3)],
)
def test_variance(rule, variance):
    w = np.asarray(draw_weights(rule, jax.random.key(0), (3, 3, 16, 64)))
    assert w.var() == pytest.approx(variance, rel=0.05)


def test_identity_passes_inputs_through_and_draws_the_extra_maps():
    w = np.asarray(draw_weights("identity", jax.random.key(0), (3, 3, 2, 3)))
    assert (w[1, 1, :, :2] == np.eye(2)).all() and w[..., :2].sum() == 2 and w[..., 2].all()

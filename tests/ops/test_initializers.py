import jax
import numpy as np
import pytest

from jaxcnn.ops.initializers import draw_weights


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

import jax
import numpy as np
import pytest

import jaxcnn as jc
from jaxcnn.model.graph import all_nodes
from jaxcnn.model.prepared import prepare
from tests.helpers import assert_close

MODEL = jc.parse_model("""
    Conv(16, 3, connections=2), BatchNorm(), Relu(), MaxPool(2), BatchNorm(),
    Residual(Conv(24, 3, 2, "same", False), BatchNorm(), shortcut=Conv(24, 1, 2)),
    Conv(5, 1), LayerScale(), Dense(4)
""")


@pytest.mark.parametrize("tuned", [False, True])
def test_a_prepared_model_computes_the_same_with_fewer_layers(tuned):
    random = np.random.default_rng(0)
    params, state = jax.tree.map(
        lambda array: array + random.uniform(0, 0.2, array.shape).astype(np.float32),
        jc.init(MODEL, jax.random.key(0), (13, 14, 3)),
    )
    state["conv1"]["mask"] = state["conv1"]["mask"].round()
    images = random.random((5, 13, 14, 3), np.float32)
    network = prepare(MODEL, params, state, images.shape, tuned)
    expected, _ = jc.apply(MODEL, params, state, images, tuned=False)
    assert_close(jax.jit(type(network).__call__)(network, images), expected)
    assert [node.name for node in all_nodes(network.graph) if "norm" in node.name] == ["batchnorm2"]

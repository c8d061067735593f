import jax
import numpy as np
import pytest

import jaxcnn as jc
from tests.helpers import assert_close, random_data


def test_a_run_keeps_its_head_only_for_the_same_classes(tmp_path):
    model, data = jc.parse_model("Conv(4, 3), Relu(), Dense(3)"), random_data()
    origin = jc.train(jc.Config(model), data, out=tmp_path)
    options = {"init_from": tmp_path, "learning_rate": 1e-12, "epochs": 1}
    assert_close(jc.train(jc.recipe(None, data, **options), data).params, origin.params)
    renamed = jc.Dataset.from_arrays(data.train.images, list("xyz" * 4))
    run = jc.train(jc.recipe(None, renamed, **options), renamed)
    same = jax.tree.map(np.allclose, run.params, origin.params)
    assert same["conv1"]["w"] and not same["dense1"]["w"]
    with pytest.raises(jc.Error, match="no weights that fit conv1"):
        jc.train(jc.recipe(None, data, **options), random_data(shape=(6, 6, 3)))

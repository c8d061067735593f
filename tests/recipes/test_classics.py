"""Our training step does what the original MATLAB programs do, to float32 rounding."""

from pathlib import Path

import numpy as np
import optax
import pytest

import jaxcnn as jc
from tests.helpers import assert_close


def weights(file, moment):
    tree = {}
    for key in file:
        if key.startswith(moment):
            _, layer, name = key.split("_")
            tree.setdefault(layer, {})[name] = file[key]
    return tree


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("conv9x9", {"epochs": 1}),
        ("toolbox", {"epochs": 1, "batch_size": 50, "learning_rate": 1.0}),
        ("digits5x5", {"epochs": 10}),
    ],
)
def test_training_steps(name, changes, tuned, mini):
    with np.load(Path(__file__).parent.parent / "reference" / f"{name}.npz") as file:
        original = dict(file)
    data = jc.load_data(name) if name == "digits5x5" else jc.Dataset(mini.train[:500], mini.test)
    config, before = jc.recipe(name, data, **changes), weights(original, "before")
    run = jc.fit(
        config.model, data, optax.sgd(config.learning_rate, config.momentum),
        epochs=config.epochs, batch_size=config.batch_size, loss=config.loss,
        shuffle=False, params=before, tuned=tuned,
    )  # fmt: skip

    for layer, arrays in weights(original, "after").items():
        for array, expected in arrays.items():
            np.testing.assert_allclose(run.params[layer][array], expected, rtol=2e-6, atol=1e-6)
            assert np.abs(expected - before[layer][array]).max() > 1e-5
    images = data.train.images[:100]
    if name == "toolbox":
        outputs, _ = jc.apply(run.model, run.params, {}, images / np.float32(255), tuned=tuned)
        assert_close(np.array([m.loss for m in run.history]), original["losses"].ravel(), 2e-6)
    else:
        outputs = jc.predict(run, images)
    assert_close(outputs, original["outputs"], 5e-6)


def test_lenet5_has_the_papers_parameters():
    rows = jc.summarize(jc.recipe("lenet5").model, (28, 28, 1))
    counts = [row.parameters for row in rows if row.parameters]
    assert counts == [156, 12, 1516, 32, 48120, 10164, 850]


def test_digits5x5_learns_its_five_glyphs():
    data = jc.load_data("digits5x5")
    assert jc.evaluate(jc.train(jc.recipe("digits5x5"), data), data.test).accuracy == 1

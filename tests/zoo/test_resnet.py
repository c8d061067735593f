import os

import jax
import numpy as np
import pytest
import safetensors.numpy
from scipy.special import softmax

import jaxcnn as jc
from jaxcnn import zoo
from tests.helpers import assert_close, random_data


def by_the_paper(arrays, x):
    """ResNet-18 in NumPy, straight from PyTorch's names and layouts."""

    def windows(x, size, stride, fill=0.0):
        x = np.pad(x, [(0, 0), *[(size // 2,) * 2] * 2], constant_values=fill)
        return np.lib.stride_tricks.sliding_window_view(x, (size, size), (1, 2))[
            :, ::stride, ::stride
        ]

    def normed(x, conv, norm, stride=1):
        w = arrays[f"{conv}.weight"]
        y = np.tensordot(w, windows(x, w.shape[-1], stride), [(1, 2, 3), (0, 3, 4)])
        names = "weight", "bias", "running_mean", "running_var"
        gain, bias, mean, variance = (arrays[f"{norm}.{name}"][:, None, None] for name in names)
        return (y - mean) / np.sqrt(variance + 1e-5) * gain + bias

    x = windows(normed(x, "conv1", "bn1", 2).clip(0), 3, 2, -np.inf).max((3, 4))
    for block in (f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)):
        halves = f"{block}.downsample.0.weight" in arrays
        y = normed(x, f"{block}.conv1", f"{block}.bn1", 1 + halves).clip(0)
        x = normed(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
        x = (x + normed(y, f"{block}.conv2", f"{block}.bn2")).clip(0)
    return arrays["fc.weight"] @ x.mean((1, 2)) + arrays["fc.bias"]


@pytest.fixture(scope="module")
def weights():
    if "JAXCNN_TEST_HUB" not in os.environ:
        pytest.skip("needs the Hugging Face hub")
    return zoo._download(zoo.RESNET18.hub_name)


def test_probabilities_match_an_independent_computation(weights):
    image = (
        np.random.default_rng(0).integers(0, 256, (7, 7, 3), np.uint8).repeat(32, 0).repeat(32, 1)
    )
    x = ((image / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).transpose(2, 0, 1)
    expected = softmax(by_the_paper(safetensors.numpy.load_file(weights), x))
    actual = jc.predict(jc.pretrained(weights.parent), image)[0]
    assert np.abs(np.log(actual / expected)).max() < 1e-3


def test_a_new_head_on_grey_images_is_an_ordinary_run(weights, tmp_path):
    data = random_data(count=6, shape=(16, 16, 1), classes=2)
    jc.train(jc.recipe("resnet18", data), data, out=tmp_path)
    run, origin = jc.load(tmp_path), jc.pretrained(channels=1)
    assert jc.evaluate(run, data.test).accuracy == 1
    assert_close((run.params["conv20"], run.state), (origin.params["conv20"], origin.state), 0)


def test_other_weights_are_refused(tmp_path):
    safetensors.numpy.save_file({"fc.weight": np.zeros(3)}, tmp_path / "model.safetensors")
    with pytest.raises(jc.Error, match="not timm/resnet18"):
        jc.pretrained(tmp_path)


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

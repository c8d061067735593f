from dataclasses import dataclass, replace
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from PIL import Image

import jaxcnn as jc
from jaxcnn.insight import panels
from tests.helpers import Centre, assert_close, random_data


def test_deltas_and_gradients_are_the_textbooks():
    model, data = jc.parse_model("Conv(2, 3), Relu(), MeanPool(2), Dense(3)"), random_data()
    run = jc.fit(model, data, optax.sgd(0.1))
    seen = jc.explain(run, data.test.images[0], label=2)
    maps, deltas = seen.activations, seen.deltas
    assert_close(deltas["dense1"], seen.probabilities - np.float32([0, 0, 1]))
    assert_close(deltas["meanpool1"].ravel(), run.params["dense1"]["w"] @ deltas["dense1"])
    assert_close(deltas["relu1"], deltas["meanpool1"].repeat(2, 0).repeat(2, 1) / 4)
    assert_close(deltas["conv1"], deltas["relu1"] * (maps["conv1"] > 0))
    patches = np.lib.stride_tricks.sliding_window_view(seen.image[..., 0] / 255, (4, 4))
    assert_close(seen.gradients["conv1"]["w"][:, :, 0], np.tensordot(patches, deltas["conv1"]))
    assert seen._repr_png_() == seen.figures()["overview"].png()


def test_grad_cam_points_at_the_evidence():
    model = jc.parse_model("Conv(2, 1, bias=False), Relu(), GlobalMeanPool()")
    params = {"conv1": {"w": np.eye(2, dtype=np.float32)[None, None]}}
    image = np.zeros((6, 6, 2), np.uint8)
    image[1, 4, 0] = image[5, 2, 1] = 255
    for label, place in ("a", [1, 4]), ("b", [5, 2]):
        heatmap = jc.explain(jc.Run(model, params, {}, ("a", "b"), (6, 6, 2)), image, label).heatmap
        assert np.argwhere(heatmap).tolist() == [place]


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        ("Dense(3)", (6, 6, 1)),
        ("Conv(300, 3), Residual(Conv(300, 1)), Conv(3, 4)", (6, 6, 3)),
        ("Centre(), Parallel(Conv(2, 3), Crop(4)), Dense(3)", (6, 6, 2)),
    ],
)
def test_any_model_can_be_drawn(model, shape):
    model = jc.parse_model(model, [Centre])
    run = jc.Run(model, *jc.init(model, jax.random.key(0), shape), ("$\\x$", "猫", "<b>"), shape)
    seen = jc.explain(run, random_data(shape=shape).test.images[0])
    figures = seen.figures()
    assert all(figures[name].png().startswith(b"\x89PNG") for name in ("overview", "gradcam"))
    backward = list(panels.backward_panels(seen))
    assert all(own.colours == panels.SIGNED for own in backward if "deltas" in own.name)
    assert {own.name for own in backward} < figures.keys()
    with pytest.raises(jc.Error, match="no class 'dog'"):
        jc.explain(replace(run), seen.image, "dog")


@dataclass(frozen=True)
class Cube(jc.Layer):
    """With a hand-written derivative that is right if `factor` is 3."""

    factor: float

    def apply(self, params, state, x, *, train, key):
        cube = jax.custom_vjp(lambda x: x**3)
        cube.defvjp(lambda x: (x**3, x), lambda x, dy: (self.factor * x**2 * dy,))
        return cube(x), state


def test_the_gradient_check_blames_only_the_wrong_layer():
    text = """Conv(3, 3, connections=1), BatchNorm(), Cube(3), Residual(Cube(3.01)), Centre(),
        MaxPool(2), Dropout(0.5), Dense(2)"""
    check = jc.check_gradients(jc.parse_model(text, [Cube, Centre]), (6, 6, 2))
    assert check.failed == ["cube2"] and not check and repr(check).count("WRONG") == 1
    assert check.errors["batchnorm1"].keys() == {"input", "gain", "b"}


def test_a_deep_network_is_shown_by_stages(command):
    blocks = [jc.Residual(jc.Conv(3, 1), jc.Relu())] * 8
    model = jc.Sequential(
        jc.Standardize(), jc.Conv(3, 3), *blocks, jc.MaxPool(2), *blocks, jc.Dense(3)
    )
    run = jc.fit(model, data := random_data(), optax.sgd(0.01), out="run")
    seen = jc.explain(run, data.test.images[0])
    assert [stage.rows[-1].node.name for stage in seen.stages] == [
        "residual8",
        "residual16",
        "dense1",
    ]
    assert [row for stage in seen.stages for row in stage.rows] == [
        *jc.summarize(model, data.shape)
    ]
    maps = {name for name in seen.figures() if name.endswith("-maps")}
    assert maps == {"conv1-maps", "residual8-maps", "residual16-maps", "dense1-maps"}
    assert {"relu9-maps", "conv12-gradients"} <= seen.figures(stage=2).keys()
    Image.fromarray(data.test.images[0, ..., 0]).save("a.png")
    assert "stages 1 to 3" in command("explain", "run", "a.png", "--stage=4")[2]
    assert command("explain", "run", "a.png", "--stage=3")[0] == 0
    assert len([*Path("run/explain-stage3").glob("*dense1*")]) == 4
    jc.write_report(run, data, "report.html")
    assert Path("report.html").read_text().count("<details") == 3

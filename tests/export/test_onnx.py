import json
import re
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import jaxcnn as jc
from jaxcnn import layers
from jaxcnn.recipes import RECIPES
from jaxcnn.training.augment import tta_views
from tests.helpers import Centre, needs_hub, photo, write_photos
from tests.pages import photo_of

EVERY_LAYER = [
    """Standardize(), Resize((14, 11)),
    Conv(6, (3, 2), 2, "same", connections=2), BatchNorm(), Gelu(),
    Residual(Conv(4, 3, padding=((2, 0), (1, 1))), Tanh(), shortcut=Conv(4, 1)), Dropout(0.5),
    Parallel(MaxPool(3, 2, "same"), MeanPool(2, 2, "same"), SumPool(3, 2, 1)), Subsample(2),
    Parallel(GlobalMeanPool(), GlobalMaxPool()), Dense(3)""",
    """Conv(6, 3, padding="same", groups=3, dilation=2), LayerNorm(), Gelu(exact=True),
    Residual(Conv(6, 3, padding=1, groups=6), Silu(), LayerScale(), DropPath(0.5)),
    Gate(GlobalMeanPool(), Dense(6), HardSigmoid()),
    PoolStages(HardSwish(), Conv(2, 3), deviations=True), LayerNorm(), Dense(3)""",
    "Whiten(2), Relu(), Crop(5), Conv(3, 5), Sigmoid()",
]


def untrained(model, shape, **fields):
    """Drawn by NumPy, which needs no compiling."""
    random, rows = np.random.default_rng(0), jc.summarize(model, shape)

    def draw(path, array):
        if path[-1].key == "w":
            return np.float32(random.normal(size=array.shape) / np.prod(array.shape[:-1]) ** 0.5)
        return random.uniform(0.3, 1, array.shape).astype(array.dtype)

    trees = ({row.node.name: getattr(row, kind) for row in rows} for kind in ("params", "state"))
    classes = tuple(f"class {n}" for n in range(rows[-1].output_shape[-1]))
    return jc.Run(
        model, *jax.device_put(jax.tree.map_with_path(draw, list(trees))), classes, shape, **fields
    )


def assert_exports(run, path):
    assert jc.export_onnx(run, path) < 1e-4
    onnx.checker.check_model(path, full_check=True)
    images = np.random.default_rng(1).integers(0, 256, (3, *run.input_shape), np.uint8)
    (result,) = onnxruntime.InferenceSession(path).run(None, {"images": images})
    assert np.abs(result - jc.predict(run, images)).max() < 1e-4
    (network := cv2.dnn.readNetFromONNX(path)).setInput(
        cv2.Mat(np.float32(images), wrap_channels=False)
    )
    assert np.abs(network.forward() - result).max() < 1e-4
    return onnx.load(path)


def test_every_layer_with_views_and_either_loss(tmp_path):
    used = re.findall(r"\w+(?=\()", "".join(EVERY_LAYER))
    assert {*used, "Sequential"} == {*layers.BUILT_IN}
    views = tta_views(jc.Augment(shift=1, flip=True))
    first, modern, second = (untrained(jc.parse_model(text), (9, 8, 3)) for text in EVERY_LAYER)
    model = assert_exports(first, tmp_path / "a.onnx")
    assert {"Conv", "MaxPool", "AveragePool"} <= {node.op_type for node in model.graph.node}
    assert json.loads({p.key: p.value for p in model.metadata_props}["classes"]) == [*first.classes]
    assert_exports(modern, tmp_path / "modern.onnx")
    assert_exports(replace(second, loss="squared_error", tta=views), tmp_path / "b.onnx")


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe(name, tmp_path):
    config = jc.recipe(name)
    shape = (32, 32, 3) if name in ("photos", "resnet18") else RECIPES[name].made_for.shape
    model = assert_exports(untrained(config.model, shape, loss=config.loss), tmp_path / "a.onnx")
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    assert len(convolutions) == len(re.findall(r"Conv\(|Whiten", repr(config.model)))


@dataclass(frozen=True)
class Own(jc.Layer):
    kind: str

    def apply(self, params, state, x, *, train, key):
        return {"elu": jax.nn.elu, "sort": jnp.sort}[self.kind](x), state


def test_an_own_layer_is_exported_or_named(tmp_path):
    model = jc.Sequential(Centre(), Own("elu"), jc.Dense(3))
    assert jc.export_onnx(untrained(model, (4, 4, 2)), tmp_path / "a.onnx") < 1e-4
    with pytest.raises(jc.Error, match="Cannot export own2: its operation sort"):
        jc.export_onnx(untrained(jc.Sequential(model, Own("sort")), (4, 4, 2)), tmp_path / "b.onnx")
    assert not (tmp_path / "b.onnx").exists()


def answers_of(script, *files):
    """It may import neither JAX, nor jaxcnn, nor any package that only the library needs."""
    blocked = "jax", "jaxcnn", "onnx", "simplejpeg", "xxhash", "pandas"
    start = f"import runpy, sys; sys.modules.update(dict.fromkeys({blocked})); del sys.argv[0]"
    program = f"{start}; runpy.run_path(sys.argv[0], run_name='__main__')"
    result = subprocess.run(
        [sys.executable, "-c", program, script, *files], capture_output=True, text=True
    )
    return result.returncode, [*map(json.loads, result.stdout.splitlines())], result.stderr


def assert_as_predict(command, run, *files):
    status, answers, said = answers_of("out/net_predict.py", *files)
    expected = map(json.loads, command("predict", run, *files, "--json")[1].splitlines())
    assert status == 0, said
    assert answers == [pytest.approx(own, abs=1e-4) for own in expected]
    return answers


def test_the_script_reads_handwriting_as_predict_does(command, digits, mini):
    for row in range(4):
        photo_of(mini.test.images[row], np.random.default_rng(row), (300, 400)).save(f"{row}.jpg")
    Image.new("L", (90, 90), 200).save("blank.png"), photo(0, 100).save("photo.jpg")
    Image.fromarray(np.maximum.reduce(mini.test.images[:9, ..., 0])).save("odd.png")
    assert "net_predict.py FILE" in command("export", digits, "--output=out/net.onnx")[1]
    files = "0.jpg", "1.jpg", "2.jpg", "3.jpg", "blank.png", "photo.jpg", "odd.png"
    answers = assert_as_predict(command, digits, *files)
    assert [own["unfamiliar"] for own in answers[-4:]] == [False, True, True, True]
    status, answers, said = answers_of("out/net_predict.py", "none.png", "out/net.onnx", "0.jpg")
    assert (status, len(answers), len(said.splitlines())) == (1, 1, 2)


def test_only_an_unchanged_script_may_be_there_already(command, digits):
    for _ in range(2):
        assert command("export", digits, "--output=net.onnx")[0] == 0
        Path("net.onnx").unlink()
    Path("net_predict.py").write_text("mine")
    assert "exists already" in command("export", digits, "--output=net.onnx")[2]
    assert Path("net_predict.py").read_text() == "mine" and not Path("net.onnx").exists()


@needs_hub
def test_the_script_of_a_backbone(command):
    write_photos(Path("photos"), {"a": 8, "b": 8}, size=120, suffix="jpg")
    command("train", "--data=photos", "--backbone=mobilenetv3_large_100", "--out=run", "--noreport")
    assert command("export", "run", "--output=out/net.onnx")[0] == 0
    exif = Image.Exif()
    exif[274] = 6  # turned by a quarter
    photo(1).resize((3000, 1500)).save("large.jpg", exif=exif)
    Image.fromarray(np.uint16(photo(2).convert("L")) * 256).save("deep.png")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (120, 120, 3), np.uint8)).save(
        "noise.png"
    )
    answers = assert_as_predict(
        command, "run", "photos/a/0.jpg", "large.jpg", "deep.png", "noise.png"
    )
    assert not answers[0]["unfamiliar"] and answers[-1]["unfamiliar"]
    assert "scipy" not in Path("out/net_predict.py").read_text("utf-8")

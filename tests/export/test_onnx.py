import json
import re
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest

import jaxcnn as jc
from jaxcnn import layers
from jaxcnn.recipes import RECIPES
from jaxcnn.training.augment import tta_views
from tests.helpers import Centre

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
    shape = (32, 32, 3) if name == "resnet18" else RECIPES[name].made_for.shape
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
    assert_exports(untrained(model, (4, 4, 2)), tmp_path / "a.onnx")
    with pytest.raises(jc.Error, match="Cannot export own2: its operation sort"):
        jc.export_onnx(untrained(jc.Sequential(model, Own("sort")), (4, 4, 2)), tmp_path / "b.onnx")
    assert not (tmp_path / "b.onnx").exists()

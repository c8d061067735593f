"""The layers of networks since 2016."""

from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxcnn as jc
from tests.helpers import assert_close, random_data

with np.load(Path(__file__).parent.parent / "reference" / "timm" / "layers.npz") as file:
    TORCH = {}
    for key in file:
        TORCH.setdefault(key.partition("|")[0], []).append(file[key])

MODEL = jc.parse_model("""
    Conv(4, 3, padding="same", dilation=2), LayerNorm(), HardSwish(),
    PoolStages(
        Residual(Conv(4, 3, padding=1, groups=4), Gelu(exact=True), LayerScale(0.5), DropPath(0.1)),
        Sequential(Conv(8, 2, stride=2, groups=2), BatchNorm(), Silu(),
            Gate(GlobalMeanPool(), Dense(8), HardSigmoid())),
        deviations=True,
    ),
    Dense(3)
""")


def channels_last(array):
    return array.transpose(0, 2, 3, 1) if array.ndim == 4 else array


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize("text", TORCH)
def test_outputs_and_gradients_are_pytorchs(text, tuned):
    model, (x, y, dx) = jc.parse_model(text), map(channels_last, TORCH[text][:3])
    arrays, params, gradients = iter(TORCH[text][3:]), {}, {}
    for row in jc.summarize(model, x.shape[1:]):
        for name in sorted(row.params, reverse=True):  # the weight, and then the bias
            for tree in params, gradients:
                array = array.transpose(2, 3, 1, 0) if (array := next(arrays)).ndim == 4 else array
                tree.setdefault(row.node.name, {})[name] = array.reshape(row.params[name].shape)

    def total(params, x):
        outputs, _ = jc.apply(model, params, {}, x, tuned=tuned)
        return jnp.sin(outputs).sum(), outputs

    ours = jax.jit(jax.grad(total, (0, 1), has_aux=True))(params, x)
    assert_close(ours, ((gradients, dx), y), 1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_grouped_and_dilated_convolutions_agree_on_both_paths(seed):
    random = np.random.default_rng(seed)
    size, stride, sides, padding = random.integers([1, 1, 9, 0], [5, 4, 14, 3], (2, 4)).T
    inputs, dilation = (4, 1) if seed % 3 else (8, 1 + seed % 2)
    model = jc.Conv(
        4, size, stride, ["same", "valid", padding][seed // 4], groups=4, dilation=dilation
    )
    x = random.normal(size=(3, *sides, inputs)).astype(np.float32)
    params, _ = jc.init(model, jax.random.key(seed), x.shape[1:])

    def results(tuned):
        def total(params, x):
            return jnp.sin(jc.apply(model, params, {}, x, tuned=tuned)[0]).sum()

        return jax.jit(jax.value_and_grad(total, (0, 1)))(params, x)

    assert_close(results(True), results(False), 1e-4)


def test_stochastic_depth_drops_whole_images():
    x, model = np.ones((4000, 2, 2, 3), np.float32), jc.Residual(jc.DropPath(0.2))
    y = np.asarray(jc.apply(model, {}, {}, x, train=True, key=jax.random.key(0))[0])
    assert (y == y[:, :1, :1, :1]).all() and set(np.unique(y)) == {1, 2.25}
    assert y.mean() == pytest.approx(2, abs=0.03) and (jc.apply(model, {}, {}, x)[0] == 2).all()


def test_they_train_save_explain_and_pass_the_gradient_check(tmp_path):
    data = random_data(shape=(8, 8, 2))
    run = jc.fit(MODEL, data, optax.adam(0.03), epochs=60, out=tmp_path)
    assert run.history[-1].loss < run.history[0].loss / 2
    logits, _ = jc.apply(
        MODEL, run.params, run.state, data.test.images / np.float32(255), tuned=False
    )
    assert_close(jc.predict(jc.load(tmp_path), data.test), jax.nn.softmax(logits))
    seen = jc.explain(run, data.test.images[0])
    assert seen.heatmap_layer == "gate1" and seen.activations["poolstages1"].shape == (24,)
    check = jc.check_gradients(MODEL, data.shape)
    assert check.ok and {"gate1", "poolstages1", "droppath1"} <= check.errors.keys()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_they_lower_for_accelerators_and_keep_the_type(dtype):
    params, state = jax.eval_shape(lambda: jc.init(MODEL, jax.random.key(0), (8, 8, 2)))

    def total(params, state, x):
        outputs, _ = jc.apply(MODEL, params, state, x, train=True, key=jax.random.key(0))
        assert outputs.dtype == dtype
        return outputs.astype(jnp.float32).sum()

    export = jax.export.export(jax.jit(jax.grad(total)), platforms=("cuda", "tpu"))
    text = export(params, state, jax.ShapeDtypeStruct((5, 8, 8, 2), dtype)).mlir_module()
    assert "feature_group_count = 4" in text


def test_groups_divide_the_cost():
    (row,) = jc.summarize(jc.Conv(12, 3, groups=3, dilation=2), (9, 9, 6))
    assert (row.output_shape, row.parameters, row.multiply_adds) == ((5, 5, 12), 228, 25 * 216)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Conv(5, 3, groups=2)", "5 maps do not divide into 2 groups"),
        ("Conv(6, 3, groups=3)", "4 input maps do not divide into 3 groups"),
        ("Conv(4, 3, groups=2, connections=1)", "groups cannot have connections"),
        ("Conv(4, 3, dilation=4)", "larger than that"),
        ("Gate(GlobalMeanPool(), Dense(3))", "cannot scale"),
        ("PoolStages(Dense(3))", "each stage must give maps"),
        ("SqueezeExcite(4)", "Did you mean Gate"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(jc.Error, match=message):
        jc.summarize(jc.parse_model(text), (8, 8, 4))


class SideBySide(jc.Parallel):
    def join(self, outputs):
        return jnp.concatenate(outputs, axis=2)


class TopRow(jc.Sequential):
    def join(self, outputs):
        return outputs[0][:, :1]


@dataclass(frozen=True)
class Mirrored(jc.LayerNorm):
    def apply(self, params, state, x, *, train, key):
        return x[:, :, ::-1], state


def test_a_subclass_sees_nhwc_on_every_path():
    streams = SideBySide(jc.Conv(2, 3), jc.Sequential(jc.Conv(2, 3), Mirrored()))
    model, data = (
        jc.Sequential(streams, TopRow(jc.Relu()), jc.Dense(3)),
        random_data(shape=(5, 6, 1)),
    )
    run, images = jc.fit(model, data, optax.sgd(0.1)), data.test.images
    assert_close(run.params, jc.fit(model, data, optax.sgd(0.1), tuned=False).params)
    logits, _ = jc.apply(model, run.params, {}, images / np.float32(255), tuned=False)
    assert_close(jc.predict(run, images), jax.nn.softmax(logits))

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import optax
import pytest

import jaxcnn as jc
from jaxcnn.run import container, saving
from tests.helpers import Centre, assert_close, random_data


@pytest.fixture(scope="module")
def run():
    model = jc.Sequential(
        jc.Standardize(), jc.Conv(4, 3, connections=1), jc.BatchNorm(), Centre(0.5), jc.Dense(3)
    )
    data = random_data(shape=(6, 6, 2))
    run = jc.fit(model, data, optax.sgd(0.1), epochs=3, augment=jc.Augment(shift=1), tta=True)
    return replace(run, classes=("a b", "ü", "猫"))


def test_a_run_comes_back_whole(run, tmp_path):
    by_columns = run.params["dense1"] | {"w": np.asfortranarray(run.params["dense1"]["w"])}
    jc.save(replace(run, params=run.params | {"dense1": by_columns}), tmp_path / "new" / "run")
    loaded = jc.load(tmp_path / "new" / "run", layers=[Centre])
    assert_close((loaded.params, loaded.state), (run.params, run.state), 0)
    np.testing.assert_equal(vars(loaded.record), vars(run.record))
    arrays = {"params": None, "state": None, "record": None, "_cache": None}
    assert vars(loaded) | arrays == vars(run) | arrays


def test_an_own_layer_must_be_admitted(run, tmp_path):
    jc.save(run, tmp_path)
    with pytest.raises(jc.Error, match=r"layers=\[Centre\]"):
        jc.load(tmp_path)


def test_a_layer_that_could_not_be_loaded_is_not_saved(run, tmp_path):
    @dataclass(frozen=True)
    class Call(jc.Layer):
        function: object

        def apply(self, params, state, x, *, train, key):
            return self.function(x), state

    with pytest.raises(jc.Error, match="cannot be saved"):
        jc.save(replace(run, model=jc.Sequential(run.model, Call(abs))), tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_saving_never_overwrites(run, tmp_path):
    jc.save(run, tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(jc.Error, match="already holds a run"):
        jc.save(replace(run, classes=("x", "y", "z")), tmp_path)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_any_flipped_bit_or_cut_is_noticed(run, tmp_path):
    jc.save(run, tmp_path)
    path, random = tmp_path / saving.WEIGHTS, np.random.default_rng(0)
    whole = path.read_bytes()
    for place in random.integers(len(whole), size=200):
        flipped = bytearray(whole)
        flipped[place] ^= 1 << int(random.integers(8))
        for content in flipped, whole[:place]:
            path.write_bytes(content)
            with pytest.raises(jc.Error, match=r"damaged|newer"):
                jc.load(tmp_path, layers=[Centre])


def test_a_newer_format_is_refused(run, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(container, "FORMAT_VERSION", container.FORMAT_VERSION + 1)
        jc.save(run, tmp_path)
    with pytest.raises(jc.Error, match="Upgrade jaxcnn"):
        jc.load(tmp_path)


@pytest.mark.parametrize("version", range(1, container.FORMAT_VERSION + 1))
def test_every_format_version_opens_for_ever(mini, version):
    folder = Path(__file__).parent.parent / "reference" / f"run-v{version}"
    run = jc.load(folder)
    assert (run.preprocess.pen is not None) == (version > 1)
    expected = np.loadtxt(folder / "probabilities.txt")
    assert_close(jc.predict(run, mini.test.images[: len(expected)]), expected, 1e-4)
    assert run.classes == mini.classes and run.history and "--data=mnist-mini" in run.flags
    noise = np.random.default_rng(0).integers(0, 256, (5, 28, 28), np.uint8)
    assert (jc.classify(run, noise).unfamiliar == (version > 4)).all()
    share = jc.classify(run, mini.test).unfamiliar.mean()
    assert share == pytest.approx(0.0815 if version > 4 else 0, abs=0.003)
    if version > 2:  # Hashes must mean the same in every release.
        assert jc.evaluate(run, mini.train[:200]).excluded == 88 and run.record.table
        darker = jc.Split(mini.train.images[:200] // 2, mini.train.labels[:200], mini.classes)
        assert jc.evaluate(run, darker).excluded >= 80

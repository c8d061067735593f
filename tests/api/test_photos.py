"""The recipe `photos`: when it is chosen, its cache, and the pictures that it must cope with."""

import json
import os
import tarfile
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image, ImageDraw

import jaxcnn as jc
from jaxcnn.api import recipes
from jaxcnn.data import decoding
from jaxcnn.data.info import DatasetInfo
from jaxcnn.data.preprocess import Size
from jaxcnn.errors import RunError
from jaxcnn.model.backbone import with_frozen
from jaxcnn.run import features
from jaxcnn.zoo.backbone import Backbone
from tests.helpers import needs_hub, photo, write_photos

SMALL = "--backbone=mobilenetv3_large_100"
POOLED = jc.parse_model(
    "PoolStages(Conv(8, 4, stride=4), Conv(8, 3), deviations=True), BatchNorm(), Dense(2)"
)
SOLVED = jc.Config(POOLED, solve_head=True, epochs=0)


@pytest.fixture
def computed(monkeypatch, tmp_path):
    """How many images the backbone has been run on, in each call. The cache starts empty."""
    monkeypatch.setenv("JAXCNN_CACHE", str(tmp_path / "cache"))
    counts, compute = [], features._Cache._compute

    def counting(self, images, rows, to_come):
        counts.append(len(rows))
        return compute(self, images, rows, to_come)

    monkeypatch.setattr(features._Cache, "_compute", counting)
    return counts


@pytest.mark.parametrize(
    ("count", "shape", "options", "expected"),
    [
        (300, (224, 224, 3), {}, "photos"),
        (50_000, (224, 224, 1), {"seed": 3, "class_weights": "balanced"}, "photos"),
        (500, (32, 32, 3), {}, "photos"),
        (50_000, (32, 32, 3), {}, "general"),
        (300, (8, 8, 1), {}, "general"),
        (300, (224, 224, 5), {}, "general"),
        (300, (224, 224, 3), {"epochs": 5}, "general"),
        (300, (224, 224, 3), {"epochs": 5, "finetune": True}, "photos"),
        (300, (224, 224, 3), {"model": jc.Dense(10)}, "general"),
    ],
)
def test_the_choice_of_a_recipe(count, shape, options, expected, monkeypatch):
    monkeypatch.setattr(recipes, "_fetch_weights", lambda: None)
    assert jc.choose_recipe(DatasetInfo(count, shape, handwriting=False), **options) == expected
    assert jc.choose_recipe(DatasetInfo(count)) == "fast"


def test_without_the_weights_it_says_so_and_trains_general(command, monkeypatch):
    def offline(self):
        raise RunError("Cannot fetch it.")

    monkeypatch.setattr(Backbone, "download", offline)
    monkeypatch.setattr(recipes, "_fetch_weights", recipes._fetch_weights.__wrapped__)
    monkeypatch.setattr("jaxcnn.recipes.tuned._GENERAL_WORK", 1)
    write_photos(Path("photos"), {"a": 5, "b": 5}, size=100)
    status, _, told = command("train", "--data=photos", "--noreport")
    assert status == 0 and told.count("recipe photos are missing. Cannot fetch it.") == 1
    assert jc.load("runs/general-1").input_shape == (64, 64, 3)
    assert command("train", "--data=photos", "--recipe=photos")[0] == 1


def test_options_of_steps_are_never_ignored():
    data = jc.Dataset.from_arrays(*[np.zeros((2, 128, 128, 3), np.uint8), [0, 1]] * 2)
    assert jc.recipe("photos", data, seed=1, ridge=0.5).epochs == 0
    assert jc.recipe("photos", data, flip=True).epochs > 0
    assert jc.recipe("resnet18", data, epochs=3).epochs == 3
    assert jc.recipe("photos", data, finetune=True).keep_best


@pytest.mark.parametrize("seed", range(20))
def test_a_standard_shape_hardly_depends_on_the_pictures(seed):
    height, width = np.random.default_rng(seed).integers(2000, 3900, 2)
    assert Size(224, standard=True).fitted(height, width) == (224, 224)
    assert Size(224, standard=True).fitted(height / 60, width * 10) == (64, 896)


def test_only_new_pictures_are_decoded_and_run(computed, tmp_path, monkeypatch):
    folder = write_photos(tmp_path / "photos", {"a": 10, "b": 10})
    data = jc.load_data(folder)
    jc.evaluate(jc.train(SOLVED, data), data.test)
    assert sum(computed) == 20

    (folder / "a" / "0.png").rename(folder / "b" / "moved.png")
    write_photos(folder, {"a": 2}, first=50), computed.clear()
    examined, examine = [], decoding._examine
    monkeypatch.setattr(decoding, "_examine", lambda *x: examined.append(1) or examine(*x))
    data = jc.load_data(folder)
    warm = jc.evaluate(jc.train(replace(SOLVED, ridge=0.1), data), data.test)
    assert sum(computed) == len(examined) == 2

    monkeypatch.setenv("JAXCNN_CACHE", str(tmp_path / "empty"))
    again = jc.load_data(folder)
    run = jc.train(replace(SOLVED, ridge=0.1), again)
    assert again.fingerprints == data.fingerprints
    assert (jc.evaluate(run, again.test).probabilities == warm.probabilities).all()
    np.testing.assert_allclose(jc.predict(run, again.test), warm.probabilities, atol=1e-3)


def test_other_weights_and_damaged_files_are_not_trusted(computed, tmp_path):
    data = jc.load_data(write_photos(tmp_path / "photos", {"a": 6, "b": 6}))
    first = jc.train(SOLVED, data)
    cut, flipped, *_ = (tmp_path / "cache" / "features").glob("*/*")
    cut.write_bytes(cut.read_bytes()[:-3]), flipped.write_bytes(b"\7" + flipped.read_bytes()[1:])
    assert (jc.train(SOLVED, data).params["dense1"]["w"] == first.params["dense1"]["w"]).all()
    jc.train(replace(SOLVED, seed=1), data)
    assert computed == [len(data.train), 2, len(data.train)]


def test_an_interrupted_pass_is_resumed(computed, tmp_path, monkeypatch):
    data = jc.load_data(write_photos(tmp_path / "photos", {"a": 15, "b": 15}))
    sharding, calls, call = features.for_prediction, iter([True, True]), features.Forward.__call__

    def twice(self, images):
        if not next(calls, False):
            raise KeyboardInterrupt
        return call(self, images)

    monkeypatch.setattr(features, "for_prediction", lambda rows, count: sharding(rows, 4))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(features.Forward, "__call__", twice)
        jc.train(SOLVED, data, out=tmp_path / "run")
    jc.train(SOLVED, data, out=tmp_path / "run", resume=True)
    assert computed == [len(data.train), len(data.train) - 8] and jc.load(tmp_path / "run")


def test_the_class_activation_map_finds_what_tells_the_classes_apart():
    images = np.array([photo(seed) for seed in range(60)])
    for image, (top, left) in zip(images[::2], np.random.default_rng(0).integers(0, 52, (30, 2))):
        image[top : top + 12, left : left + 12] = 255, 0, 255
    run = jc.train(SOLVED, jc.Dataset.from_arrays(*[images, np.arange(60) % 2] * 2))
    image = np.array(photo(99))
    image[8:20, 40:52] = 255, 0, 255
    row, column = np.unravel_index(jc.explain(run, image, "0").heatmap.argmax(), (64, 64))
    assert 6 <= row < 22 and 38 <= column < 54


def marked(seed, size, is_ring):
    """A ring or a cross, somewhere on a background."""
    picture, (x, y) = photo(seed, 96), np.random.default_rng(seed).integers(0, 30, 2)
    pen, box = ImageDraw.Draw(picture), (x, y, x + 64, y + 64)
    if is_ring:
        pen.ellipse(box, outline="white", width=9)
    else:
        pen.line(box, "white", 9), pen.line((x, y + 64, x + 64, y), "white", 9)
    return picture.resize(size)


@needs_hub
@pytest.mark.parametrize(
    ("size", "convert", "shape"),
    [
        ((300, 240), lambda x: Image.fromarray(np.uint16(x.convert("L")) * 16), (224, 224, 1)),
        ((24, 24), lambda x: x.convert("L"), (24, 24, 1)),
        ((900, 20), lambda x: x, (20, 900, 3)),
    ],
    ids=["12 bits", "tiny and grey", "elongated"],
)
def test_odd_pictures(size, convert, shape, command):
    for seed in range(40):
        (folder := Path("photos", ("cross", "ring")[seed % 2])).mkdir(parents=True, exist_ok=True)
        convert(marked(seed, size, seed % 2)).save(folder / f"{seed}.png")
    assert command("train", "--data=photos", SMALL, "--out=run", "--noreport")[0] == 0
    assert jc.load("run").input_shape == shape
    assert json.loads(command("evaluate", "run", "--json")[1])["accuracy"] >= 0.8


@needs_hub
def test_mirror_images_stay_apart_in_an_ordinary_run(command):
    def arrow(seed, side):
        picture, (x, y) = photo(seed, 128), np.random.default_rng(seed).integers(0, 50, 2)
        ImageDraw.Draw(picture).polygon([(x, y + 35), (x + 70, y), (x + 70, y + 70)], "white")
        return picture if side == "left" else picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)

    for side in "left", "right":
        Path("photos", side).mkdir(parents=True), arrow(99, side).save(f"{side}.png")
        for seed in range(20):
            arrow(seed, side).save(f"photos/{side}/{seed}.png")
    assert command("train", "--data=photos", SMALL, "--out=run")[0] == 0
    assert "Class activation map" in Path("run/report.html").read_text("utf-8")
    answers = command("predict", "run", "left.png", "right.png", "--json")[1].splitlines()
    assert [json.loads(line)["label"] for line in answers] == ["left", "right"]
    assert command("export", "run")[0] == 0
    assert command("train", "--flagfile=run/config.flags", "--out=again", "--noreport")[0] == 0
    assert jax.tree.all(
        jax.tree.map(np.array_equal, jc.load("run").params, jc.load("again").params)
    )


@pytest.mark.parametrize("backbone", jc.BACKBONES)
def test_fine_tuning_trains_the_later_stages_and_no_batch_norm(backbone):
    config = jc.recipe(None, backbone=backbone, finetune=True)
    rows = jc.summarize(with_frozen(config.model, config.freeze), (224, 224, 3))
    trained = [row for row in rows if row.params and not row.node.frozen]
    share = sum(row.multiply_adds for row in trained) / sum(row.multiply_adds for row in rows)
    assert 0.6 <= share < 0.85 and trained[-1] is rows[-1]
    assert not any(isinstance(row.node.layer, jc.BatchNorm) for row in trained)


def test_fine_tuning_resumes_exactly_and_is_calibrated_anew(tmp_path):
    images = np.array([marked(seed, (32, 32), seed % 2) for seed in range(260)])
    data = jc.Dataset.from_arrays(images[:240], np.arange(240) % 2, images[240:], np.arange(20) % 2)
    config = replace(SOLVED, epochs=3, batch_size=16, jitter=0.2, calibrate=True, freeze="conv1")

    def stop(progress):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        jc.train(config, data, stop, out=tmp_path)
    resumed, whole = jc.train(config, data, out=tmp_path, resume=True), jc.train(config, data)
    assert resumed.history == whole.history and [x.step for x in whole.history[:2]] == [0, 1]
    same = jax.tree.map(np.array_equal, *((x.params, x.familiarity) for x in (resumed, whole)))
    head_alone = jc.train(replace(config, epochs=0), data)
    assert jax.tree.all(same) and whole.familiarity.limit != head_alone.familiarity.limit


@needs_hub
@pytest.mark.skipif("JAXCNN_TEST_PHOTOS" not in os.environ, reason="needs the real photos")
def test_real_photos_get_the_recipe_by_default(command):
    with tarfile.open(os.environ["JAXCNN_TEST_PHOTOS"]) as archive:
        for name in "cardboard", "glass":
            own = [x for x in archive if x.isfile() and f"trashnet/{name}/" in x.name]
            archive.extractall(members=own[::20], filter="data")
    status, _, told = command("train", "--data=photos/trashnet", "--noreport")
    assert status == 0 and "Chose the recipe photos, since" in told
    assert jc.load("runs/photos-1").history[0].accuracy > 0.9

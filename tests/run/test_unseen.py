"""A score counts only pictures that training has not seen."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxcnn as jc
from tests.helpers import write_photos, write_pictures

QUICK = "--model=Dense(2)", "--epochs=1", "--shift=0", "--image_size=16", "--noreport"
REFERENCE = Path(__file__).parent.parent / "reference"


@pytest.fixture
def sides(command):
    """Trains `run` on `mine`, and gives the names of the files in each split."""
    write_photos(Path("mine"), {"a": 25, "b": 25})
    assert command("train", "--data=mine", *QUICK, "--out=run")[0] == 0
    return read_sides("run")


def read_sides(folder):
    sides = {}
    for row in csv.DictReader(Path(folder, "split.csv").read_text().splitlines()):
        assert row["label"] == Path(row["input"]).parent.name
        sides.setdefault(row["split"], set()).add(Path(row["input"]).name)
    return sides


def counts(command, *arguments):
    score = json.loads(command("evaluate", *arguments, "--json")[1])
    return score["count"], score["excluded"]


def test_copies_of_the_training_folder(command, sides):
    tested, trained = len(sides["test"]), len(sides["train"])
    assert tested + trained == 50 and counts(command, "run") == (tested, trained)
    assert b".png" not in Path("run/model.safetensors").read_bytes()
    Path("alone").mkdir(), shutil.copy("run/model.safetensors", "alone")
    for n, path in enumerate(Path("mine").glob("*/*")):
        (folder := Path("copy", path.parent.name)).mkdir(parents=True, exist_ok=True)
        Image.open(path).resize((80, 80)).save(folder / f"renamed {n}.jpg")
    write_photos(Path("copy"), {"a": 1}, first=99)
    shutil.rmtree("mine")
    assert counts(command, "alone", "--data=copy") == (tested + 1, trained)
    assert f"Left out {trained} of the 51" in command("evaluate", "run", "--data=copy")[2]


def test_training_images_are_scored_only_on_purpose(command, sides, caplog):
    assert counts(command, "run", "--include_training") == (50, 0)
    assert "Test accuracy" not in command("evaluate", "run", "--include_training")[1]
    for name in sides["test"]:
        next(Path("mine").glob(f"*/{name}")).unlink()
    status, out, said = command("evaluate", "run")
    assert status == 1 and not out and "Nothing is left" in said and "--include_training" in said


def test_the_library_leaves_them_out_too(sides, caplog):
    run, data = jc.load("run"), jc.load_data("mine", image_size=16)
    both = np.concatenate([data.train.images[:5], data.test.images])
    mixed = jc.Split(both, np.r_[data.train.labels[:5], data.test.labels], data.classes)
    assert jc.evaluate(run, mixed).excluded == 5
    assert jc.evaluate(run, mixed, include_training=True).count == len(both)
    assert jc.evaluate(run, data.train).count == len(data.train) and "memorised" in caplog.text


@pytest.mark.parametrize("flag", ["--keep_best", "--validation=0.3"])
def test_validation_images_are_no_test_images(command, sides, flag):
    assert command("train", "--data=mine", *QUICK, flag, "--out=other")[0] == 0
    own = read_sides("other")
    assert own["test"] == sides["test"] and own["train"] | own["val"] == sides["train"]
    assert counts(command, "other") == counts(command, "run")


def test_every_member_of_an_ensemble_and_the_first_weights_count(command, sides):
    leaked = sorted(sides["test"])[:3]
    write_photos(Path("second"), {"train/a": 4, "train/b": 4, "test/a": 1, "test/b": 1}, first=100)
    for name in leaked:
        shutil.copy(
            path := next(Path("mine").glob(f"*/{name}")), Path("second/train", path.parent.name)
        )
    assert command("train", "--data=second", *QUICK, "--out=second-run")[0] == 0
    rest = len(sides["test"]) - 3
    for runs in ("run", "second-run"), ("second-run", "run"):
        assert counts(command, *runs, "--data=mine") == (rest, 50 - rest)

    flags = "--data=mine", "--epochs=1", "--init_from=second-run", "--out=child"
    _, out, said = command("train", *flags)
    assert f"of {rest} images" in out and "Left out 3 of" in said
    assert f"of {rest} test images" in Path("child/report.html").read_text()
    assert read_sides("child")["excluded"] == {*leaked}
    shutil.rmtree("second-run")
    assert counts(command, "child") == (rest, 50 - rest)


@pytest.fixture
def old_run(command):
    """A run of version 0.2.0, and the folder that it was trained on."""
    write_pictures(Path("photos"), {" zebra": 12, "ant": 12}, size=(20, 20))
    shutil.copytree(REFERENCE / "folder-v2", "old")
    flags = Path("old/config.flags")
    flags.write_text(flags.read_text().replace("/data/photos", str(Path("photos").resolve())))


def test_an_old_run_predicts_as_it_did(command, old_run):
    answer = json.loads(command("predict", "old", "old/photo.jpg", "--json")[1])
    assert answer["confidence"] == pytest.approx(0.594768, abs=2e-6)
    jc.save(run := jc.load("old"), "again")
    assert jc.load("again").preprocess == run.preprocess
    today = replace(run, preprocess=replace(run.preprocess, resampling="bilinear"))
    assert abs(jc.predict(today, "old/photo.jpg").max() - 0.594768) > 2e-5


def test_an_old_runs_held_out_images_are_reproduced(command, old_run):
    score = json.loads(command("evaluate", "old", "--json")[1])
    assert (score["confusion"], score["excluded"]) == ([[0, 2], [0, 3]], 19)
    run = jc.load("old")
    assert jc.evaluate(run, jc.load_data("photos", like=run).train).count <= 5
    write_photos(shutil.copytree(Path("photos"), Path("more")), {"ant": 1}, size=20, first=99)
    assert counts(command, "old", "--data=more") == (6, 19)
    said = command("train", "--data=photos", "--init_from=old", "--epochs=1", "--noreport")[2]
    assert "Left out" in said or "on all the test images" in said
    Path("photos").rename("moved")
    assert counts(command, "old", "--data=moved") == (5, 19)


def test_an_old_run_says_when_they_cannot_be(command, old_run):
    write_photos(Path("photos"), {"ant": 1}, size=20, first=99)
    status, out, said = command("evaluate", "old")
    assert status == 1 and not out and "cannot be reproduced" in said
    shutil.copytree("photos", "copy")
    assert "cannot be left out" in command("evaluate", "old", "--data=copy")[2]

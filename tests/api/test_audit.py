import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import ImageEnhance

import jaxcnn as jc
from jaxcnn.zoo.backbone import Backbone
from tests.helpers import needs_hub, photo, random_data


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.setattr(Backbone, "cached_weights", lambda self: None)
    monkeypatch.delattr(Backbone, "download")


def test_planted_faults_among_digits_are_found_without_a_download(mini, offline):
    random, clean = np.random.default_rng(0), mini.train[:4000]
    images, labels, planted = clean.images.copy(), clean.labels.copy(), np.arange(10, 210)
    labels[planted] = (labels[planted] + random.integers(1, 10, len(planted))) % 10
    images[0] = random.integers(0, 256, images[0].shape)
    images[1:3], labels[1:3] = images[[3, 4]], [labels[3], (labels[4] + 1) % 10]
    found = jc.audit(jc.Dataset(replace(clean, images=images, labels=labels), clean[5:6]))

    assert [x.score for x in found] == sorted((x.score for x in found), reverse=True)
    doubted = {x.position: x.suggestion for x in found[:400] if x.problem == "label"}
    assert np.isin(planted, [*doubted]).mean() > 0.95
    assert np.mean([doubted.get(row) == str(clean.labels[row]) for row in planted]) > 0.9
    assert len(doubted) < 280 and 0 in {x.position for x in found if x.problem == "outlier"}
    twins = [(x.position, x.twin_position) for x in found if x.problem == "duplicate"]
    assert twins == [(2, 4), (4000, 5), (3, 1)]  # another label, another split, a mere repeat


def test_a_handful_of_images_can_be_audited(offline, monkeypatch):
    monkeypatch.setattr("jaxcnn.recipes.tuned._GENERAL_WORK", 1)
    found = jc.audit(random_data(count=2, classes=2))
    assert (
        found.summary
        == "Among 4 images there are no doubtful labels, 2 duplicates and no outliers."
    )


@needs_hub
def test_the_command_and_the_remark_of_training(command):
    for seed in range(60):
        is_grey, is_misplaced = seed % 2, seed == 7
        (folder := Path("photos", ("colour", "grey")[is_grey ^ is_misplaced])).mkdir(
            parents=True, exist_ok=True
        )
        ImageEnhance.Color(photo(seed, 128)).enhance(0 if is_grey else 2).save(
            folder / f"{seed}.png"
        )
    before = {path: path.stat().st_mtime_ns for path in Path("photos").rglob("*")}
    flags = "--data=photos", "--backbone=mobilenetv3_large_100"
    status, out, _ = command("audit", *flags, "--json", "--output=page.html")
    first = json.loads(out.splitlines()[0])
    assert status == 0 and len(out.splitlines()) <= 3 and first["score"] > 0.9
    assert [first[x] for x in ("input", "problem", "suggestion")] == [
        "photos/colour/7.png",
        "label",
        "grey",
    ]
    assert "colour/7.png" in Path("page.html").read_text("utf-8")
    assert "exists already" in command("audit", *flags, "--output=page.html")[2]
    assert "looks like grey" in command("audit", *flags)[1]
    assert before == {path: path.stat().st_mtime_ns for path in Path("photos").rglob("*")}
    assert "`jaxcnn audit` lists" in command("train", *flags, "--noreport")[2]

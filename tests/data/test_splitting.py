import csv
import io
import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance

import jaxcnn as jc
from jaxcnn.data import holdout
from jaxcnn.data.duplicates import hashes
from jaxcnn.data.duplicates.groups import find_groups
from tests.helpers import photo, write_photos, write_pictures


def resaved(picture, quality=70):
    picture.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


COPIES = {
    "resaved": resaved,
    "resized": lambda picture: picture.resize((45, 40)),
    "brightened": lambda picture: ImageEnhance.Brightness(picture).enhance(1.25),
    "grey": lambda picture: picture.convert("L"),
    "mirrored": lambda picture: picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "turned": lambda picture: resaved(picture.rotate(90)),
    "tilted": lambda picture: picture.rotate(12, Image.Resampling.BILINEAR),
    "cropped": lambda picture: picture.crop((5, 2, 61, 58)),
    "shifted": lambda picture: Image.fromarray(np.roll(picture, (3, -4), (0, 1))),
}


def names(split):
    return {Path(name).stem for name in split.names}


@pytest.mark.parametrize("seed", range(20))
def test_groups_stay_whole_and_every_class_is_on_both_sides(seed):
    random = np.random.default_rng(seed)
    groups = random.integers(random.integers(30, 200), size=300)
    keys, labels = random.integers(2**64, size=200, dtype=np.uint64)[groups], groups % 4
    fifth = holdout.fraction_of_each_class(keys, labels, 0.2)
    for held in holdout.for_testing(keys, labels), fifth:
        assert not {*groups[held]} & {*groups[~held]}
        assert {*labels[held]} == {*labels[~held]} == {*labels}
    assert np.abs(np.bincount(labels[fifth]) - np.bincount(labels) / 5).max() < 15


@pytest.mark.parametrize("seed", range(5))
def test_an_image_keeps_its_side_whatever_else_there_is(seed):
    random = np.random.default_rng(seed)
    images, labels = random.integers(0, 256, (900, 6, 6), np.uint8), np.arange(900) % 3
    tested = {int(name) for name in jc.Dataset.from_arrays(images, labels).test.names}
    rows = random.permutation(900)[:300]
    fewer = jc.Dataset.from_arrays(images[rows], labels[rows])
    assert {rows[int(name)] for name in fewer.test.names} == tested & {*rows}
    assert 130 < len(tested) < 230


def test_at_most_ten_thousand_are_tested():
    keys = np.random.default_rng(0).integers(2**64, size=80_000, dtype=np.uint64)
    assert holdout.for_testing(keys, np.arange(80_000) % 2).sum() == 10_000


def test_the_split_depends_on_the_pictures_alone(tmp_path):
    folder = write_photos(tmp_path / "jpeg", {"a": 20, "b": 20}, size=160, suffix="jpg")
    tested = names(jc.load_data(folder).test)
    for options in {"image_size": 9}, {"image_size": 800}, {"handwriting": True}:
        assert names(jc.load_data(folder, **options).test) == tested
    for path in folder.glob("*/*"):
        (own := tmp_path / "png" / f"class {path.parent.name}").mkdir(parents=True, exist_ok=True)
        Image.open(path).save(own / f"{path.stem}.png")
    assert names(jc.load_data(tmp_path / "png").test) == tested


@pytest.mark.parametrize("kind", COPIES)
def test_copies_stay_with_their_originals(tmp_path, kind, caplog):
    caplog.set_level("INFO")
    for path in sorted(write_photos(tmp_path, {"a": 30, "b": 30}).glob("*/*")):
        COPIES[kind](Image.open(path)).save(path.with_suffix(".bmp"))
    data = jc.load_data(tmp_path)
    assert not names(data.train) & names(data.test) and "The 120 that have copies" in caplog.text
    data = data.for_validation(0.3)
    assert not names(data.train) & names(data.test)
    assert len({*find_groups(data.train).keys}) == len(data.train) / 2


def test_the_hash_of_a_mirrored_or_turned_picture_follows_from_its_own():
    image = np.asarray(photo(0))
    turned = [np.rot90(own, k) for own in (image, image[::-1]) for k in range(4)]
    found = hashes.hashes_of(hashes.spectra(np.array(turned), hashes.SIDE))
    derived = hashes.orientations(found[:1])[:, 0]
    assert sorted(derived.tolist()) == sorted(found["positive"].tolist())


def test_different_digits_are_not_grouped(mini):
    assert find_groups(mini.train).copies == find_groups(mini.test).copies == 0


def test_rows_of_one_group_stay_on_one_side_as_it_grows(tmp_path):
    write_pictures(tmp_path, {"all": 120})

    def sides(count, **options):
        rows = "".join(f"{n}.png,{'ab'[n % 2]},p{n % 40 // 2}\n" for n in range(count))
        (tmp_path / "a.csv").write_text(f"file,kind,patient\n{rows}")
        data = jc.load_data(tmp_path, group_column="patient", **options).with_val()
        return [{*split.groups} for split in (data.train, data.val, data.test)]

    train, val, test = sides(120)
    assert test and val and len(train) + len(val) + len(test) == 20 and sides(40)[2] == test
    with pytest.raises(jc.Error, match=r"no column 'patients'.*Did you mean patient"):
        jc.load_data(tmp_path, group_column="patients")


def test_groups_overrule_a_sources_own_split(tmp_path):
    write_pictures(tmp_path, {"all": 8})
    rows = [f"{n}.png,{n % 2},{'train' if n < 4 else 'test'},{n // 3}\n" for n in range(8)]
    (tmp_path / "a.csv").write_text("file,label,split,patient\n" + "".join(rows))
    data = jc.load_data(tmp_path, group_column="patient")
    assert names(data.test) == {"6", "7"}
    assert jc.evaluate(jc.train(jc.Config(jc.Dense(2)), data), tmp_path).count == 2


def test_a_test_split_that_repeats_training_pictures(command):
    folder = write_photos(Path("mine"), {"train/a": 6, "train/b": 6, "test/a": 2, "test/b": 2})
    for n, kind in enumerate(["resaved", "cropped"]):
        COPIES[kind](photo(n)).save(folder / "test" / "a" / f"near{n}.png")
    for n in 2, 3, 4:
        shutil.copy(folder / "train" / "a" / f"{n}.png", folder / "test" / "b" / f"copy{n}.png")
    _, out, said = command("train", "--data=mine", "--epochs=1", "--noreport", "--out=run")
    assert "3 of the 9 test images are exact copies" in said and "of 6 images" in out
    assert "2 of the 6 test images are near copies" in said
    score = jc.evaluate(jc.load("run"), "mine")
    assert (score.count, score.excluded) == (6, 3)
    rows = list(csv.DictReader(Path("run/split.csv").read_text().splitlines()))
    assert len(rows) == 21 and rows[-1] == {
        "input": str(Path("mine/test/b/copy4.png")), "label": "b", "split": "excluded",
    }  # fmt: skip


def test_pictures_from_a_fixed_camera_can_be_tested(caplog):
    images = np.array([photo(0)] * 100) + np.random.default_rng(0).integers(0, 3, (100, 64, 64, 3))
    data = jc.Dataset.from_arrays(np.uint8(images), np.arange(100) % 2)
    assert "look alike" in caplog.text and 8 < len(data.test) < 35
    run = jc.train(jc.Config(jc.Dense(2)), data)
    fresh = jc.Split(np.uint8(images[:30]) ^ 1, np.arange(30) % 2, data.classes)
    assert jc.evaluate(run, fresh).count == 30


@pytest.mark.parametrize(
    ("seeds", "status", "cause"),
    [((0, 1), 0, "images of each look alike"), ((0, 0), 1, "pictures all look alike")],
)
def test_if_nothing_can_be_tested_the_cause_is_named(command, seeds, status, cause):
    for name, seed in zip("ab", seeds):
        Path("mine", name).mkdir(parents=True)
        for n in range(4):
            resaved(photo(seed), 90 - n * (seeds[0] != seeds[1])).save(f"mine/{name}/{n}.png")
    result, out, said = command("train", "--data=mine", "--epochs=1", "--noreport")
    assert result == status and cause in said and "accuracy" not in out


@pytest.mark.skipif("JAXCNN_TEST_PHOTOS" not in os.environ, reason="needs the real photos")
def test_real_photos_as_folders_and_through_their_tables(tmp_path):
    with tarfile.open(os.environ["JAXCNN_TEST_PHOTOS"]) as archive:
        archive.extractall(tmp_path, filter="data")
    for name, count, classes in ("trashnet", 2527, 6), ("potato", 752, 3), ("busi", 780, 3):
        data = jc.load_data(folder := tmp_path / "photos" / name)
        assert (len(data.train) + len(data.test), len(data.classes)) == (count, classes)
        assert 0.15 < len(data.test) / count < 0.25
        table = folder.with_name(f"{name}-few.csv")
        data, rows = jc.load_data(table), [*csv.DictReader(table.read_text().splitlines())]
        listed = {str(table.parent / row["file"]): (row["label"], row["split"]) for row in rows}
        for split, word in (data.train, "train"), (data.test, "test"):
            found = [(data.classes[label], word) for label in split.labels]
            assert found == [listed[own] for own in split.names]
        assert len(data.train) + len(data.test) >= len(rows) - 3

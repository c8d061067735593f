import io
import os
import shutil
import tarfile
import unicodedata
import zipfile
from dataclasses import replace

import numpy as np
import optax
import pytest
from PIL import Image

import jaxcnn as jc
from jaxcnn.data import parallel, storage
from tests.helpers import write_pictures

LITTER = ".DS_Store", "2/._0.png", "2/Thumbs.db", "__MACOSX/2/._0.png", ".ipynb_checkpoints/0.png"


def contents(split):
    return sorted(
        (split.classes[label], image.tobytes()) for image, label in zip(split.images, split.labels)
    )


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("kind", ["folder", "zip", "gztar"])
def test_an_untidy_folder_or_archive_gives_the_same_as_a_clean_folder(tmp_path, kind, wrapped):
    counts = {"10": 5, "2": 5, unicodedata.normalize("NFD", "café au lait"): 5, "猫": 5}
    clean = jc.load_data(write_pictures(tmp_path / "clean", counts))
    folder = write_pictures(tmp_path / "mine" / ("photos" if wrapped else ""), counts)
    for name in LITTER:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"\0")
    source = tmp_path / "mine"
    data = jc.load_data(source if kind == "folder" else shutil.make_archive(source, kind, source))
    assert data.classes == ("2", "10", "café au lait", "猫") and data.shape == (8, 8, 3)
    assert {*data.test.labels} == {*data.train.labels} == {0, 1, 2, 3}
    assert contents(data.train) == contents(clean.train) and contents(data.test) == contents(
        clean.test
    )


@pytest.mark.parametrize("other", ["val", "Valid", "VALIDATION", "Test"])
def test_splits_by_name_and_a_missing_class_shifts_nothing(tmp_path, other):
    data = jc.load_data(write_pictures(tmp_path, {"Train/a": 2, "Train/b": 2, f"{other}/b": 3}))
    assert (len(data.train), data.test.labels.tolist(), data.val) == (4, [1, 1, 1], None)


def test_spaces_around_a_folders_name_do_not_count(tmp_path):
    counts = {"train /cat ": 2, "train /cat": 1, "train / dog": 2, "test/cat": 1, "test/dog ": 1}
    data = jc.load_data(write_pictures(tmp_path, counts))
    assert data.classes == ("cat", "dog") and data.train.labels.tolist().count(0) == 3
    # A run may have such a name from elsewhere.
    run = replace(jc.train(jc.Config(jc.Dense(2)), data), classes=("dog", "cat "))
    assert jc.evaluate(run, tmp_path / "train ", include_training=True).confusion.sum(
        1
    ).tolist() == [2, 3]


def test_three_splits(tmp_path):
    data = jc.load_data(
        write_pictures(tmp_path, {"train/a": 2, "train/b": 2, "val/a": 3, "test/b": 1})
    )
    assert [len(split) for split in (data.train, data.val, data.test)] == [4, 3, 1]


def test_sizes_and_modes_may_be_mixed(tmp_path):
    write_pictures(tmp_path, {"a": 3, "b": 3}, size=(200, 800), channels=1)
    assert jc.load_data(tmp_path).shape == (32, 128, 1)
    Image.new("RGB", (9, 300), "red").save(tmp_path / "b" / "last.png")
    data = jc.load_data(tmp_path, image_size=10)
    images = np.concatenate([data.train.images, data.test.images])
    assert images.shape == (7, 5, 20, 3) and (images == (255, 0, 0)).all((1, 2, 3)).sum() == 1


def test_what_is_left_out_is_said(tmp_path, caplog):
    write_pictures(tmp_path, {"a": 5, "b": 5, "lonely": 1, "none": 0, "": 1})
    (tmp_path / "a" / "notes.txt").write_text("hello")
    data = jc.load_data(tmp_path)
    assert len(data.train) + len(data.test) == 11 and 2 in data.train.labels
    assert all(part in caplog.text for part in ("none is empty", "0.png", "a/notes.txt", "lonely"))


@pytest.fixture
def in_processes(monkeypatch):
    monkeypatch.setattr(parallel, "_WORTH_PROCESSES", 0)
    monkeypatch.setattr(parallel, "_LARGEST_GROUP", 2)


def test_other_processes_keep_the_order(tmp_path, in_processes):
    write_pictures(tmp_path, dict.fromkeys("abcdefghij", 1))
    images = jc.read_images(jc.Run(jc.Dense(2), {}, {}, (), (8, 8, 3)), tmp_path).images
    assert images[:, 0, 0, 0].tolist() == list(range(10))


def test_every_corrupt_file_is_named(tmp_path, in_processes):
    write_pictures(tmp_path, {"a": 3, "b": 3})
    (tmp_path / "a" / "empty.png").touch()
    (tmp_path / "b" / "1.png").write_bytes((tmp_path / "b" / "1.png").read_bytes()[:80])
    (tmp_path / "b" / "gone.jpg").symlink_to("nowhere")
    with pytest.raises(jc.Error, match=r"(?s)3 files.*a/empty.png.*b/1.png.*b/gone.jpg"):
        jc.load_data(tmp_path)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({}, "It is empty"),
        ({"cats": 3}, "two classes or more.*of cats"),
        ({"": 3}, "a folder of pictures for each class"),
        ({"train/a": 2, "train/b": 2, "test/c": 1}, "not trained on: c"),
        ({"val/a": 2, "test/a": 1}, "name the others train"),
    ],
)
def test_folders_that_cannot_be_trained_on(tmp_path, counts, message):
    with pytest.raises(jc.Error, match=message):
        jc.load_data(write_pictures(tmp_path, counts))


@pytest.mark.parametrize("name", ["../out.png", "/out.png", "a\\..\\..\\out.png"])
def test_an_archive_with_a_path_outside_itself(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(name, b"")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    for archive in "a.zip", "a.tar":
        with pytest.raises(jc.Error, match=f"{archive}: It holds a path outside itself"):
            jc.load_data(tmp_path / archive)


@pytest.mark.parametrize("kind", ["zip", "tar", "xztar"])
def test_an_archive_that_is_cut_short(tmp_path, kind):
    folder = write_pictures(tmp_path / "a", {"a": 9, "b": 9})
    path = shutil.make_archive(folder, kind, folder)
    os.truncate(path, os.stat(path).st_size // 1024 * 512)  # noqa: PTH116
    with pytest.raises(jc.Error, match="damaged"):
        jc.load_data(path)


def test_training_and_prediction_see_the_same_pixels_and_evaluation_no_training_image(tmp_path):
    folder = write_pictures(tmp_path / "mine", {"a": 5, "b": 5}, size=(90, 70))
    data = jc.load_data(folder)
    run = jc.train(jc.Config(jc.Dense(2)), data)
    seen = {image.tobytes() for image in jc.read_images(run, folder).images}
    assert seen == {pixels for split in (data.train, data.test) for _, pixels in contents(split)}
    assert jc.evaluate(run, folder) == jc.evaluate(run, data.test)
    assert jc.evaluate(run, shutil.copytree(folder, tmp_path / "copy")).count == len(data.test)
    assert (
        jc.evaluate(run, write_pictures(tmp_path / "new", {"b": 3}, size=(9, 9))).confusion[1].sum()
        == 3
    )


def test_arrays_too_large_for_memory_are_mapped_and_train_alike(tmp_path, monkeypatch):
    images = np.random.default_rng(0).random((60, 6, 6))
    np.savez_compressed(tmp_path / "a.npz", images=images, labels=np.arange(60) % 2)

    def trained():
        data = jc.load_data(tmp_path / "a.npz")
        return data.train.images, jc.fit(jc.Dense(2), data, optax.sgd(0.1), batch_size=8).history

    _, expected = trained()
    monkeypatch.setattr(storage, "IN_MEMORY", 100)
    monkeypatch.setattr(storage, "_CHUNK", 100)
    images, history = trained()
    assert isinstance(images.base, np.memmap) and history == expected

import gzip

import numpy as np
import pytest

import jaxcnn as jc
from jaxcnn.data.download import IDX_FILES
from tests.helpers import idx_bytes

FILES = [name.removesuffix(".gz") for name in IDX_FILES]
IMAGES = np.random.default_rng(0).integers(0, 256, (6, 5, 4), np.uint8)
LABELS = np.uint8([0, 1, 2, 2, 1, 0])
ARRAYS = {"x_train": IMAGES, "y_train": LABELS, "x_test": 255 - IMAGES[:2], "y_test": LABELS[2:4]}


def write_idx(folder, spell=lambda name: name, pack=lambda content: content):
    for name, array in zip(FILES, ARRAYS.values()):
        (folder / spell(name)).write_bytes(pack(idx_bytes(array)))


def assert_is_the_sample(data):
    assert (data.train.images == IMAGES[..., None]).all() and data.train.images.dtype == np.uint8
    assert data.train.labels.tolist() == LABELS.tolist() and data.test.labels.tolist() == [2, 2]


def test_mnist_mini_starts_and_ends_as_mnist_does(mini):
    assert (len(mini.train), len(mini.test)) == (8000, 2000)
    assert mini.train.labels[:5].tolist() == [5, 0, 4, 1, 9]
    assert mini.test.labels[-5:].tolist() == [2, 3, 4, 5, 6]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("ending", ["", ".gz"])
@pytest.mark.parametrize("separator", ["-idx", ".idx"])
def test_idx_under_every_spelling(tmp_path, separator, ending, pack):
    write_idx(tmp_path, lambda name: name.replace("-idx", separator) + ending, pack)
    assert_is_the_sample(jc.load_data(tmp_path))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx_bytes(IMAGES)[:-1], "train-images.*cut short"),
        (idx_bytes(IMAGES)[:6], "train-images.*cut short"),
        (b"\0\0\x08\x03" + b"\x7f" * 40, "train-images.*cut short"),
        (gzip.compress(idx_bytes(IMAGES), mtime=0)[:-9], "train-images.*damaged"),
        (b"<html>403</html>", "train-images.*not an IDX file"),
        (b"", "train-images.*not an IDX file"),
        (idx_bytes(IMAGES[:5]), "5 images need 5"),
    ],
    ids=range(7),
)
def test_bad_idx(tmp_path, content, message):
    write_idx(tmp_path)
    (tmp_path / FILES[0]).write_bytes(content)
    with pytest.raises(jc.Error, match=message):
        jc.load_data(tmp_path)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"x_train": IMAGES / 255},
        {"train_image_ids": LABELS, "x_mean": IMAGES[0], "notes": np.array([None])},
        {"x_train": IMAGES.astype(np.float32)[..., None]},
        {"x_train": np.asfortranarray(IMAGES.astype(np.int64))},
        {"y_train": LABELS[:, None].astype(float)},
        {"y_train": np.eye(3)[LABELS]},
        {"y_train": np.array(["a", "b", "c"])[LABELS], "y_test": np.array(["c", "c"])},
    ],
)
def test_npz_as_people_save_it(tmp_path, changes):
    np.savez(tmp_path / "data.npz", **ARRAYS | changes)
    assert_is_the_sample(jc.load_data(tmp_path / "data.npz"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_test": np.array([2, 7])}, "not trained on: 7"),
        ({"y_train": LABELS / 4}, "whole numbers"),
        ({"y_train": LABELS * 0, "y_test": LABELS[:2] * 0}, "two classes"),
        ({"y_train": LABELS.astype(object)}, "plain arrays"),
        ({"x_test": IMAGES[:2] - 100.0}, "span -"),
        ({"x_test": IMAGES[:2] / 200}, "span 0"),
        ({"x_train": IMAGES * np.nan}, "NaN"),
        ({"x_train": IMAGES.reshape(6, -1)}, "rows of 20 values"),
        ({"x_train": np.zeros((6, 3, 8, 8), np.uint8)}, "channels first"),
        ({"x_test": IMAGES[:2, :4]}, "make them the same"),
    ],
)
def test_bad_npz(tmp_path, changes, message):
    np.savez(tmp_path / "data.npz", **ARRAYS | changes)
    with pytest.raises(jc.Error, match=f"data.npz: .*{message}"):
        jc.load_data(tmp_path / "data.npz")


def test_missing_things_are_named(tmp_path):
    np.savez(tmp_path / "other.npz", images=IMAGES)
    np.savez(tmp_path / "odd.npz", pixels=IMAGES)
    (tmp_path / "text.npz").write_text("hello")
    for name, message in [
        ("other.npz", "no labels"),
        ("text.npz", "not a whole .npz"),
        ("odd.npz", "needs arrays named like x_train.*has pixels"),
        ("minst", "no such data.*mnist-mini"),
    ]:
        with pytest.raises(jc.Error, match=message):
            jc.load_data(tmp_path / name)


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range(label):
    with pytest.raises(jc.Error, match=f"Image 1 has the label {label}"):
        jc.Split(IMAGES[:2], [0, label], "abc")


def test_validation_images_come_out_of_the_training_images(mini):
    data = mini.for_validation(0.25)
    trained, held_out = ({image.tobytes() for image in s.images} for s in (data.train, data.test))
    assert (len(data.train), len(data.test)) == (6000, 2000) and not trained & held_out
    assert trained | held_out == {image.tobytes() for image in mini.train.images}


def test_two_sets_of_idx_files_are_never_mixed(tmp_path):
    for name in "MNIST", "FashionMNIST":
        (tmp_path / name).mkdir()
        write_idx(tmp_path / name)
    with pytest.raises(jc.Error, match="could be meant"):
        jc.load_data(tmp_path)

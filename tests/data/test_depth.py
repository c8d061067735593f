"""Pictures and arrays with more than 8 bits, or with values on any scale."""

import json
from pathlib import Path

import imagecodecs
import numpy as np
import onnxruntime
import optax
import pytest
import tifffile
from PIL import Image

import jaxcnn as jc
from tests.helpers import assert_close

MODEL = jc.parse_model("Standardize(), Dense(2)")
LABELS = np.arange(60) % 2
# From 0 to 1. The classes differ by a five-hundredth of that, which 8 bits cannot show.
SIGNAL = 0.4 + 0.0002 * np.random.default_rng(0).random((60, 8, 8)) + 0.002 * LABELS[:, None, None]
SIGNAL[:, 0, :2] = 0, 1
SCALES = {
    "10 bits": (np.uint16, 0, 1023),
    "12 bits": (np.uint16, 100, 4095),
    "16 bits": (np.uint16, 0, 65535),
    "signed": (np.int16, -1024, 3071),
    "kelvins": (np.float32, 290, 310),
    "decibels": (np.float64, -80, -5),
    "tiny": (np.float32, 0, 1e-6),
    "unit": (np.float32, 0, 1),
}


def on_scale(name):
    dtype, low, high = SCALES[name]
    values = low + SIGNAL * (high - low)
    if np.issubdtype(dtype, np.integer):
        values = np.floor(values + np.random.default_rng(1).random(values.shape))
    return values.astype(dtype)


def write(folder, images, save=tifffile.imwrite, suffix="tif"):
    paths = [folder / str(label) / f"{n:02}.{suffix}" for n, label in enumerate(LABELS)]
    for path, image in zip(paths, images):
        path.parent.mkdir(parents=True, exist_ok=True)
        save(path, image)
    return paths


@pytest.mark.parametrize("as_files", [False, True])
@pytest.mark.parametrize("name", SCALES)
def test_levels_are_kept_and_the_range_is_saved(tmp_path, name, as_files):
    images = on_scale(name)
    paths = write(tmp_path / "data", images)
    data = jc.load_data(tmp_path / "data") if as_files else jc.Dataset.from_arrays(images, LABELS)
    assert data.preprocess.value_range == pytest.approx(SCALES[name][1:])
    seen = data.preprocess.scale(data.train.images)
    rows = [int(Path(own).stem) for own in data.train.names]
    assert np.abs(seen[..., 0] - SIGNAL[rows]).max() < 0.001
    jc.save(jc.fit(MODEL, data, optax.adam(0.1), epochs=2), tmp_path / "run")
    run = jc.load(tmp_path / "run")
    expected = jc.predict(run, data.train)
    for given in images[rows], data.train.images, [paths[row] for row in rows]:
        assert_close(jc.predict(run, given), expected, 1e-3)
    # An image is not judged by its own range.
    flat = np.full((8, 8), images[0, 4, 4])
    tifffile.imwrite(tmp_path / "flat.tif", flat)
    assert_close(
        run.preprocess.scale(jc.read_images(run, tmp_path / "flat.tif").images).mean(), 0.4, 0.01
    )


def test_the_range_comes_from_the_training_images_alone():
    images = on_scale("kelvins")
    tested = [int(name) for name in jc.Dataset.from_arrays(images, LABELS).test.names]
    data = jc.Dataset.from_arrays(images, LABELS, images[tested] + 50, LABELS[tested])
    assert data.preprocess.value_range == (290, 310) and data.test.images.max() == 360


@pytest.mark.parametrize(
    ("suffix", "save"),
    [
        ("png", lambda path, image: path.write_bytes(imagecodecs.png_encode(image))),
        (
            "tif",
            lambda path, image: tifffile.imwrite(path, image, photometric="rgb", compression="lzw"),
        ),
        (
            "tif",
            lambda path, image: tifffile.imwrite(
                path, np.moveaxis(image, 2, 0), photometric="rgb", planarconfig="separate"
            ),
        ),
    ],
    ids=["PNG", "TIFF", "planar TIFF"],
)
def test_deep_colour(tmp_path, suffix, save):
    images = np.random.default_rng(0).integers(0, 4096, (60, 8, 8, 3), np.uint16)
    write(tmp_path, images, save, suffix)
    data = jc.load_data(tmp_path)
    assert (data.test.images == images[[int(Path(name).stem) for name in data.test.names]]).all()


def test_the_commoner_depth_decides(tmp_path, caplog):
    eight = np.random.default_rng(0).integers(0, 256, (60, 8, 8), np.uint8)
    for name, deep, dtype in ("few", 5, np.uint8), ("most", 55, np.float32):
        write(tmp_path / name, [*(eight[:deep] * np.uint16(257)), *eight[deep:]])
        data = jc.load_data(tmp_path / name)
        rows = [int(Path(own).stem) for own in data.train.names]
        assert data.train.images.dtype == dtype
        assert_close(data.preprocess.scale(data.train.images)[..., 0], eight[rows] / 255)
    assert caplog.text.count("read as a viewer shows") == 1


def test_missing_values_become_the_lowest(tmp_path):
    images = on_scale("kelvins")
    images[:, 3, 3], images[:, 4, 4] = np.nan, np.finfo(np.float32).min
    write(tmp_path, images)
    assert (jc.load_data(tmp_path).train.images[:, [3, 4], [3, 4]] == 290).all()


def test_further_pages_are_spoken_of_every_time(tmp_path, caplog):
    paths = write(tmp_path, on_scale("12 bits"))
    page = Image.new("L", (8, 8))
    page.save(paths[0], save_all=True, append_images=[page])
    data = [jc.load_data(tmp_path) for _ in range(2)][1]
    jc.read_images(jc.Run(MODEL, {}, {}, data.classes, data.shape), tmp_path)
    assert caplog.text.count(f"Only the first of several pages is read from {paths[0]}.") == 3


def test_every_verb_takes_a_deep_run(command):
    random = np.random.default_rng(0)
    images = np.float32(290 + 20 * LABELS[:, None, None] + random.normal(size=(60, 8, 8)))
    paths = write(Path("data"), images)
    assert "100.00%" in command("train", "--data=data", "--epochs=10", "--out=run")[1]
    assert json.loads(command("evaluate", "run", "--json")[1])["accuracy"] == 1
    assert command("explain", "run", paths[0])[0] == command("export", "run")[0] == 0
    session = onnxruntime.InferenceSession("run/model.onnx")
    (exported,) = session.run(None, {"images": images[..., None]})
    assert_close(exported, jc.predict(jc.load("run"), paths), 1e-3)


def test_continuing_from_an_8_bit_run_keeps_deep_pictures_deep(command):
    write(Path("eight"), np.uint8(SIGNAL * 255) + np.arange(60, dtype=np.uint8)[:, None, None] % 7)
    write(Path("deep"), on_scale("kelvins"))
    quick = "--epochs=1", "--noreport"
    assert command("train", "--data=eight", *quick, "--out=a")[0] == 0
    assert command("train", "--data=deep", "--init_from=a", *quick, "--out=b")[0] == 0
    assert jc.load("b").preprocess.value_range == (290, 310)

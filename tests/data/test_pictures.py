import sys

import numpy as np
import pillow_heif
import pytest
from PIL import Image

import jaxcnn as jc
from tests.helpers import photo

GREY = np.uint8([[0, 60, 120], [180, 240, 255]])


def read(path, shape):
    return jc.read_images(jc.Run(jc.Dense(2), {}, {}, ("a", "b"), shape), path).images[0]


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(path, exif=exif)


@pytest.mark.parametrize(
    "write",
    [
        Image.fromarray(GREY).save,
        Image.fromarray(GREY).convert("RGB").save,
        Image.fromarray(GREY).convert("P").save,
        Image.fromarray(GREY.astype(np.uint16) * 257).save,
        Image.fromarray(np.stack([GREY * 0, 255 - GREY], -1)).save,
        Image.fromarray(np.stack([GREY * 0 + 255, GREY], -1)).save,
        turned,
    ],
    ids=["grey", "colour", "palette", "16 bits", "black on clear", "white on clear", "EXIF"],
)
def test_a_picture_reads_as_it_looks(tmp_path, write):
    write(tmp_path / "a.png")
    assert read(tmp_path / "a.png", (2, 3, 1))[:, :, 0].tolist() == GREY.tolist()


def test_bad_pictures(tmp_path, monkeypatch):
    Image.fromarray(GREY).save(tmp_path / "large.png")
    (tmp_path / "text.png").write_text("hello")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 2)
    for name, message in ("large", "more than 4"), ("text", "not a picture"), ("no", "No such"):
        with pytest.raises(jc.Error, match=f"{name}.png: .*{message}"):
            read(tmp_path / f"{name}.png", (2, 3, 1))


def quarters(side):
    colours = np.uint8([[[200, 30, 30], [30, 160, 30]], [[30, 30, 200], [240, 240, 240]]])
    return colours.repeat(side // 2, 0).repeat(side // 2, 1)


@pytest.mark.parametrize("side", [64, 1600])
@pytest.mark.parametrize(
    ("name", "mode", "kind"),
    [
        ("a.JPG", "RGB", "JPEG"), ("cmyk.jpg", "CMYK", "JPEG"), ("really-png.jpg", "RGB", "PNG"),
        ("a.webp", "RGB", "WEBP"), ("a.tif", "CMYK", "TIFF"), ("a.bmp", "RGB", "BMP"),
        ("a.avif", "RGB", "AVIF"),
    ],
)  # fmt: skip
def test_every_format_gives_the_same_colours(tmp_path, name, mode, kind, side):
    Image.fromarray(quarters(side)).convert(mode).save(tmp_path / name, kind)
    assert (
        np.abs(read(tmp_path / name, (16, 16, 3)) - quarters(16).astype(int))[2::11, 2::11].max()
        < 9
    )


@pytest.mark.parametrize("side", [64, 1600])
@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_a_turned_jpeg_comes_upright(tmp_path, orientation, side):
    (exif := Image.Exif())[0x0112] = orientation
    stored = np.rot90(quarters(side), {6: 1, 3: 2, 8: 3}[orientation])
    Image.fromarray(stored).save(tmp_path / "a.jpg", exif=exif)
    assert (
        np.abs(read(tmp_path / "a.jpg", (16, 16, 3)) - quarters(16).astype(int))[2::11, 2::11].max()
        < 9
    )


def test_one_bit_and_the_whole_of_a_wide_picture(tmp_path):
    Image.fromarray(np.tile(np.arange(400) >= 40, (20, 1))).save(tmp_path / "a.png")
    assert read(tmp_path / "a.png", (20, 20, 1))[0, [0, 3], 0].tolist() == [0, 255]


def test_heic_is_read_or_named(tmp_path, monkeypatch):
    pillow_heif.from_pillow(Image.fromarray(quarters(64))).save(tmp_path / "IMG_1.HEIC")
    assert np.abs(read(tmp_path, (16, 16, 3)) - quarters(16).astype(int))[2::11, 2::11].max() < 12
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(jc.Error, match=r"IMG_1.HEIC: It is a HEIC picture"):
        read(tmp_path, (16, 16, 3))


def test_a_jpeg_that_is_cut_short_is_refused(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    Image.fromarray(noise).save(path := tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(jc.Error, match="damaged"):
        read(path, (8, 8, 3))


@pytest.mark.parametrize(("side", "most"), [(256, 0), (1399, 0), (1500, 2), (3001, 2)])
def test_a_jpeg_and_its_lossless_copy_give_the_same_pixels(tmp_path, side, most):
    grain = np.random.default_rng(0).integers(-20, 20, (side, side, 1))
    Image.fromarray(np.uint8((photo(0, side) + grain).clip(0, 255))).save(tmp_path / "a.jpg")
    Image.open(tmp_path / "a.jpg").save(tmp_path / "a.bmp")
    first, second = (read(tmp_path / name, (64, 64, 3)).astype(int) for name in ("a.jpg", "a.bmp"))
    assert np.abs(first - second).max() <= most


def test_a_photo_of_108_megapixels(tmp_path):
    Image.new("L", (12000, 9000), 77).save(tmp_path / "a.jpg")
    assert (read(tmp_path / "a.jpg", (8, 8, 3)) == 77).all()

import numpy as np
import pytest
from PIL import Image

import jaxcnn as jc
from jaxcnn.data.load import load_inputs

GREY = np.uint8([[0, 60, 120], [180, 240, 255]])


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
    _, images = load_inputs(tmp_path / "a.png", (2, 3, 1))
    assert images[0, :, :, 0].tolist() == GREY.tolist()


def test_bad_pictures(tmp_path, monkeypatch):
    Image.fromarray(GREY).save(tmp_path / "large.png")
    (tmp_path / "text.png").write_text("hello")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 5)
    for name, message in ("large", "more than 5"), ("text", "not a picture"), ("no", "No such"):
        with pytest.raises(jc.Error, match=f"{name}.png: .*{message}"):
            load_inputs(tmp_path / f"{name}.png", (2, 3, 1))

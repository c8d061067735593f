import os

import numpy as np
import pytest
from PIL import Image, ImageDraw

import jaxcnn as jc
from jaxcnn.data.handwriting import ink
from jaxcnn.data.handwriting.pen import Pen
from tests.pages import ink_of, photo_of, photograph, with_ink


def redrawn(picture, pen=Pen()):  # noqa: B008
    return ink.one_symbol(np.atleast_3d(picture), (28, 28, 1), pen)[0]


def test_only_data_in_mnists_form_has_a_pen(mini):
    images = mini.train.images[:300]
    assert Pen.of(images).box == Pen.of(np.pad(images, [(0,), (2,), (2,), (0,)])).box == 20
    assert Pen.of(255 - images).dark
    rows, columns = np.indices((28, 28))[..., None]
    discs = [255 * (np.hypot(rows - 13.5, columns - 13.5) < 9 + n / 10) for n in range(10)]
    scattered = [np.roll(image, 4 * (-1) ** n, 1) for n, image in enumerate(images)]
    for other in discs, scattered, images // 2 + 60, images.repeat(3, -1), images[:, 4:24, 4:24]:
        assert Pen.of(np.uint8(other)) is None


def test_an_image_in_mnists_form_stays_as_it_is_in_either_polarity(mini):
    for image in mini.test.images[:300]:
        assert (redrawn(image) == image).all() and (redrawn(255 - image) == image).all()
    assert (redrawn(image, Pen(dark=True)) == 255 - image).all()


@pytest.mark.parametrize("kind", ["photo", "chalk", "squared", "tablet", "hairline", "cropped"])
def test_digits_on_pages_are_read(kind, mini, digits):
    random, split = np.random.default_rng(0), mini.test[:16]

    def page_of(digit):
        if kind in ("photo", "chalk"):
            photo = np.asarray(photo_of(digit, random, (240, 320)))
            return photo if kind == "photo" else 255 - photo
        opacity = ink_of(digit, 200, thin=0.8 if kind == "hairline" else 0.5)
        if kind == "squared":
            lines = 0.4 * (np.indices((300, 400)) % 40 == 9).any(0).repeat(2, 0).repeat(2, 1)
            page = with_ink((600, 800), [(ink_of(digit, 240, thin=0.7), 150, 300)])
            return np.asarray(photograph(np.maximum(page, lines, dtype=np.float32), random))
        if kind == "cropped":
            return np.uint8(255 - 200 * opacity[opacity.any(1)][:, opacity.any(0)])
        return np.uint8(255 - 255 * with_ink((300, 500), [(opacity, 5, 280)]))

    answers = jc.predict(jc.load(digits), [redrawn(page_of(digit)) for digit in split.images])
    assert (answers.argmax(1) == split.labels).sum() >= 13


@pytest.mark.parametrize("seed", range(6))
def test_a_page_with_only_shadows_and_dirt_is_blank(seed):
    assert not redrawn(
        photograph(np.zeros((360, 480), np.float32), np.random.default_rng(seed))
    ).any()


@pytest.mark.parametrize("size", [(1, 1), (28, 28), (3, 900), (500, 400)])
@pytest.mark.parametrize("colour", [0, 128, 255])
def test_an_even_page_is_blank(size, colour):
    assert not redrawn(np.full(size, colour, np.uint8)).any()


@pytest.mark.parametrize("seed", range(30))
def test_any_picture_gives_an_image_of_the_runs_shape(seed):
    random = np.random.default_rng(seed)
    picture = Image.new("L", tuple(random.integers(1, 120, 2)), int(random.integers(256)))
    for _ in range(random.integers(5)):
        ends, (colour, width) = (
            random.integers(0, 120, 4).tolist(),
            random.integers(1, (256, 30)).tolist(),
        )
        ImageDraw.Draw(picture).line(ends, colour, width)
    assert redrawn(picture).shape == (28, 28, 1)


def test_several_digits_are_read_row_by_row(mini, digits, command):
    run, random = jc.load(digits), np.random.default_rng(1)
    sure = np.flatnonzero(jc.predict(run, mini.test.images[:40]).max(1) > 0.9)[:12]
    placed = [
        (
            ink_of(mini.test.images[index], 130, 0.5),
            30 + 190 * (n // 4) + 14 * (n % 4),
            40 + 190 * (n % 4),
        )
        for n, index in enumerate(sure)
    ]
    photograph(with_ink((640, 820), placed), random).save("page.jpg")
    lines = command("predict", digits, "page.jpg", "--several")[1].splitlines()
    assert [line.split() for line in lines[1:]] == mini.test.labels[sure].astype(str).reshape(
        3, 4
    ).tolist()


@pytest.mark.skipif("JAXCNN_TEST_PEN_SCANS" not in os.environ, reason="needs the pen scans")
def test_real_pen_scans(digits):
    score = jc.evaluate(jc.load(digits), os.environ["JAXCNN_TEST_PEN_SCANS"])
    assert score.count == 630 and score.accuracy >= 0.92


@pytest.mark.parametrize("handwriting", [None, True])
def test_a_run_on_own_pictures_is_scored_on_what_it_set_aside(tmp_path, mini, handwriting):
    for index, (image, label) in enumerate(zip(mini.test.images[:60], mini.test.labels % 2)):
        (tmp_path / str(label)).mkdir(exist_ok=True)
        shifted = np.roll(image[..., 0], 4 if handwriting or index % 9 == 0 else 0, axis=1)
        Image.fromarray(shifted).save(tmp_path / str(label) / f"{index}.png")
    data = jc.load_data(tmp_path, handwriting=handwriting)
    run = jc.train(jc.Config(jc.Dense(2)), data)
    assert run.preprocess.pen and jc.evaluate(run, tmp_path).count == len(data.test)

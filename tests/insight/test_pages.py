"""The report and the drawing pad, in a real browser."""

import io
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import jaxcnn as jc
from jaxcnn.data.findings import Audit, find_problems
from jaxcnn.insight import pad
from tests.helpers import random_data
from tests.pages import photo_of

HOSTILE = "<script>document.title = 'run'</script>", "$x$ & {{ 1 }}"


def _is_fault(line):
    return line.type == "error" and "status of 400" not in line.text  # A test sends a bad file.


@pytest.fixture
def page():
    if (chromium := shutil.which("chromium") or shutil.which("google-chrome")) is None:
        pytest.skip("needs Chromium")
    with sync_playwright() as driver:
        page, complaints = driver.chromium.launch(executable_path=chromium).new_page(), []
        page.on("console", lambda line: _is_fault(line) and complaints.append(line.text))
        page.on("pageerror", lambda error: complaints.append(error))
        page.on(
            "request", lambda r: re.match(r"https?://(?!127)", r.url) and complaints.append(r.url)
        )
        yield page
        assert not complaints


def report_of(folder, classes, names=HOSTILE):
    data = random_data(count=400, shape=(14, 14, 1), classes=classes)
    files = [f"<b>{row}.png" for row in range(400)]
    split = replace(data.train, classes=(*names, *data.classes[len(names) :]), names=files)
    data = jc.Dataset(split, split)
    config = jc.Config(jc.parse_model(f"Conv(64, 3), Relu(), Dense({classes})"), shift=1)
    jc.write_report(jc.train(config, data), data, folder / "report.html")
    return (folder / "report.html").as_uri()


def is_in_view(page, locator):
    box, view = locator.bounding_box(), page.viewport_size
    return box["x"] + box["width"] <= view["width"] and box["y"] + box["height"] <= view["height"]


@pytest.mark.parametrize("classes", [2, 200])
def test_the_report_is_whole_and_names_stay_text(page, tmp_path, classes):
    page.goto(report_of(tmp_path, classes))
    assert page.evaluate(
        "document.images.length > 25 && [...document.images].every(i => i.naturalWidth)"
    )
    text = page.inner_text("body")
    assert all(part in text for part in (*HOSTILE, "jaxcnn train", "shift 1", "Grad-CAM"))
    assert page.locator("script").count() == 0 and page.locator("polyline").count() == 3
    assert re.search(r"<b>\d+\.png is of class", text)
    assert all(
        re.match(r"<b>\d+\.png\n", x)
        for x in page.locator("#mistakes figcaption").all_inner_texts()
    )
    for width in 1280, 400:
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_report_of_many_classes_with_long_names_can_be_read(page, tmp_path):
    names = [f"قطة {n}" if n % 2 else f"Tomato_Spider_mites_Two_spotted_{n}" * 2 for n in range(40)]
    page.goto(report_of(tmp_path, 40, names))
    assert page.locator(".matrix tr:first-child th").all_inner_texts()[1:] == names
    assert sum(map(int, page.locator(".matrix td[title]").all_inner_texts())) == 400
    assert page.locator("#confusions tr").count() == 11
    assert {*page.locator("#confusions bdi").all_inner_texts()} <= {*names}
    assert {*page.locator(".bars").first.locator("bdi").all_inner_texts()} <= {*names}
    for width in 1280, 375:
        page.set_viewport_size({"width": width, "height": 800})
        (recall := page.locator("#classes th").last).evaluate(
            "x => x.scrollIntoView({block: 'center'})"
        )
        assert is_in_view(page, recall) and not page.locator("#classes").evaluate(
            "x => x.parentNode.scrollLeft"
        )
        assert min(x.bounding_box()["height"] for x in page.locator(".chart text").all()) >= 12


def test_small_maps_keep_their_lines_and_can_be_enlarged(page, tmp_path):
    page.goto(report_of(tmp_path, 2))
    sheet = page.locator(".sheet", has=page.get_by_alt_text("relu1", exact=True))
    pixels = np.asarray(Image.open(io.BytesIO(sheet.screenshot())).convert("RGB"), int)
    # The lines are grey, and the colours of these maps are not.
    is_line = np.median(pixels[..., 1] - pixels[..., 0], axis=0) > 1
    columns = int(sheet.evaluate("x => x.style.getPropertyValue('--columns')"))
    assert np.count_nonzero(np.diff(np.r_[0, is_line.astype(int)]) == 1) >= columns > 4
    small = sheet.bounding_box()["width"]
    sheet.click()
    assert sheet.bounding_box()["width"] > 3 * small
    sheet.click()
    assert sheet.bounding_box()["width"] == small


def test_the_page_of_an_audit(page, tmp_path):
    split = replace(
        random_data(classes=2).train, classes=HOSTILE, names=[f"<i>{n}" for n in range(12)]
    )
    split.images[1], sure = split.images[0], np.log(np.eye(2)[split.labels] + 1e-3)
    sure[5], strangeness = sure[4], np.r_[np.linspace(1, 2, 11), 50]
    splits = np.full(12, "train")
    found = Audit([*find_problems(split, splits, sure, strangeness)], split, splits, "here")
    jc.write_audit(found, tmp_path / "audit.html")
    page.goto((tmp_path / "audit.html").as_uri())
    assert page.locator(".file").all_inner_texts() == ["<i>5", "<i>1", "<i>0", "<i>11"]
    assert HOSTILE[0] in page.inner_text("body") and page.locator("script").count() == 0
    assert page.evaluate("[...document.images].every(i => i.naturalWidth)")


@pytest.fixture(scope="module")
def address(digits):
    command = [sys.executable, "-m", "jaxcnn", "draw", digits]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())[0]
        server.terminate()


def draw(page, *points, button="left"):
    """Through points that are given as fractions of the pad."""
    box = page.locator("#pad").bounding_box()
    first, *others = (
        (box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in points
    )
    page.mouse.move(*first), page.mouse.down(button=button)
    for point in others:
        page.mouse.move(*point, steps=4)
    page.mouse.up(button=button)


def inked(page):
    script = "pad.getContext('2d').getImageData(0, 0, 280, 280).data.filter(x => x < 99).length / 3"
    return page.evaluate(script)


SEVEN = (0.25, 0.2), (0.75, 0.2), (0.42, 0.85)


def test_drawing_digits_and_a_scribble_and_opening_a_photo(page, address, mini, tmp_path):
    page.goto(address)
    expect(answer := page.locator("#answer")).to_contain_text("Draw something")
    for points, label in (SEVEN, "7"), (((0.5, 0.003), (0.5, 1.05)), "1"):
        draw(page, *points)
        expect(answer).to_have_text(label)
        page.click("#clear")
        expect(page.locator("#panels img")).to_have_count(0)
    draw(page, *np.random.default_rng(0).uniform(0.15, 0.85, (9, 2)))
    expect(answer).to_have_class("unsure")
    three = mini.test.images[mini.test.labels == 3][0]
    photo_of(three, np.random.default_rng(0)).save(tmp_path / "three.jpg")
    page.set_input_files("#file", tmp_path / "three.jpg")
    expect(answer).to_have_text(re.compile("^3"))


def test_only_the_first_finger_and_the_left_button_draw(page, address):
    page.goto(address)
    draw(page, *SEVEN, button="right")
    assert inked(page) == 0
    draw(page, (0.5, 0.5))
    assert 100 < inked(page) < 200
    page.click("#clear")
    box, session = page.locator("#pad").bounding_box(), page.context.new_cdp_session(page)

    def touch(kind, *places):
        points = [
            {"x": box["x"] + x, "y": box["y"] + y, "id": n} for n, (x, y) in enumerate(places)
        ]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    touch("touchStart", (50, 50)), touch("touchStart", (50, 50), (250, 50))
    touch("touchMove", (50, 150), (250, 150)), touch("touchEnd")
    assert 1200 < inked(page) < 1800


def test_an_error_clears_the_last_answer(page, address, tmp_path):
    page.goto(address)
    (tmp_path / "text.png").write_text("no picture")
    failures = {
        "not a picture": lambda: page.set_input_files("#file", tmp_path / "text.png"),
        "No answer": lambda: (page.route("**/predict", lambda _: None), draw(page, (0.1, 0.1))),
    }
    page.evaluate(
        "(f => { AbortSignal.timeout = x => f.call(AbortSignal, x / 4) })(AbortSignal.timeout)"
    )
    for message, fail in failures.items():
        draw(page, *SEVEN)
        expect(page.locator("#answer")).to_have_text("7")
        fail()
        expect(page.locator("#answer.error")).to_contain_text(message)
        assert page.locator("#bars *, #panels *").count() == 0


@pytest.mark.parametrize("size", [(375, 667), (667, 375)])
def test_on_a_phone_the_pad_its_answer_and_some_maps_are_in_view(page, address, size):
    page.set_viewport_size(dict(zip(("width", "height"), size)))
    page.goto(address)
    draw(page, *SEVEN)
    expect(page.locator("#answer")).to_have_text("7")
    shown = "#pad", "#answer", "#bars", "#clear", "#panels figure:nth-child(2)"
    assert all(is_in_view(page, page.locator(own)) for own in shown)


def test_the_pad_answers_as_predict_does_and_refuses_what_it_should(digits, mini, monkeypatch):
    monkeypatch.setattr(pad, "MOST_BYTES", 5000)
    run, file = jc.load(digits), io.BytesIO()
    client = pad.make_app(run, "mine").test_client()
    Image.fromarray(mini.test.images[0, ..., 0]).save(file, "PNG")
    shares = [share for _, share in client.post("/predict", data=file.getvalue()).json["top"]]
    assert shares == jc.predict(run, mini.test.images[0])[0].tolist()
    assert "not a picture" in client.post("/predict", data=b"hello").json["error"]
    assert client.post("/predict", data=bytes(5001)).status_code == 413
    assert client.get("/", headers={"Host": "example.test"}).status_code == 400
    assert client.post("/predict", headers={"Origin": "http://example.test"}).status_code == 403

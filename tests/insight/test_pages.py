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
from jaxcnn.insight import pad
from tests.helpers import random_data
from tests.pages import photo_of

HOSTILE = "<script>document.title = 'run'</script>", "$x$ & {{ 1 }}"


@pytest.fixture
def page():
    if (chromium := shutil.which("chromium") or shutil.which("google-chrome")) is None:
        pytest.skip("needs Chromium")
    with sync_playwright() as driver:
        page, complaints = driver.chromium.launch(executable_path=chromium).new_page(), []
        page.on("console", lambda line: line.type == "error" and complaints.append(line.text))
        page.on("pageerror", lambda error: complaints.append(error))
        page.on(
            "request", lambda r: re.match(r"https?://(?!127)", r.url) and complaints.append(r.url)
        )
        yield page
        assert not complaints


@pytest.mark.parametrize("classes", [2, 200])
def test_the_report_is_whole_and_names_stay_text(page, tmp_path, classes):
    data = random_data(count=400, classes=classes)
    split = replace(data.train, classes=(*HOSTILE, *data.classes[2:]))
    data = jc.Dataset(split, split)
    config = jc.Config(jc.parse_model(f"Conv(4, 3), Relu(), Dense({classes})"), shift=1)
    jc.write_report(jc.train(config, data), data, tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    assert page.evaluate(
        "document.images.length > 30 && [...document.images].every(i => i.naturalWidth)"
    )
    text = page.inner_text("body")
    assert all(part in text for part in (*HOSTILE, "jaxcnn train", "shift 1", "Grad-CAM"))
    assert page.locator("script").count() == 0 and page.locator("polyline").count() == 3
    for width in 1280, 400:
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_drawing_a_seven_and_opening_a_photo(page, digits, mini, tmp_path):
    command = [sys.executable, "-m", "jaxcnn", "draw", digits]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            page.goto(re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())[0])
            answer, box = page.locator("#answer"), page.locator("#pad").bounding_box()
            expect(answer).to_contain_text("blank")
            before = page.locator("#panels img").nth(2).get_attribute("src")
            page.mouse.move(box["x"] + 70, box["y"] + 60)
            page.mouse.down()
            for x, y in (210, 60), (120, 240):
                page.mouse.move(box["x"] + x, box["y"] + y, steps=8)
            page.mouse.up()
            expect(answer).to_have_text("7")
            assert page.locator("#panels img").nth(2).get_attribute("src") != before
            three = mini.test.images[mini.test.labels == 3][0]
            photo_of(three, np.random.default_rng(0)).save(tmp_path / "three.jpg")
            page.set_input_files("#file", tmp_path / "three.jpg")
            expect(answer).to_have_text("3")
        finally:
            server.terminate()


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

"""Calibrated confidence, unfamiliar images, and the scores beyond accuracy."""

import json
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import jaxcnn as jc
from jaxcnn.run.evaluation import Evaluation
from jaxcnn.run.familiarity import cross_validated
from tests.helpers import photo, random_data, write_photos
from tests.pages import ink_of, with_ink


def test_the_default_run_is_calibrated_in_its_own_logits(digits, mini):
    score = jc.evaluate(run := jc.load(digits), mini.test)
    assert score.calibration_error < 0.01 and score.thresholds[-2].answered > 0.9
    logits, _ = jc.apply(run.model, run.params, run.state, mini.test.images[:50] / 255)
    np.testing.assert_allclose(jax.nn.softmax(logits), score.probabilities[:50], atol=1e-4)
    assert jc.evaluate([run, run], mini.test).calibration_error == score.calibration_error
    assert jc.evaluate(run, mini.train).count == 8000


def test_calibration_never_looks_at_the_test_images_and_changes_no_answer(mini):
    model = jc.parse_model("Conv(8, 5), Relu(), MaxPool(4), Dense(10)")
    config = jc.Config(model, label_smoothing=0.3, learning_rate=0.01, calibrate=True)
    wrong = replace(mini.test, labels=(mini.test.labels + 1) % 10)
    runs = [jc.train(config, jc.Dataset(mini.train, test)) for test in (mini.test, wrong)]
    assert jax.tree.all(jax.tree.map(np.array_equal, *((x.params, x.familiarity) for x in runs)))
    plain = jc.train(replace(config, calibrate=False), mini.for_calibration())
    before, after = (jc.evaluate(run, mini.test) for run in (plain, runs[0]))
    assert before.accuracy == after.accuracy and plain.familiarity is None
    assert after.calibration_error < 0.03 < 0.2 < before.calibration_error


@pytest.mark.parametrize(
    "model", ["Parallel(Dense(2), Dense(1))", "Dense(3)", "Conv(3, 6), Tanh()"]
)
def test_any_model_survives_calibration(model):
    run = jc.train(jc.Config(jc.parse_model(model), calibrate=True), data := random_data(count=120))
    assert jc.classify(run, data.test).unfamiliar.shape == (120,)


def test_the_classics_are_left_alone(mini):
    own = {name for name in jc.RECIPES if jc.recipe(name).calibrate}
    assert own == {"fast", "general", "accurate", "cifar", "photos", "resnet18"}


def test_noise_and_overlaid_digits_are_unfamiliar(digits, mini):
    run, images = jc.load(digits), mini.test.images
    noise = np.random.default_rng(0).integers(0, 256, images[:100].shape, np.uint8)
    answers = jc.classify(run, images)
    assert answers.unfamiliar.mean() < 0.03
    assert (answers.probabilities == jc.predict(run, images)).all()
    assert jc.classify(run, noise).unfamiliar.all()
    assert jc.classify(run, np.maximum(images[:200], images[200:400])).unfamiliar.mean() > 0.5
    cannot_tell = replace(run, familiarity=None)
    assert not jc.classify(cannot_tell, noise).unfamiliar.any()
    assert jc.classify([cannot_tell, run], noise).unfamiliar.all()


@pytest.mark.parametrize("count", [30, 400])
@pytest.mark.parametrize("seed", range(3))
def test_few_ordinary_features_are_flagged_and_nearly_all_others(count, seed):
    random = np.random.default_rng(seed)
    own, other = random.normal(size=(2, 10, 300))

    def drawn(directions, count):
        return random.normal(size=(count, 10)) @ directions + random.normal(size=(count, 300))

    familiarity, _ = cross_validated(drawn(own, count), np.arange(count) % 5)
    usual, strange = (
        familiarity.excess(drawn(x, 500), np.ones((500, 1))) > 0 for x in (own, other)
    )
    assert usual.mean() <= 0.05 and strange.mean() >= (0.99 if count > 100 else 0.85)


def test_every_output_marks_the_unfamiliar(command, digits, mini):
    Image.fromarray(mini.test.images[1, ..., 0]).save("digit.png")
    Image.fromarray(np.maximum.reduce(mini.test.images[:9, ..., 0])).save("odd.png")
    arguments = "predict", digits, "digit.png", "odd.png"
    answers = [*map(json.loads, command(*arguments, "--json")[1].splitlines())]
    assert [x["unfamiliar"] for x in answers] == [False, True] and answers[1]["label"].isdigit()
    assert ["unfamiliar" in line for line in command(*arguments)[1].splitlines()] == [0, 0, 1]
    command(*arguments, "--output=a.csv")
    ends = [line.split(",")[-1] for line in Path("a.csv").read_text().splitlines()]
    assert ends == ["unfamiliar", "false", "true"]


def test_several_digits_get_a_hint_and_boxes(command, digits, mini):
    places = (300, 200), (350, 1500)
    page = with_ink((1500, 2400), [(ink_of(mini.test.images[1], 600), *own) for own in places])
    Image.fromarray(np.uint8(255 - 255 * page)).save("page.jpg")
    assert "Add --several" in command("predict", digits, "page.jpg")[2]
    _, out, said = command("predict", digits, "page.jpg", "--several", "--json")
    assert "--several" not in said
    for line, start in zip(out.splitlines(), (0, 1200), strict=True):
        rows, columns = np.nonzero(page[:, start : start + 1200] > 0.5)
        expected = start + columns.min(), rows.min(), start + columns.max(), rows.max()
        np.testing.assert_allclose(json.loads(line)["box"], expected, atol=10)


def test_sorting_copies_and_overwrites_nothing(command):
    classes = "../up", "Cat", "cat", "unsure"
    data = random_data(count=8, shape=(8, 8, 3), classes=4)
    split = replace(data.train, classes=classes)
    config = jc.Config(jc.Dense(4), epochs=60, learning_rate=0.05)
    jc.train(config, jc.Dataset(split, split), out="run")
    for row, image in enumerate(split.images):
        Path(f"in/{row}").mkdir(parents=True), Image.fromarray(image).save(f"in/{row}/a.png")
    Path("out/Cat").mkdir(parents=True), Path("out/Cat/a.png").write_text("mine")
    for _ in range(2):
        assert command("predict", "run", "in", "--sort_into=out")[0] == 0
    counts = {folder.name: len([*folder.iterdir()]) for folder in Path("out").iterdir()}
    assert counts == {"_._up": 2, "Cat": 3, "cat-2": 2, "unsure-2": 2}
    assert Path("out/Cat/a.png").read_text() == "mine" and len([*Path("in").rglob("*.png")]) == 8
    assert Path("out/Cat/a-2.png").read_bytes() == Path("in/1/a.png").read_bytes()
    assert "--sort_into=sorted/" in command("predict", "run", "in", "--output=sorted/")[2]
    assert not Path("sorted").exists()


def test_the_unsure_and_unfamiliar_are_sorted_apart(command, digits, mini):
    Image.fromarray(mini.test.images[1, ..., 0]).save("digit.png")
    photo(0, 200).save("photo.png")
    command("predict", digits, "digit.png", "photo.png", "--min_confidence=1", "--sort_into=out")
    found = {path.name: path.parent.name for path in Path("out").rglob("*.png")}
    assert found["digit.png"] == "unsure" and found["photo.png"] in ("unfamiliar", "blank")


@pytest.mark.parametrize("seed", range(5))
def test_scores_agree_with_their_definitions(seed):
    random = np.random.default_rng(seed)
    labels = random.permutation(np.repeat([0, 1, 3], [30, 15, 5]))  # Class 2 has no images.
    p = random.dirichlet(np.ones(4), 50).round(1) + 0.3 * np.eye(4)[labels]  # with ties
    p /= p.sum(1, keepdims=True)
    answers, confidence = p.argmax(1), p.max(1)
    split = jc.Split(np.zeros((50, 1, 1), np.uint8), labels, tuple("abcd"))
    score = Evaluation(np.mean(answers == labels), 50, split, p)
    recalls = [np.mean(answers[labels == c] == c) for c in (0, 1, 3)]
    f1 = [
        2 * np.sum((answers == c) & (labels == c)) / (np.sum(answers == c) + np.sum(labels == c))
        for c in {*labels, *answers}
    ]
    areas = [
        np.mean(np.sign(p[labels == c, c, None] - p[labels != c, c])) / 2 + 0.5 for c in (0, 1, 3)
    ]
    bins = [(low / 15 < confidence) & (confidence <= (low + 1) / 15) for low in range(15)]
    gaps = [abs(confidence[x].sum() - (answers == labels)[x].sum()) / 50 for x in bins]
    found = score.balanced_accuracy, score.macro_f1, score.auc, score.calibration_error
    assert found == pytest.approx((np.mean(recalls), np.mean(f1), np.mean(areas), sum(gaps)))
    assert {int(x.input) for x in score.mistakes} == {*np.flatnonzero(answers != labels)}
    assert score.thresholds[1][1:] == (
        np.mean(confidence >= 0.5),
        np.mean((answers == labels)[confidence >= 0.5]),
    )


def test_mistakes_are_named(command):
    write_photos(Path("photos"), {"a": 30, "b": 30}, size=8)
    command("train", "--data=photos", "--model=Dense(2)", "--epochs=3", "--out=run", "--noreport")
    score = json.loads(command("evaluate", "run", "--json")[1])
    assert len(score["mistakes"]) == round(score["count"] * (1 - score["accuracy"])) > 0
    for mistake in score["mistakes"]:
        answer = json.loads(command("predict", "run", mistake["input"], "--json")[1])
        assert (
            Path(mistake["input"]).parent.name
            == mistake["label"]
            != mistake["predicted"]
            == answer["label"]
        )
        assert mistake["confidence"] == pytest.approx(answer["confidence"], abs=1e-5)

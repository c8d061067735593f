import csv
import json
from pathlib import Path

import numpy as np
from PIL import Image
from tensorboardX.proto.event_pb2 import Event

import jaxcnn as jc
from tests.helpers import write_pictures
from tests.pages import photo_of

QUICK = "--model=Dense(2)", "--epochs=20", "--optimizer=adam", "--shift=0", "--noreport"


def test_a_folder_from_training_to_a_spreadsheet(command):
    write_pictures(Path("mine"), {"=1+1": 10, "b c": 10})
    status, out, said = command("train", "--data=mine", "--epochs=1", "--noreport", "--out=run")
    assert status == 0 and "of 4 images" in out
    assert all(part in said for part in ("recipe general", "should take about", "resnet18"))
    report = command("evaluate", "run")[1]
    assert all(part in report for part in ("of 4 images", "95% interval", "recall", "Confusion"))
    assert np.sum(json.loads(command("evaluate", "run", "--json")[1])["confusion"]) == 4
    assert command("predict", "run", "mine", "--top=2", "--output=a.csv")[0] == 0
    rows = list(csv.DictReader(Path("a.csv").read_text().splitlines()))
    assert len(rows) == 20 and all(
        {row["label"], row["label2"]} == {"'=1+1", "b c"} for row in rows
    )
    assert command("predict", "run", "mine", "--min-confidence=1")[1].count("unsure") == 20


def test_handwriting_blank_pages_and_kaggles_answers(command, digits, mini):
    photo_of(mini.test.images[0], np.random.default_rng(0), (300, 400)).save("digit.jpg")
    Image.new("RGB", (300, 200), "ivory").save("blank.png")

    def labels(*flags):
        lines = command("predict", digits, "digit.jpg", "blank.png", "--json", *flags)[1]
        return [json.loads(line)["label"] for line in lines.splitlines()]

    assert labels() == [str(mini.test.labels[0]), "blank"] and "blank" not in labels(
        "--nohandwriting"
    )
    np.savetxt("test.csv", mini.test.images[:2].reshape(2, -1), "%d", ",")
    command("predict", digits, "test.csv", "--output=answers.csv")
    assert Path("answers.csv").read_text() == "ImageId,Label\n1,{}\n2,{}\n".format(
        *mini.test.labels
    )


def test_a_sweep_saves_ordinary_runs_that_make_an_ensemble(command):
    write_pictures(Path("mine"), {"a": 15, "b": 15})
    flags = "--data=mine", *QUICK[:-1]
    status, table, _ = command(
        "sweep", *flags, "--seeds=2", "--learning_rates=0.01,1e38", "--out=s"
    )
    assert status == 0 and "2 diverged" in table.splitlines()[2]
    member = "s/rate0.01-decay0.0-seed1"
    assert (
        command("train", f"--flagfile={member}/config.flags", "--noreport", "--out=again")[0] == 0
    )
    assert jc.load("again").history == jc.load(member).history
    assert Path("s/sweep.png").stat().st_size > 10_000
    assert "by 2 runs together" in command("evaluate", "s")[1]
    assert len(command("predict", member, "again", "mine/a/0.png", "--json")[1].splitlines()) == 1
    assert "not empty" in command("sweep", *flags, "--out=s")[2]


def test_continuing_from_a_run_on_other_classes(command, digits):
    write_pictures(Path("mine"), {"a": 5, "b": 5}, size=(40, 30))
    flags = f"--init_from={digits}", "--data=mine", "--freeze", "--nohandwriting", "--noreport"
    assert command("train", *flags, "--out=new")[0] == 0
    old, new = jc.load(digits), jc.load("new")
    assert new.classes == ("a", "b") and new.params["dense1"]["w"].any() and new.pen is None
    assert (old.params["conv2"]["w"] == new.params["conv2"]["w"]).all()
    assert old.state["standardize1"]["mean"] == new.state["standardize1"]["mean"]
    assert "finished already" in command("train", "--resume", "--out=new", "--noreport")[2]


def test_explain_and_export(command):
    assert command("train", "--recipe=conv9x9", "--epochs=0.1", "--noreport", "--out=run")[0] == 0
    assert command("explain", "run")[0] == command("export", "run")[0] == 0
    names = [path.stem[4:] for path in sorted(Path("run/explain").iterdir())]
    assert names[1:7] == [
        "input",
        "seen",
        "conv1-filters",
        "conv1-maps",
        "relu1-maps",
        "meanpool1-maps",
    ]
    assert names[-3:] == ["conv1-deltas", "conv1-gradients", "gradcam"]
    assert "exists already" in command("export", "run")[2]


def test_tensorboard(command):
    write_pictures(Path("mine"), {"a": 5, "b": 5})
    assert command("train", "--data=mine", *QUICK, "--tensorboard", "--out=run")[0] == 0
    content, losses = next(Path("run/tensorboard").iterdir()).read_bytes(), []
    while content:
        size = int.from_bytes(content[:8], "little")
        event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
        losses += [value.simple_value for value in event.summary.value if value.tag == "loss"]
    assert np.allclose(losses, [record.loss for record in jc.load("run").history])

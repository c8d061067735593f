import csv
import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tensorboardX.proto.event_pb2 import Event

import jaxcnn as jc
from tests.helpers import write_pictures
from tests.pages import photo_of

QUICK = "--model=Dense(2)", "--epochs=20", "--optimizer=adam", "--shift=0", "--noreport"


def test_a_folder_from_training_to_a_spreadsheet(command):
    write_pictures(Path("mine"), {"=1+1": 10, "b c": 10})
    status, out, said = command("train", "--data=mine", "--epochs=1", "--noreport", "--out=run")
    tested = len(jc.load_data("mine").test)
    assert status == 0 and f"of {tested} images (95% interval: " in out
    assert all(
        part in said for part in ("recipe general", "since images of 8×8", "should take about")
    )
    report = command("evaluate", "run")[1]
    assert all(
        part in report for part in (f"of {tested} images", "95% interval", "recall", "Confusion")
    )
    assert np.sum(json.loads(command("evaluate", "run", "--json")[1])["confusion"]) == tested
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
    assert new.classes == ("a", "b") and new.params["dense1"]["w"].any() and not new.preprocess.pen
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


def test_a_tables_own_ids_are_kept(command, digits, mini):
    rows = np.c_[[0, 1, 2, 500], mini.test.images[:4].reshape(4, -1)]
    header = ",".join(["id", *(f"pixel{n}" for n in range(784))])
    np.savetxt("test.csv", rows, "%d", ",", header=header, comments="")
    command("predict", digits, "test.csv", "--output=answers.csv")
    expected = "id,Label\n0,{}\n1,{}\n2,{}\n500,{}\n".format(*mini.test.labels)
    assert Path("answers.csv").read_text() == expected


def test_unreadable_files_are_reported_and_the_rest_answered(command, digits):
    write_pictures(Path("mine"), {"a": 3})
    Path("mine/a/1.png").write_text("hello")
    for more in (), ("--several",):
        status, out, said = command("predict", digits, "mine", "gone.png", "--json", *more)
        answered = {json.loads(line)["input"].partition("[")[0] for line in out.splitlines()}
        assert status == 1 and answered == {str(Path(f"mine/a/{n}.png")) for n in (0, 2)}
        assert "1.png: It is damaged" in said and "gone.png: No such file" in said


def test_an_ensemble_prepares_pictures_in_each_runs_way(command, digits, mini):
    run = jc.load(digits)
    jc.save(replace(run, preprocess=replace(run.preprocess, pen=None)), "plain")
    small = jc.Dataset.from_arrays(mini.test.images[:, ::2, ::2], mini.test.labels)
    jc.train(jc.Config(jc.Dense(10)), small, out="small")
    photo_of(mini.test.images[0], np.random.default_rng(0), (300, 400)).save("digit.jpg")
    expected = np.mean(
        [jc.predict(jc.load(own), "digit.jpg") for own in (digits, "plain", "small")], 0
    )
    for runs in (digits, "plain", "small"), ("small", "plain", digits):
        assert np.allclose(jc.predict([*map(jc.load, runs)], "digit.jpg"), expected)
        answer = json.loads(command("predict", *runs, "digit.jpg", "--json")[1])
        assert answer["confidence"] == pytest.approx(expected.max(), abs=1e-5)


def test_control_characters_in_names_do_not_reach_the_terminal(command):
    write_pictures(Path("mine"), {"\x1b[2Ja": 5, "b\x07\x9b\r.": 5, "\x1bempty": 0})
    results = [command("train", "--data=mine", *QUICK, "--out=run")]
    results += [command(verb, "run") for verb in ("evaluate", "explain")]
    Path("mine/\x1b[2Ja/\x1b.png").write_text("hello")
    results += [command("predict", "run", "mine"), command("train", "--data=mine")]
    assert [status for status, _, _ in results] == [0, 0, 0, 1, 1]
    for _, out, said in results:
        assert not set(out + said) & set("\x1b\x07\x9b\r") and "\\x" in out + said


def test_a_sweep_resumes_with_no_other_flag(command):
    write_pictures(Path("mine"), {"a": 15, "b": 15})
    grid = "--seeds=2", "--learning_rates=0.01,0.1", "--class_weights=1,2"
    table = command("sweep", "--data=mine", *QUICK[:-1], *grid, "--out=s")[1]
    shutil.rmtree("s/rate0.1-decay0.0-seed1")
    kept = Path("s/rate0.1-decay0.0-seed0/model.safetensors")
    written = kept.stat().st_mtime_ns
    assert "--seeds was" in command("train", "--resume", "--out=s")[2]
    assert command("sweep", "--resume", "--out=s")[1] == table
    assert kept.stat().st_mtime_ns == written and jc.load("s/rate0.1-decay0.0-seed1")


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such a name.")
def test_a_class_folder_that_is_not_utf_8(command):
    write_pictures(Path("mine"), {os.fsdecode(b"caf\xe9"): 5, "tea": 5})
    commands = [("train", "--data=mine", *QUICK[:-1], "--out=run")]
    commands += [(verb, "run") for verb in ("evaluate", "explain", "export")]
    commands += [("predict", "run", "mine", flag) for flag in ("--top=2", "--output=a.csv")]
    assert [command(*arguments)[0] for arguments in commands] == [0] * 6

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import jaxcnn as jc
from jaxcnn.cli import verbs
from jaxcnn.recipes import RECIPES
from tests.helpers import write_pictures

GLYPHS = ("--recipe=digits5x5", "--epochs=2", "--noreport")


def python(*arguments, cwd):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)


def test_from_nothing_to_a_prediction(command, tmp_path, mini):
    trained = python("-m", "jaxcnn", "train", cwd=tmp_path)
    assert trained.returncode == 0, trained.stderr
    assert "loss" in trained.stderr and not set("\r\x1b") & set(trained.stderr)
    score = json.loads(command("evaluate", "runs/fast-1", "--json")[1])
    assert score["accuracy"] >= 0.98 and score["count"] == 2000
    assert f"Test accuracy: {score['accuracy']:.2%}" in trained.stdout
    compiled = Path(os.environ["JAXCNN_CACHE"], "compiled")
    assert any(compiled.iterdir()) and not compiled.stat().st_mode & 0o077

    Image.fromarray(mini.test.images[0, :, :, 0]).resize((56, 56)).save("=digit.png")
    answer = json.loads(command("predict", "runs/fast-1", "=digit.png", "--json")[1])
    assert (answer["input"], answer["label"]) == ("=digit.png", str(mini.test.labels[0]))
    assert 0.5 < answer["confidence"] <= 1

    np.savez("more.npz", x_test=mini.test.images[:3])
    to_file = "predict", "runs/fast-1", "=digit.png", "more.npz", "--output=answers.csv"
    assert command(*to_file)[0] == 0 and command(*to_file)[0] == 1
    rows = list(csv.DictReader(Path("answers.csv").read_text().splitlines()))
    assert [row["input"] for row in rows] == ["'=digit.png", *(f"more.npz[{i}]" for i in range(3))]
    assert [int(row["label"]) for row in rows[1:]] == mini.test.labels[:3].tolist()
    assert Path("runs/fast-1/report.html").stat().st_size > 50_000
    assert "conv3" in command("summary", "runs/fast-1")[1]


def test_config_flags_repeats_a_run(command):
    assert command("train", *GLYPHS, "--seed", "7", "--shuffle", "--out=a")[0] == 0
    assert command("train", "--flagfile=a/config.flags", "--out=b")[0] == 0
    first, second = jc.load("a"), jc.load("b")
    assert {"--seed=7", "--epochs=2.0", "--shuffle", "--learning_rate=0.01"} <= set(first.flags)
    assert (first.flags, first.history) == (second.flags, second.history)
    assert (first.params["dense1"]["w"] == second.params["dense1"]["w"]).all()


def test_runs_are_never_overwritten(command):
    assert command("train", *GLYPHS)[0] == command("train", *GLYPHS)[0] == 0
    assert sorted(path.name for path in Path("runs").iterdir()) == ["digits5x5-1", "digits5x5-2"]
    status, _, error = command("train", *GLYPHS, "--out=runs/digits5x5-1")
    assert status == 1 and "already holds a run" in error and "loss" not in error


def test_a_flagfile_as_people_write_it(command):
    text = (
        "# mine\r\n\r\n  --model=\"Conv(2, 3, padding='same'), Dense(4)\" \r\n--input_shape 8,8,3"
    )
    Path("my.flags").write_text(text, encoding="utf-8-sig")
    status, table, _ = command("summary", "--flagfile", "my.flags")
    assert status == 0 and table.split()[-3:] == ["total", "572", "3,968"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trian"], "no verb 'trian'"),
        (["train", "--epoch=3"], "Did you mean --epochs?"),
        (["train", "--lr=3"], "Did you mean --learning_rate?"),
        (["train", "--noshufle"], "Did you mean --noshuffle?"),
        (["train", "--output=a"], "Did you mean --out?"),
        (["train", "--epochs=many"], "--epochs takes a number, not 'many'"),
        (["train", "--flip=yes"], "Write --flip or --noflip"),
        (["train", "--noreport=true"], "Write --report or --noreport"),
        (["train", "--data=~nosuchuser/a"], "There is no such data"),
        (["train", "--epochs=1e12"], "fewer epochs"),
        (["train", "--seed=1e3"], "--seed takes a whole number"),
        (["train", "--model=Dropout(99999999999999999999)"], "rate must be"),
        (["train", "--class_weights=1,2"], "2 class weights for 10 classes"),
        (["train", "--class_weights=equal"], "--class_weights takes"),
        (["train", "--validation=20"], "such as 0.2"),
        (["train", "--data=mnist_mini"], "Did you mean mnist-mini?"),
        (["predict", "a"], "INPUT is missing"),
        (["train", "--batch_size=0"], "batch_size must be"),
        (["train", "--optimizer=rmsprop"], "sgd, adam or muon"),
        (["train", "--shift=-1"], "shift must be"),
        (["train", "--recipe=best"], "or multires, not 'best'"),
        (["train", "--data=nowhere"], "nowhere: There is no such data"),
        (["train", "--flagfile=none.flags"], "none.flags: No such file"),
        (["train", f"--flagfile={os.devnull}"], "is empty"),
        (["train", "--model=Dense(3)", "--out=a"], "10 classes"),
        (["train", "--model=Conv(8, 40)"], "conv1"),
        (["train", *GLYPHS, "--learning_rate=1e30", "--out=a"], "finite at step"),
        (["train", "mnist"], "Cannot use 'mnist'"),
        (["train", "--resume"], "with --out"),
        (["train", "--resume", "--out=a"], "nothing to resume"),
        (["train", "--freeze=conv7"], "Cannot freeze 'conv7'"),
        (["train", "--finetune"], "nothing to fine-tune"),
        (["train", "--init_from=nowhere"], "There is no model.safetensors"),
        (["train", "--processes=2"], "need the same --out"),
        (["sweep", "--learning_rates=fast"], "--learning_rates takes numbers like"),
        (["evaluate"], "Usage: jaxcnn evaluate RUN"),
        (["evaluate", "nowhere"], "nowhere: There is no model.safetensors"),
        (["summary", "--input_shape=28"], "like 28,28,1"),
    ],
    ids=str,
)
def test_a_mistake_gets_one_message_and_leaves_nothing(command, arguments, message):
    status, out, error = command(*arguments)
    assert status and not out and message in error and error.count("jaxcnn: ") == 1
    assert not list(Path().iterdir())


def test_a_path_that_is_too_long(command, digits):
    path = "a" * 300
    cases = [("train", f"--{name}={path}") for name in ("data", "out", "init_from", "flagfile")]
    cases += [("predict", path, "b"), ("predict", digits, path), ("explain", digits, path)]
    for arguments in *cases, ("evaluate", path), ("export", digits, f"--output={path}"):
        status, _, error = command(*arguments)
        assert status and path in error.splitlines()[-1], arguments


def test_mistyped_paths_are_guessed(command):
    command("train", *GLYPHS)
    Image.new("L", (5, 5)).save("IMG_1.JPG")
    for run in "runs/digits5x5", "digits5x5-1":
        assert f"Did you mean {Path('runs/digits5x5-1')}?" in command("evaluate", run)[2]
    assert "The runs in runs are digits5x5-1." in command("export", "runs")[2]
    assert "Did you mean IMG_1.JPG?" in command("predict", "runs", "img1.jpeg")[2]


def test_outputs_get_their_folders(command):
    command("train", *GLYPHS)
    Image.new("L", (5, 5)).save("a.png")
    assert command("predict", "runs", "a.png", "--output=new/folder/answers.csv")[0] == 0
    assert "a.png" in Path("new/folder/answers.csv").read_text()


def test_a_run_that_cannot_start_leaves_no_folder(command, monkeypatch):
    def offline(*arguments, **keywords):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, revision: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    status, _, error = command("train", "--backbone=resnet50", "--data=digits5x5")
    assert status == 1 and "Cannot fetch timm/resnet50" in error and not Path("runs").exists()


def test_a_summary_has_the_shape_that_training_would(command):
    write_pictures(Path("photos"), {"a": 2, "b": 2}, size=(200, 200))
    assert "(200, 200, 3)" in command("summary", "--recipe=resnet18", "--data=photos")[1]
    assert "(64, 64, 3)" in command("summary", "--recipe=general", "--data=photos")[1]


def test_a_recipe_without_data_asks_for_some(command):
    assert "pass --data" in command("train", "--recipe=resnet18")[2]


def test_help_and_recipes(command):
    assert all(verb in command("--help")[1] for verb in verbs.VERBS)
    listed = " ".join(command("train", "--help")[1].split())
    assert all(x in listed for x in ("--label_smoothing", "float32 or bfloat16", "lenet5"))
    assert command("help", "train") == command("train", "--help")
    assert [line.split()[0] for line in command("recipes")[1].splitlines()] == list(RECIPES)
    assert "--momentum=0.95" in command("recipes", "conv9x9")[1]


def test_importing_changes_nothing(tmp_path):
    script = """
import sys, jax, optax
from absl import flags
from jax._src import xla_bridge
before = dict(jax.config.values), set(flags.FLAGS)
import jaxcnn, jaxcnn.cli.verbs
assert before == (dict(jax.config.values), set(flags.FLAGS))
assert not xla_bridge.backends_are_initialized()
assert not {"matplotlib", "PIL", "pooch", "flask", "onnx"} & set(sys.modules)
"""
    result = python("-c", script, cwd=tmp_path)
    assert result.returncode == 0, result.stderr


def test_a_cache_that_others_can_write_to_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXCNN_CACHE", str(tmp_path))
    (tmp_path / "compiled").mkdir()
    (tmp_path / "compiled").chmod(0o777)
    verbs.use_compilation_cache()
    assert not jax.config.jax_compilation_cache_dir


def test_a_page_of_ones_own_is_not_overwritten(command):
    Path("site").mkdir(), Path("site/report.html").write_text("mine")
    status, _, said = command("train", *GLYPHS[:2], "--out=site")
    assert status == 1 and "report.html: It is not a report" in said
    assert [path.read_text() for path in Path("site").iterdir()] == ["mine"]
    for more in (), ("--resume",):
        assert command("train", *GLYPHS[:2], "--out=ours", *more)[0] == 0

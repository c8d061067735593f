import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import jaxcnn as jc
from jaxcnn.training.checkpoints import CHECKPOINT
from tests.helpers import assert_close, random_data, write_pictures

MODEL = jc.parse_model("Conv(4, 3), BatchNorm(), Relu(), Dropout(0.2), Dense(3)")
CONFIG = jc.Config(
    MODEL, epochs=40, batch_size=5, schedule="cosine", warmup=0.1, shift=1, average=0.9
)
DATA = random_data(count=31)


class StopError(Exception):
    pass


def train_until(step, folder, config=CONFIG, **options):
    def stop(now):
        if now.step >= step:
            raise StopError

    with pytest.raises(StopError):
        jc.train(config, DATA, stop, out=folder, **options)


def assert_same(run, expected):
    assert_close((run.params, run.state), (expected.params, expected.state), 0)
    assert run.history == expected.history


@pytest.mark.parametrize(
    "config", [CONFIG, replace(CONFIG, patience=12)], ids=["plain", "patience"]
)
def test_a_resumed_run_ends_with_the_same_bits(config, tmp_path):
    train_until(10, tmp_path, config)
    train_until(50, tmp_path, config, resume=True)
    with pytest.raises(jc.Error, match=r"not finished.*--resume"):
        jc.load(tmp_path)
    steps = []
    jc.train(config, DATA, lambda now: steps.append(now.step), out=tmp_path, resume=True)
    assert steps[0] > 50
    assert_same(jc.load(tmp_path), jc.train(config, DATA))
    assert {path.name for path in tmp_path.iterdir()} == {
        "config.flags",
        "config.json",
        "metrics.jsonl",
        "model.safetensors",
        "split.csv",
    }


def test_changes_are_refused_by_name_and_cost_nothing(tmp_path):
    train_until(10, tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    other = replace(DATA, train=replace(DATA.train, labels=DATA.train.labels[::-1]))
    for config, data, resume, message in [
        (replace(CONFIG, seed=1), DATA, True, "--seed was 0 and is now 1"),
        (CONFIG, other, True, "images or labels"),
        (CONFIG, DATA, False, "not finished.*--resume"),
    ]:
        with pytest.raises(jc.Error, match=message):
            jc.train(config, data, out=tmp_path, resume=resume)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_a_damaged_checkpoint_is_refused_and_without_it_the_run_starts_again(tmp_path):
    train_until(10, tmp_path)
    whole = (path := tmp_path / CHECKPOINT).read_bytes()
    for content in whole[:-1], whole[:-1] + bytes([whole[-1] ^ 1]):
        path.write_bytes(content)
        with pytest.raises(jc.Error, match=f"{CHECKPOINT} is .*damaged"):
            jc.train(CONFIG, DATA, out=tmp_path, resume=True)
    path.unlink()
    assert_same(jc.train(CONFIG, DATA, out=tmp_path, resume=True), jc.train(CONFIG, DATA))


def test_a_full_disk_leaves_the_last_good_checkpoint(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(jc.Error, match=r"No space.*--resume"):
        fill = lambda now: now.step > 20 and patch.setattr(os, "fsync", full)  # noqa: E731
        jc.train(CONFIG, DATA, fill, out=tmp_path, checkpoint_seconds=0)
    steps = []
    run = jc.train(CONFIG, DATA, lambda now: steps.append(now.step), out=tmp_path, resume=True)
    assert steps[0] == 28
    assert_same(run, jc.train(CONFIG, DATA))


def test_two_trainers_cannot_share_a_folder(tmp_path):
    def intrude(now):
        with pytest.raises(jc.Error, match="Another training"):
            jc.train(CONFIG, DATA, out=tmp_path, resume=True)

    assert jc.train(CONFIG, DATA, intrude, out=tmp_path).history


def test_real_processes_survive_signals(tmp_path):
    np.savez(tmp_path / "a.npz", images=DATA.train.images, labels=DATA.train.labels)
    # Long enough that the last signal still finds it training on a fast machine.
    config, folder = replace(CONFIG, epochs=20_000), tmp_path / "run"
    command = [sys.executable, "-m", "jaxcnn", "train", "--noreport", f"--out={folder}"]
    flags, random = (
        [*config.flags, f"--data={tmp_path}/a.npz"],
        np.random.default_rng(0),
    )
    for number in signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM:
        pause = "--checkpoint_seconds=" + ("0" if number == signal.SIGKILL else "1000")
        with subprocess.Popen(
            [*command, *flags, pause], stderr=subprocess.PIPE, text=True
        ) as process:
            next(line for line in process.stderr if line.startswith("step"))
            before = (folder / CHECKPOINT).exists() and (folder / CHECKPOINT).read_bytes()
            time.sleep(random.uniform(0, 0.03))
            process.send_signal(number)
            said = process.stderr.read()
        if number != signal.SIGKILL:
            assert process.returncode == 128 + number and f"--resume --out={folder}" in said
            assert (folder / CHECKPOINT).read_bytes() != before
        flags = ["--resume"]
    subprocess.run([*command, "--resume"], check=True)
    assert_same(jc.load(folder), jc.train(config, jc.load_data(tmp_path / "a.npz")))


def test_an_unfinished_run_of_format_version_2_resumes_for_ever(command):
    shutil.copytree(Path(__file__).parent.parent / "reference" / "unfinished-v2", "run")
    status, _, said = command("train", "--resume", "--out=run", "--noreport")
    assert status == 0 and "Resuming after step 3." in said
    assert [record.step for record in jc.load("run").history] == [1, 2, 3, 4, 5, 6]


def test_an_unfinished_run_of_format_version_2_keeps_its_own_split(command):
    shutil.copytree(Path(__file__).parent.parent / "reference" / "unfinished-folder-v2", "run")
    write_pictures(Path("photos"), {"a": 12, "b": 12}, size=(6, 6))
    status, out, said = command("train", "--resume", "--out=run", "--data=photos", "--noreport")
    assert status == 0 and "Resuming after step 3." in said and "of 5 images" in out
    assert jc.load("run").history[-1].loss == pytest.approx(0.667309, abs=1e-5)
    assert jc.evaluate(jc.load("run"), "photos").count == 5


@pytest.mark.parametrize("version", [3, 4])
def test_an_unfinished_run_ends_as_it_would_have(command, version):
    shutil.copytree(Path(__file__).parent.parent / "reference" / f"unfinished-v{version}", "run")
    status, out, said = command("train", "--resume", "--out=run", "--noreport")
    assert status == 0 and "Resuming after step 30." in said and "Kept the best" in out
    losses = [record.loss for record in jc.load("run").history[14::15]]
    assert losses == pytest.approx([2.0089076, 1.6973696, 1.6701144, 1.6113145], abs=1e-4)


# It learns for a few epochs, until the rising rate makes the weights overflow.
UNSTABLE = jc.Config(
    jc.Dense(3), epochs=300, optimizer="sgd", learning_rate=9.0, warmup=1.0, loss="squared_error"
)


def test_divergence_leaves_the_last_checkpoint(tmp_path):
    with pytest.raises(jc.Error, match="finite"):
        jc.train(UNSTABLE, DATA, out=tmp_path)
    assert (tmp_path / CHECKPOINT).exists() and (tmp_path / "metrics.jsonl").read_text()


def test_divergence_ends_with_the_best_epoch(tmp_path, caplog):
    config, data = replace(UNSTABLE, keep_best=True), DATA.with_val()
    run = jc.train(config, data, out=tmp_path)
    best = max(record.validation_accuracy or 0 for record in run.history)
    assert "finite" in caplog.text and run.history[-1].step < 300
    assert jc.evaluate(jc.load(tmp_path), data.val).accuracy == best
    (trial,) = jc.sweep(config, data, seeds=2, vmap=True)
    assert len(trial.runs) == 2 and trial.members[0].accuracy == best


@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_an_option_that_is_newer_than_a_run_does_not_block_it(command, has_checkpoint):
    shutil.copytree(Path(__file__).parent.parent / "reference" / "unfinished-v2", "run")
    flags = Path("run/config.flags")
    flags.write_text(flags.read_text().replace("--nokeep_best\n", ""))
    if not has_checkpoint:
        Path("run", CHECKPOINT).unlink()
    assert "--mixup was 0.0" in command("train", "--resume", "--out=run", "--mixup=1")[2]
    assert command("train", "--resume", "--out=run", "--noreport")[0] == 0

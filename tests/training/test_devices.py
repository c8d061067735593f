"""Several devices and hosts, in real processes; and other platforms, as far as lowering."""

import os
import socket
import subprocess
import sys
import time
from functools import partial

import jax
import pytest

import jaxcnn as jc
from jaxcnn.recipes import RECIPES
from jaxcnn.run.sharding import Sharding
from jaxcnn.training import step
from tests.helpers import assert_close, random_data, step_arguments

SETTINGS = {
    "model": jc.parse_model("Conv(4, 3, bias=False), BatchNorm(), Tanh(), Dropout(0.2), Dense(5)"),
    "batch_size": 5, "shuffle": True, "shift": 1, "learning_rate": 0.003, "average": 0.9,
}  # fmt: skip
FLAGS = ["--recipe=digits5x5", "--noreport", *(f"--{k}={v}" for k, v in SETTINGS.items())]


def start(*flags, devices=1):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    command = [sys.executable, "-m", "jaxcnn", "train", *map(str, flags)]
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def start_hosts(*flags):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    return [
        start(*flags, f"--coordinator={address}", "--processes=2", f"--process_id={n}")
        for n in (0, 1)
    ]


def finish(*processes):
    for process in processes:
        _, errors = process.communicate(timeout=120)
        assert process.returncode == 0, errors


def assert_as_on_one_device(folder, epochs, tolerance=2e-5, **changes):
    data, run = jc.load_data("digits5x5"), jc.load(folder)
    alone = jc.train(jc.recipe("digits5x5", data, epochs=epochs, **SETTINGS | changes), data)
    assert_close((run.params, run.state), (alone.params, alone.state), tolerance)
    assert [record.step for record in run.history] == [record.step for record in alone.history]


@pytest.mark.parametrize("devices", [2, 3, 8])
def test_devices_that_do_not_divide_the_batch_match_one(devices, tmp_path):
    finish(start(*FLAGS, "--epochs=30", f"--out={tmp_path}", devices=devices))
    assert_as_on_one_device(tmp_path, 30)


def test_two_hosts_end_when_one_dies_and_go_on_as_two_and_then_as_one(tmp_path):
    flags = f"--out={tmp_path}", "--checkpoint_seconds=0"
    checkpoint, seen = tmp_path / "checkpoint.safetensors", None
    for arguments, victim in ((*FLAGS, "--epochs=2000"), 1), (["--resume"], 0):
        hosts, deadline = start_hosts(*arguments, *flags), time.monotonic() + 100
        while not checkpoint.exists() or checkpoint.stat().st_mtime_ns == seen:
            assert all(host.poll() is None for host in hosts) and time.monotonic() < deadline
            time.sleep(0.005)
        hosts[victim].kill()
        errors = [host.communicate(timeout=60)[1] for host in hosts]
        assert all(host.returncode for host in hosts) and "Traceback" not in "".join(errors)
        seen = checkpoint.stat().st_mtime_ns
    finish(start("--resume", f"--out={tmp_path}", devices=3))
    assert_as_on_one_device(tmp_path, 2000, tolerance=1e-3)


@pytest.mark.parametrize("model", [SETTINGS["model"], jc.parse_model("Conv(4, 3), Dense(5)")])
def test_two_hosts_match_one(model, tmp_path):
    finish(*start_hosts(*FLAGS, f"--model={model}", "--epochs=30", f"--out={tmp_path}"))
    assert_as_on_one_device(tmp_path, 30, model=model)


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_lowers_for_accelerators_with_native_convolutions(name, monkeypatch):
    data = random_data(count=4, shape=RECIPES[name].made_for.shape, classes=2)
    config = jc.recipe(name, data, finetune=name in ("photos", "resnet18"))
    config = config.override(init_from=None, freeze=None)
    monkeypatch.setattr(Sharding, "on_cpu", False)
    program, *arguments = step_arguments(config, data)
    steps = jax.jit(partial(step.train_steps, program, 1))
    text = jax.export.export(steps, platforms=("cuda", "tpu"))(*arguments).mlir_module()
    convolutions = repr(config.model).count("Conv(")
    assert (
        text.count("stablehlo.convolution") >= 2 * convolutions
        and "optimization_barrier" not in text
    )

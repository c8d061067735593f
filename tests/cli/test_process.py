"""The command as a process: signals, memory, caches, and the job that it may be part of."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import pytest

from jaxcnn import files
from jaxcnn.cli import hosts, verbs
from jaxcnn.run import sharding

COMMAND = sys.executable, "-m", "jaxcnn"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def catches(process, number):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("SigCgt:")[1].split()[0], 16) >> (number - 1) & 1


@on_linux
@pytest.mark.parametrize("seconds", [0, 0.1, 0.3, 0.6, 1.2])
def test_ctrl_c_during_start_up(seconds, tmp_path):
    command = [*COMMAND, "train", "--epochs=10000"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        while not catches(process, signal.SIGTERM):  # until Python itself has started
            time.sleep(0.001)
        time.sleep(seconds)
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=30)[1]
    assert process.returncode == 130 and "Interrupted" in said and "Traceback" not in said


def test_ctrl_c_during_garbage_collection_is_not_lost():
    script = """
import signal, time
from jaxcnn.cli import main, verbs
class Litter:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
def dispatch(*arguments):
    Litter()
    for _ in range(1000):
        time.sleep(0.01)
verbs.dispatch = dispatch
main.script()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (130, "jaxcnn: Interrupted.\n")


@on_linux
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="limits the host's memory")
@pytest.mark.parametrize(
    "flags",
    [
        ["--model=Dense(400000), Dense(10)", "--optimizer=adam"],
        ["--model=Conv(512, 3), BatchNorm(), Dense(10)", "--batch_size=8000"],
    ],
    ids=["weights", "activations"],
)
def test_too_little_memory_is_said(flags, tmp_path):
    limited = ["bash", "-c", 'ulimit -v 6291456; exec "$@"', "-", *COMMAND, "train", *flags]
    result = subprocess.run(limited, cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert result.returncode == 1 and "Memory ran out" in result.stderr.splitlines()[-1]
    assert not list(tmp_path.iterdir())


def test_a_half_written_cache_entry_does_no_harm(tmp_path):
    (folder := tmp_path / "compiled").mkdir(mode=0o700)
    (folder / "jit_cut-short-cache").write_bytes(b"half")
    result = subprocess.run(
        [*COMMAND, "train", "--recipe=digits5x5", "--epochs=1", "--noreport"], cwd=tmp_path,
        env=os.environ | {"JAXCNN_CACHE": str(tmp_path)}, capture_output=True, text=True,
    )  # fmt: skip
    assert result.returncode == 0 and "Warning" not in result.stderr
    assert any(path.name.startswith("jit_") for path in folder.glob("*-atime"))


def test_a_containers_quota_limits_the_cores(monkeypatch):
    monkeypatch.setattr("loky.backend.context._cpu_count_cgroup", lambda cores: 1)
    assert sharding.core_count() == 1


def test_only_training_reserves_a_gpus_memory(command, monkeypatch):
    monkeypatch.setattr(os, "environ", {"JAXCNN_CACHE": os.environ["JAXCNN_CACHE"]})
    for verb in verbs.VERBS:
        arguments = {"train": ["--resume"], "sweep": ["--resume"], "predict": "ab", "audit": ""}
        command(verb, *arguments.get(verb, "a"))
        reserves = os.environ.pop("XLA_PYTHON_CLIENT_PREALLOCATE", "true")
        assert (reserves == "true") == (verb in ("train", "sweep"))


def test_commands_are_quoted_for_the_systems_shell(monkeypatch):
    assert files.quoted("my runs") == "'my runs'" or os.name == "nt"
    with monkeypatch.context() as patch:
        patch.setattr(os, "name", "nt")
        quoted = files.quoted(r"runs\a", r"my runs\b")
    assert quoted == r'runs\a "my runs\b"'


SLURM = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "node[3-4]", "SLURM_STEP_NUM_NODES": "2"}
SLURM |= {"SLURM_PROCID": "1"}
OPEN_MPI = {"OMPI_MCA_orte_hnp_uri": "4096.0;tcp://10.0.0.1:9", "OMPI_COMM_WORLD_RANK": "1"}
OPEN_MPI |= {"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_LOCAL_RANK": "0"}


@pytest.mark.parametrize(
    ("job", "address", "gpus"),
    [
        (SLURM | {"SLURM_NTASKS": "2", "SLURM_LOCALID": "0"}, "node3:61441", None),
        (SLURM | {"SLURM_NTASKS": "8", "SLURM_LOCALID": "1"}, "node3:61441", [1]),
        (OPEN_MPI | {"OMPI_COMM_WORLD_LOCAL_SIZE": "1"}, "10.0.0.1:61441", None),
        (OPEN_MPI | {"OMPI_COMM_WORLD_LOCAL_SIZE": "2"}, "10.0.0.1:61441", [0]),
    ],
)
def test_a_job_binds_one_address_and_leaves_no_gpu_idle(job, address, gpus, monkeypatch):
    for name, value in job.items():
        monkeypatch.setenv(name, value)
    options = hosts.cluster_options(None, None, None)  # This connects to nothing.
    assert options["coordinator_bind_address"] == options["coordinator_address"] == address
    assert (options["process_id"], options["local_device_ids"]) == (1, gpus)

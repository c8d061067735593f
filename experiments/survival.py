"""Kill a training again and again, and compare its end with that of one that was left alone.

python experiments/survival.py [--kills=50]
"""

import random
import signal
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import safetensors.numpy
from absl import app, flags
from measuring import JAXCNN, timed

KILLS = flags.DEFINE_integer("kills", 50, "How many times to send SIGKILL.")
MODEL = "Conv(8, 5), MaxPool(2), BatchNorm(), Relu(), Dropout(0.2), Dense(32), Relu(), Dense(10)"
SETTINGS = f"--model={MODEL}", "--average=0.99", "--rotation=10", "--schedule=cosine"


def start(folder: Path, *flags: str) -> subprocess.Popen:
    command = [*JAXCNN, "train", "--noreport", f"--out={folder}", *flags]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def wait_for(process: subprocess.Popen, words: str) -> None:
    assert process.stderr
    if not any(words in line for line in process.stderr):
        raise SystemExit(f"The training ended before it said {words!r}.")


def saved_step(folder: Path) -> int:
    path = folder / "checkpoint.safetensors"
    return int(safetensors.numpy.load_file(path)["step"]) if path.exists() else 0


def kill_and_compare(folder: Path) -> None:
    killed, alone, steps = folder / "killed", folder / "alone", [0]
    settings = (*SETTINGS, f"--epochs={3 * KILLS.value}")
    for kill in range(KILLS.value):
        # With a checkpoint after every call, many kills fall into the writing of one.
        given = ("--resume",) if kill else settings
        with start(killed, *given, "--checkpoint_seconds=0") as process:
            wait_for(process, "loss" if kill % 5 else "should take")
            time.sleep(random.uniform(0, 0.25))
            process.kill()
        steps.append(saved_step(killed))
    for process in start(killed, "--resume"), start(alone, *settings):
        process.communicate()
    ours, theirs = (
        safetensors.numpy.load_file(own / "model.safetensors") for own in (killed, alone)
    )
    lines = [(own / "metrics.jsonl").read_text() for own in (killed, alone)]
    print(f"{KILLS.value} kills, the last after step {steps[-1]:,}.")
    print("No checkpoint was lost:", steps == sorted(steps))
    print("The same bits:", all(ours[name].tobytes() == theirs[name].tobytes() for name in theirs))
    print("The same metrics:", lines[0] == lines[1])


def time_signals(folder: Path) -> None:
    cases = [(signal.SIGINT, "should take"), (signal.SIGINT, "loss"), (signal.SIGTERM, "loss")]
    for index, (number, words) in enumerate(cases):
        with start(folder / str(index), "--recipe=accurate") as process:
            wait_for(process, words)
            time.sleep(0.5)
            process.send_signal(number)
            seconds = timed(process.communicate)
        step = saved_step(folder / str(index))
        print(f"{number.name} ended `accurate` in {seconds:.2f} s, saved after step {step}.")


def time_checkpoint(folder: Path) -> None:
    import jaxcnn as jc
    from jaxcnn.training.checkpoints import CHECKPOINT_SECONDS

    data, seconds = jc.load_data(), []
    config, out = jc.recipe("accurate", data, epochs=1), folder / "timed"
    jc.train(config, data, lambda now: seconds.append(timed(now.save_checkpoint)), out=out)
    fraction = max(seconds) / CHECKPOINT_SECONDS
    print(f"A checkpoint of `accurate` took at most {1000 * max(seconds):.0f} ms: {fraction:.2%}.")


def main(_: list[str]) -> None:
    with TemporaryDirectory() as folder:
        for part in kill_and_compare, time_signals, time_checkpoint:
            part(Path(folder))


if __name__ == "__main__":
    app.run(main)

"""Time every verb as a whole process and every public function, with peak memory.

    python experiments/timings.py [--parts=verbs,functions,sweep]

The small input is mnist-mini, or one picture; the large one is ten times that. Compiled programs
are cached, so each figure is from a second or later call.
"""

import io
import itertools
import os
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from absl import app, flags
from measuring import (
    JAXCNN,
    new_process,
    peak_megabytes,
    print_row,
    print_table_head,
    timed,
    whole_process,
)
from PIL import Image, ImageDraw

PARTS = flags.DEFINE_list("parts", "verbs,functions", "Any of verbs, functions and sweep.")
ROUNDS = flags.DEFINE_integer("rounds", 3, "Timed calls of each; the median is printed.")
SIZES = (1, 10)


def prepare(folder: Path) -> None:
    """For each size: the digits as arrays, a run trained on them, and photos of a 7."""
    import jaxcnn as jc

    mini = jc.load_data()
    page = Image.new("L", (4000, 3000), 220)
    ImageDraw.Draw(page).line([(1500, 900), (2300, 900), (1800, 2200)], 50, 40)
    page = Image.blend(page, Image.linear_gradient("L").resize(page.size), 0.2)
    for size in SIZES:
        (own := folder / str(size) / "photos").mkdir(parents=True)
        train, test = (
            split[np.arange(size * len(split)) % len(split)] for split in (mini.train, mini.test)
        )
        arrays = {"x_train": train.images, "y_train": train.labels}
        np.savez(own.parent / "data.npz", x_test=test.images, y_test=test.labels, **arrays)  # type: ignore[arg-type]
        for number in range(size):
            page.save(own / f"{number}.jpg")
        data = jc.load_data(own.parent / "data.npz")
        jc.train(jc.recipe(None, data), data, out=own.parent / "run")
    Image.fromarray(mini.test.images[0, ..., 0]).save(folder / "digit.png")


def verbs(folder: Path) -> None:
    """A command without {own} takes no input whose size could vary."""
    run, digit = folder / "1" / "run", folder / "digit.png"
    commands = {
        "`--help`": "--help",
        "`recipes`": "recipes",
        "`summary`": "summary",
        "`train`": "train --data={own}/data.npz",
        "`train --noreport`": "train --noreport --data={own}/data.npz",
        "`evaluate`": "evaluate {own}/run",
        "`predict`, a small picture": f"predict {run} {digit}",
        "`predict`, 12-megapixel photos": "predict {own}/run {own}/photos",
        "`predict`, the test images": "predict {own}/run {own}/data.npz",
        "`explain`": "explain {own}/run --output=here",
        "`sweep --seeds=2`": "sweep --seeds=2 --data={own}/data.npz",
        "`export`": f"export {run} --output=here.onnx",
    }

    def measure(command: list[str]) -> str:
        results = [whole_process(command) for _ in range(1 + ROUNDS.value)][1:]
        return "{:.2f} s, {:.0f} MB".format(*np.median(results, axis=0))

    print_table_head("process", "small", "large")
    print_row("importing JAX alone", measure([sys.executable, "-c", "import jax"]), "")
    for title, text in commands.items():
        cells = [
            measure([*JAXCNN, *text.format(own=folder / str(size)).split()])
            if size == 1 or "{own}" in text
            else ""
            for size in SIZES
        ]
        print_row(title, *cells)
    _, (ready, stroke) = (time_pad(run) for _ in range(2))
    print_row("`draw`", f"{ready:.2f} s, then {1000 * stroke:.0f} ms a stroke", "")


def time_pad(run: Path) -> tuple[float, float]:
    page, file = Image.new("RGBA", (280, 280), "white"), io.BytesIO()
    ImageDraw.Draw(page).line([(70, 60), (210, 60), (120, 240)], "black", 14)
    page.save(file, "PNG")
    start = time.perf_counter()
    with subprocess.Popen([*JAXCNN, "draw", run], stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        address, ready = server.stdout.readline().split()[2], time.perf_counter() - start
        post = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
        strokes = [
            timed(lambda: post(f"{address}predict", file.getvalue()).read()) for _ in range(20)
        ]
        server.terminate()
    return ready, median(strokes)


def calls(own: Path) -> dict[str, Callable[[], Any]]:
    import jax
    import optax

    import jaxcnn as jc

    data, run = jc.load_data(own / "data.npz"), jc.load(own / "run")
    model, shape, images = run.model, data.shape, data.test.images
    config, floats = jc.recipe("fast", data, epochs=1), images / np.float32(255)
    fresh = (own / f"{os.getpid()}-{number}" for number in itertools.count())
    return {
        "load_data": lambda: jc.load_data(own / "data.npz"),
        "read_images": lambda: jc.read_images(run, own / "photos"),
        "parse_model, recipe, summarize": lambda: jc.summarize(
            jc.parse_model(repr(jc.recipe(None, data).model)), shape
        ),
        "init, apply": lambda: jax.block_until_ready(
            jc.apply(model, *jc.init(model, jax.random.key(0), shape), floats)
        ),
        "fit, one epoch": lambda: jc.fit(model, data, optax.adam(1e-3)),
        "train, one epoch": lambda: jc.train(config, data),
        "sweep, plot_sweep": lambda: jc.plot_sweep(jc.sweep(config, data, seeds=2)).png(),
        "predict": lambda: jc.predict(run, images),
        "evaluate": lambda: jc.evaluate(run, data.test),
        "save, load": lambda: (jc.save(run, path := next(fresh)), jc.load(path)),  # type: ignore[func-returns-value]
        "explain": lambda: jc.explain(run, images[0]),
        "write_report": lambda: jc.write_report(run, data, next(fresh)),
        "check_gradients": lambda: jc.check_gradients(model, shape),
        "export_onnx": lambda: jc.export_onnx(run, next(fresh)),
    }


def time_calls(own: Path, rounds: int) -> dict[str, str]:
    results = {}
    for name, call in calls(own).items():
        call()
        Path("/proc/self/clear_refs").write_text("5")  # Linux then measures the peak anew.
        before, seconds = peak_megabytes(), median(timed(call) for _ in range(rounds))
        results[name] = f"{1000 * seconds:,.0f} ms, +{peak_megabytes() - before:.0f} MB"
    return results


def functions(folder: Path) -> None:
    columns = []
    for size in SIZES:
        with new_process() as process:
            columns.append(process.submit(time_calls, folder / str(size), ROUNDS.value).result())
    print_table_head("functions", "small", "large")
    for name in columns[0]:
        print_row(name, *(column[name] for column in columns))


def sweep(_: Path) -> None:
    together, alone = [*JAXCNN, "sweep", "--seeds=16"], [*JAXCNN, "train", "--validation=0.1"]
    whole_process(alone)
    print_table_head("16 seeds of `fast`", "seconds")
    print_row(
        "16 commands", f"{sum(whole_process([*alone, f'--seed={n}'])[0] for n in range(16)):.1f}"
    )
    print_row("one sweep", f"{whole_process(together)[0]:.1f}")


def main(_: list[str]) -> None:
    parts = {"verbs": verbs, "functions": functions, "sweep": sweep}
    with TemporaryDirectory() as folder:
        with new_process() as process:
            process.submit(prepare, Path(folder)).result()
        for name in PARTS.value:
            parts[name](Path(folder))
            print()


if __name__ == "__main__":
    app.run(main)

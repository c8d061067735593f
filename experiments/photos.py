"""Accuracy and time on sets of photos, beside fastai, in Markdown tables.

    python experiments/photos.py --tables=A.csv,B.csv [--draws=5] [--fastai]
        [--flag=NAME=VALUE] [--cifar=FOLDER]

A table has the columns file, label and split, and its files are in class folders. Draw 0 is the
table itself. Each further draw keeps its test photos, and takes as many training photos again from
the rest of those folders. Times are of whole processes on draw 0, with empty caches and the
weights at hand.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from absl import app, flags
from measuring import JAXCNN, mean_and_spread, print_row, print_table_head, whole_process

TABLES = flags.DEFINE_list("tables", [], "The tables of labels.")
DRAWS = flags.DEFINE_integer("draws", 5, "Draws of training photos, for jaxcnn.")
FASTAI = flags.DEFINE_boolean("fastai", False, "Also fine-tune with fastai, on draw 0.")
MORE = flags.DEFINE_multi_string("flag", [], "A flag for `jaxcnn train`, as in backbone=resnet18.")
CIFAR = flags.DEFINE_string("cifar", None, "CIFAR-10, to train on 50 images of each class.")


def drawn(table: Path, draw: int, folder: Path) -> Path:
    """A copy of the table, with other training photos unless it is draw 0."""
    rows, random = pd.read_csv(table), np.random.default_rng(draw)
    rows["file"] = [str(table.parent.resolve() / name) for name in rows["file"]]
    tested = {*rows["file"][rows["split"] == "test"]}
    for _, own in rows[rows["split"] == "train"].groupby("label") if draw else ():
        others = sorted({*map(str, Path(own["file"].iloc[0]).parent.iterdir())} - tested)
        rows.loc[own.index, "file"] = random.choice(others, len(own), replace=False)
    rows.to_csv(path := folder / f"draw{draw}.csv", index=False)
    return path


def with_jaxcnn(table: Path, folder: Path) -> tuple[float, float]:
    """The test accuracy in %, and the seconds of `jaxcnn train`."""
    run, cache = folder / table.stem, str(folder / "cache")
    command = [*JAXCNN, "train", f"--data={table}", f"--out={run}", *(f"--{x}" for x in MORE.value)]
    seconds, _ = whole_process(command, JAXCNN_CACHE=cache)
    score = subprocess.run(
        [*JAXCNN, "evaluate", run, "--json"], env=os.environ | {"JAXCNN_CACHE": cache},
        capture_output=True, check=True,
    )  # fmt: skip
    return 100 * json.loads(score.stdout)["accuracy"], seconds


def with_fastai(table: Path) -> tuple[float, float]:
    started, script = time.perf_counter(), Path(__file__).with_name("photos_in_fastai.py")
    result = subprocess.run([sys.executable, script, table], capture_output=True, check=True)
    return float(result.stdout.split()[-1]), time.perf_counter() - started


def compare(tables: list[Path]) -> None:
    print_table_head("set", "jaxcnn, %", "draw 0", "seconds", "fastai, %", "seconds")
    results = []
    for table in tables:
        with TemporaryDirectory() as name:
            draws = [drawn(table, draw, Path(name)) for draw in range(DRAWS.value)]
            accuracies, times = zip(*(with_jaxcnn(own, Path(name)) for own in draws))
            peer = with_fastai(draws[0]) if FASTAI.value else (np.nan, np.nan)
        results.append((mean(accuracies), accuracies[0], times[0], *peer))
        print_row(
            table.stem, mean_and_spread([*accuracies]), *(f"{x:.1f}" for x in results[-1][1:])
        )
    print_row("mean", *(f"{x:.1f}" for x in np.mean(results, axis=0)))


def few_of_cifar(source: str) -> None:
    import jaxcnn as jc

    whole = jc.load_data(source)
    classes = [np.flatnonzero(whole.train.labels == label) for label in range(len(whole.classes))]
    scores = []
    for random in map(np.random.default_rng, range(DRAWS.value)):
        rows = np.concatenate([random.choice(own, 50, replace=False) for own in classes])
        data = jc.Dataset(whole.train[rows], whole.test)
        run = jc.train(jc.recipe(None, data), data)
        scores.append(100 * jc.evaluate(run, data.test).accuracy)
    print(f"50 images a class of CIFAR-10: {mean_and_spread(scores)}%")


def main(_: list[str]) -> None:
    if TABLES.value:
        compare([*map(Path, TABLES.value)])
    if CIFAR.value:
        few_of_cifar(CIFAR.value)


if __name__ == "__main__":
    app.run(main)

"""Score a saved run on labelled images; several runs, as an ensemble.

Usage: jaxcnn evaluate RUN... [--data=NAME|PATH] [--include_training] [--json]
"""

import json

import numpy as np
from absl import flags

import jaxcnn as jc
from jaxcnn.cli import opening, tables
from jaxcnn.cli.arguments import UsageError
from jaxcnn.inference.evaluation import Evaluation
from jaxcnn.tables import format_table

_WIDEST_MATRIX = 26  # classes


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("data", None, "As for train. Default: what the run was trained on.", values)
    flags.DEFINE_boolean("json", False, 'Print one object: "accuracy", "count" and more.', values)
    everything = "Score all the images of the data, even those that the run was trained on."
    flags.DEFINE_boolean("include_training", False, everything, values)
    tables.define(values)
    opening.define(values)


def run(values: flags.FlagValues, folder: str, *others: str) -> None:
    if strays := [other for other in others if not opening.is_run(other)]:
        raise UsageError(f"{strays[0]} is no run. If it is the data, write --data={strays[0]}.")
    runs = opening.open_runs([folder, *others], values.handwriting)
    source = opening.trained_on(runs[0], "pass --data") if values.data is None else values.data
    score = jc.evaluate(
        runs, source, include_training=values.include_training, **tables.read(values)
    )
    if values.json:
        extras = {"precision": score.precision, "recall": score.recall}
        print(json.dumps(vars(score) | extras, default=np.ndarray.tolist))
        return
    ensemble = f", by {len(runs)} runs together" if runs[1:] else ""
    title = "Accuracy, training images included" if values.include_training else "Test accuracy"
    print(f"{title}: {score.accuracy:.2%} of {score.count:,} images{ensemble}")
    print("95% interval: {:.2%} to {:.2%}\n".format(*score.interval))
    counts = map("{:,}".format, score.confusion.sum(1))
    rows = zip(score.classes, counts, map(_percent, score.precision), map(_percent, score.recall))
    print(format_table([("class", "images", "precision", "recall"), *rows], "<>>>"))
    _print_confusion(score)


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _print_confusion(score: Evaluation) -> None:
    classes, counts = score.classes, score.confusion
    if len(classes) <= _WIDEST_MATRIX:
        print("\nConfusion matrix: a row for each true class, a column for each answer")
        rows = [(name, *(str(n or ".") for n in row)) for name, row in zip(classes, counts)]
        heading = "", *(name[:6] for name in classes)
        print(format_table([heading, *rows], "<" + ">" * len(classes)))
        return
    print("\nThe commonest confusions; --json has the whole matrix")
    pairs = [(str(n), classes[a], classes[b]) for n, a, b in score.mistakes(20)]
    print(format_table([("images", "of", "taken for"), *pairs], "><<"))

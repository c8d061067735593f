"""The verbs `evaluate` and `predict`."""

import itertools
import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np

import jaxcnn as jc
from jaxcnn.cli.flags import GroupColumn, Handwriting, LabelColumn, Labels, Text
from jaxcnn.errors import UsageError, printable, unreadable
from jaxcnn.files import as_path, unused, write_output
from jaxcnn.options import UpToOne, whole
from jaxcnn.tables import format_csv, format_table

Answer = dict[str, Any]
_WEIGHTS = "model.safetensors"
_WIDEST_MATRIX = 26  # classes
_SCORES = "accuracy", "count", "interval", "classes", "confusion", "excluded", "precision", "recall"


def evaluate(
    run: str,
    *others: str,
    data: Annotated[Text, "As for train. Default: what the run was trained on."] = None,
    json: Annotated[bool, 'Print one object with "accuracy", "count" and more.'] = False,
    include_training: Annotated[bool, "Score all the images, even those trained on."] = False,
    labels: Labels = None,
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    handwriting: Handwriting = None,
) -> None:
    """Score a saved run on labelled images; several runs, as an ensemble.

    Usage: jaxcnn evaluate RUN... [--data=NAME|PATH] [--include_training] [--json]
    """
    if strays := [other for other in others if not _is_run(other)]:
        raise UsageError(f"{strays[0]} is no run. If it is the data, write --data={strays[0]}.")
    runs = _open_runs([run, *others], handwriting)
    table = {"labels": labels, "label_column": label_column, "group_column": group_column}
    score = jc.evaluate(runs, data, include_training=include_training, **table)
    if json:
        print(_json_lines([{name: getattr(score, name) for name in _SCORES}]), end="")
        return
    ensemble = f", by {len(runs)} runs together" if runs[1:] else ""
    title = "Accuracy, training images included" if include_training else "Test accuracy"
    print(f"{title}: {score.accuracy:.2%} of {score.count:,} images{ensemble}")
    print("95% interval: {:.2%} to {:.2%}\n".format(*score.interval))
    classes, counts = score.classes, score.confusion
    columns = score.precision, score.recall
    percents = (["-" if x is None else f"{x:.1%}" for x in column] for column in columns)
    rows = [*zip(classes, map("{:,}".format, counts.sum(1)), *percents)]
    print(format_table([("class", "images", "precision", "recall"), *rows], "<>>>"))
    if len(classes) <= _WIDEST_MATRIX:
        print("\nConfusion matrix: a row for each true class, a column for each answer")
        rows = [(name, *(str(n or ".") for n in row)) for name, row in zip(classes, counts)]
        print(format_table([("", *(x[:6] for x in classes)), *rows], "<" + ">" * len(classes)))
    else:
        print("\nThe commonest confusions; --json has the whole matrix")
        rows = [(str(count), *pair) for count, *pair in score.commonest_confusions(20)]
        print(format_table([("images", "of", "taken for"), *rows], "><<"))


def predict(
    run: str,
    input: str,
    *others: str,
    json: Annotated[bool, 'Print a line each with "input", "label" and "confidence".'] = False,
    output: Annotated[Text, "Write to this new file: JSON lines if so named, else CSV."] = None,
    top: Annotated[int, whole(1), "Also list this many of the likeliest classes."] = 0,
    min_confidence: Annotated[UpToOne, 'Answer "unsure" below this probability.'] = 0,
    several: Annotated[bool, "Read a picture's separate digits, row by row."] = False,
    handwriting: Handwriting = None,
) -> None:
    """Classify images with a saved run; with several runs, as an ensemble.

    Usage: jaxcnn predict RUN... INPUT... [--top=K] [--min_confidence=P] [--json] [--output=FILE]

    An INPUT is a picture, a folder or archive of them, or a table or array of images.
    """
    more_runs = list(itertools.takewhile(_is_run, (input, *others)))
    if not (sources := (input, *others)[len(more_runs) :]):
        raise UsageError("Name the run first, and then some images.")
    if output:
        unused(output)  # now, so that no work is in vain
    runs = _open_runs([run, *more_runs], handwriting)
    inputs = jc.read_images(runs, *sources, several=several, strict=False)
    answers = [*_answers(runs[0].classes, inputs, jc.predict(runs, inputs), top, min_confidence)]
    if output and (json or output.lower().endswith((".json", ".jsonl"))):
        write_output(unused(output), _json_lines(answers).encode())
    elif output and inputs.ids and not top:  # as Kaggle wants it
        rows = zip(inputs.ids[1], (answer["label"] for answer in answers))
        write_output(unused(output), format_csv([(inputs.ids[0], "Label"), *rows]))
    elif output:
        write_output(unused(output), format_csv(_table(answers, "")))
    elif json:
        print(_json_lines(answers), end="")
    elif several and not top:
        _print_pages(answers)
    else:
        table = _table(answers, ".1%")
        print(format_table(table, "".join(">" if "confidence" in x else "<" for x in table[0])))
    if inputs.errors:
        raise unreadable(list(inputs.errors))


def open_run(folder: str | Path, handwriting: bool | None) -> jc.Run:
    run = jc.load(folder)
    return run if handwriting is None else run.with_handwriting(handwriting)


def run_folder(argument: str) -> Path:
    """A run may also be named by its weights file."""
    return path.parent if (path := as_path(argument)).name == _WEIGHTS else path


def _is_run(argument: str) -> bool:
    return (run_folder(argument) / _WEIGHTS).exists()


def _open_runs(folders: Sequence[str], handwriting: bool | None) -> list[jc.Run]:
    """A folder of runs, such as a sweep, stands for them all."""
    inside = ([] if _is_run(x) else sorted(as_path(x).glob(f"*/{_WEIGHTS}")) for x in folders)
    paths = [path for folder, found in zip(folders, inside) for path in found or [Path(folder)]]
    if len(paths) > len(folders):
        logging.getLogger(__name__).info(f"Taking {len(paths)} runs together, as an ensemble.")
    return [open_run(path, handwriting) for path in paths]


def _answers(
    classes: Sequence[str], inputs: Any, probabilities: np.ndarray, top: int, least: float
) -> Iterator[Answer]:
    ranks = np.argsort(-probabilities, axis=1, kind="stable")[:, : top or 1]
    values = np.take_along_axis(probabilities, ranks, axis=1).astype(float).round(6).tolist()
    for index, is_blank in enumerate(inputs.blank):
        pairs = zip(ranks[index], values[index])
        best = [{"label": classes[i], "confidence": 0.0 if is_blank else x} for i, x in pairs]
        answer: Answer = {"input": inputs.names[index], **best[0]}
        if is_blank or answer["confidence"] < least:
            answer["label"] = "blank" if is_blank else "unsure"
        if inputs.rows:
            answer["row"] = inputs.rows[index]
        yield answer | ({"top": best} if top else {})


def _table(answers: list[Answer], style: str) -> list[tuple[str, ...]]:
    def flat(answer: Answer) -> Answer:
        ranked = enumerate(answer.get("top", ()), start=1)
        others = {f"{key}{rank}": own[key] for rank, own in ranked for key in own if rank > 1}
        return {key: value for key, value in answer.items() if key != "top"} | others

    rows = [flat(answer).values() for answer in answers]
    cells = [tuple(format(x, style if isinstance(x, float) else "") for x in row) for row in rows]
    return [tuple(flat(answers[0])), *cells]


def _print_pages(answers: list[Answer]) -> None:
    for page, own in itertools.groupby(answers, lambda answer: answer["input"].rpartition("[")[0]):
        print(printable(f"{page}:"))
        for _, row in itertools.groupby(own, lambda answer: answer["row"]):
            print(" ", *(printable(answer["label"]) for answer in row))


def _json_lines(answers: list[Answer]) -> str:
    return "".join(f"{json.dumps(answer, default=np.ndarray.tolist)}\n" for answer in answers)

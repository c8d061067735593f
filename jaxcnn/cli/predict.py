"""Classify images with a saved run; with several runs, as an ensemble.

Usage: jaxcnn predict RUN... INPUT... [--top=K] [--min_confidence=P] [--json] [--output=FILE]

An INPUT is a picture, a folder or archive of them, or a CSV, IDX, .npz, .npy, .mat or HDF5 file.
"""

import itertools
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from absl import flags

from jaxcnn.cli import opening
from jaxcnn.cli.arguments import UsageError
from jaxcnn.data.inputs import Inputs
from jaxcnn.data.parallel import unreadable
from jaxcnn.inference.prediction import averaged, members, read_for_each
from jaxcnn.runs.files import unused, write_output
from jaxcnn.tables import format_csv, format_table, printable

Answer = dict[str, Any]


def define(values: flags.FlagValues) -> None:
    output = "Write to this new file: JSON lines with --json or if it is so named, otherwise CSV."
    unsure = 'Answer "unsure" below this probability.'
    flags.DEFINE_boolean("json", False, 'A line each: "input", "label", "confidence".', values)
    flags.DEFINE_string("output", None, output, values)
    flags.DEFINE_integer("top", None, "Also list so many likeliest classes.", 1, flag_values=values)
    flags.DEFINE_float("min_confidence", 0, unsure, 0, 1, flag_values=values)
    flags.DEFINE_boolean("several", False, "Read a picture's separate digits, row by row.", values)
    opening.define(values)


def run(values: flags.FlagValues, folder: str, first: str, *others: str) -> None:
    more_runs = list(itertools.takewhile(opening.is_run, (first, *others)))
    if not (sources := (first, *others)[len(more_runs) :]):
        raise UsageError("Name the run first, and then some images.")
    if values.output:
        unused(values.output)  # now, so that no work is in vain
    runs = opening.open_runs([folder, *more_runs], values.handwriting)
    each = read_for_each(members(runs), sources, several=values.several, strict=False)
    inputs, probabilities = each[0], averaged(runs, (own.images for own in each))
    blank = np.any([run.preprocess.is_blank(own.images) for run, own in zip(runs, each)], axis=0)
    answers = list(_answers(values, runs[0].classes, inputs, probabilities, blank))
    if values.output:
        write_output(unused(values.output), _for_file(values, inputs, answers))
    elif values.json:
        print(_json_lines(answers), end="")
    elif values.several and not values.top:
        _print_pages(answers)
    else:
        table = _table(answers, ".1%")
        alignment = "".join(">" if "confidence" in name else "<" for name in table[0])
        print(format_table(table, alignment))
    if inputs.errors:
        raise unreadable(list(inputs.errors))


def _answers(
    values: flags.FlagValues,
    classes: tuple[str, ...],
    inputs: Inputs,
    probabilities: np.ndarray,
    blank: np.ndarray,
) -> Iterator[Answer]:
    ranks = np.argsort(-probabilities, axis=1, kind="stable")[:, : values.top or 1]
    shares = np.take_along_axis(probabilities, ranks, axis=1).astype(float).round(6).tolist()
    for index, is_blank in enumerate(blank):
        top = [
            {"label": classes[rank], "confidence": 0.0 if is_blank else share}
            for rank, share in zip(ranks[index], shares[index])
        ]
        answer: Answer = {"input": inputs.names[index], **top[0]}
        if is_blank or answer["confidence"] < values.min_confidence:
            answer["label"] = "blank" if is_blank else "unsure"
        if inputs.rows:
            answer["row"] = inputs.rows[index]
        yield answer | ({"top": top} if values.top else {})


def _for_file(values: flags.FlagValues, inputs: Inputs, answers: list[Answer]) -> bytes:
    if values.json or values.output.lower().endswith((".json", ".jsonl")):
        return _json_lines(answers).encode()
    if inputs.ids and not values.top:  # as Kaggle wants it
        heading, ids = inputs.ids
        return format_csv([(heading, "Label"), *zip(ids, (own["label"] for own in answers))])
    return format_csv(_table(answers, ""))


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
    return "".join(f"{json.dumps(answer)}\n" for answer in answers)

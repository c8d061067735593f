"""Classify pictures with a saved run.

Usage: jaxcnn predict RUN INPUT... [--json] [--output=FILE]

An INPUT is a picture, an IDX file of images, or an .npz file, whose x_test is read.
"""

import csv
import io
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from absl import flags

import jaxcnn as jc
from jaxcnn.cli.display import print_table
from jaxcnn.data.load import load_inputs


class Answer(NamedTuple):
    input: str
    label: str
    confidence: float


def define(values: flags.FlagValues) -> None:
    output = "Write to this new file: JSON lines with --json or if it is so named, otherwise CSV."
    flags.DEFINE_boolean("json", False, 'A line each: "input", "label", "confidence".', values)
    flags.DEFINE_string("output", None, output, values)


def run(values: flags.FlagValues, folder: str, first: str, *others: str) -> None:
    trained = jc.load(folder)
    names, images = zip(
        *(load_inputs(Path(path), trained.input_shape) for path in (first, *others))
    )
    rows = jc.predict(trained, np.concatenate(images))
    answers = [
        Answer(name, trained.classes[row.argmax()], round(float(row.max()), 6))
        for name, row in zip((name for group in names for name in group), rows)
    ]
    if values.output:
        path = Path(values.output).expanduser()
        as_json = values.json or path.suffix.lower() in (".json", ".jsonl")
        _write_new(path, _json_lines(answers) if as_json else _csv(answers))
    elif values.json:
        print(_json_lines(answers), end="")
    else:
        cells = [(name, label, f"{confidence:.1%}") for name, label, confidence in answers]
        print_table([Answer._fields, *cells], "<<>")


def _json_lines(answers: list[Answer]) -> str:
    return "".join(f"{json.dumps(answer._asdict())}\n" for answer in answers)


def _csv(answers: list[Answer]) -> str:
    def as_text(cell: str) -> str:
        """A spreadsheet would run a cell that starts like a formula."""
        is_formula = cell.startswith(tuple("=+-@\t\r")) and not cell[1:].isdecimal()
        return f"'{cell}" if is_formula else cell

    text = io.StringIO()
    rows = [(as_text(name), as_text(label), confidence) for name, label, confidence in answers]
    csv.writer(text).writerows([Answer._fields, *rows])
    return text.getvalue()


def _write_new(path: Path, text: str) -> None:
    try:
        with path.open("x", encoding="utf-8", errors="surrogateescape", newline="") as file:
            file.write(text)
    except OSError as error:
        raise jc.Error(f"{path}: {error.strerror}. Choose another --output.") from None

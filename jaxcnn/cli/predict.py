"""The verb `predict`."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import numpy as np

import jaxcnn as jc
from jaxcnn.cli import sorting
from jaxcnn.cli.flags import Handwriting, Text
from jaxcnn.cli.runs import is_run, open_runs
from jaxcnn.errors import UsageError, printable, unreadable
from jaxcnn.files import as_path, unused, write_output
from jaxcnn.options import UpToOne, whole
from jaxcnn.tables import format_csv, format_json_lines, format_table

log = logging.getLogger(__name__)

Answer = dict[str, Any]


def predict(
    run: str,
    input: str,
    *others: str,
    json: Annotated[bool, 'Print a line each with "input", "label" and "confidence".'] = False,
    output: Annotated[Text, "Write to this new file: JSON lines if so named, else CSV."] = None,
    sort_into: Annotated[Text, "Copy the pictures into this folder's class folders."] = None,
    top: Annotated[int, whole(1), "Also list this many of the likeliest classes."] = 0,
    min_confidence: Annotated[UpToOne, 'Answer "unsure" below this probability.'] = 0,
    several: Annotated[bool, "Read a picture's separate digits, row by row."] = False,
    handwriting: Handwriting = None,
) -> None:
    """Classify images with a saved run; with several runs, as an ensemble.

    Usage: jaxcnn predict RUN... INPUT... [--top=K] [--min_confidence=P] [--json] [--output=FILE]

    An INPUT is a picture, a folder or archive of them, or a table or array of images.
    """
    more_runs = list(itertools.takewhile(is_run, (input, *others)))
    if not (sources := (input, *others)[len(more_runs) :]):
        raise UsageError("Name the run first, and then some images.")
    if output and (output.endswith(("/", "\\")) or as_path(output).is_dir()):
        raise UsageError(f"--output is a file. To sort pictures into folders: --sort_into={output}")
    if sort_into and several:
        raise UsageError("--sort_into copies whole pictures, so it does not go with --several.")
    if output:
        unused(output)  # now, so that no work is in vain
    runs = open_runs([run, *more_runs], handwriting)
    inputs = jc.read_images(runs, *sources, several=several, strict=False)
    if sort_into and None in inputs.files:
        raise UsageError("--sort_into copies picture files, but an input is a table or an array.")
    answers = [*_answers(runs[0].classes, inputs, jc.classify(runs, inputs), top, min_confidence)]
    if output and (json or output.lower().endswith((".json", ".jsonl"))):
        write_output(unused(output), format_json_lines(answers).encode())
    elif output and inputs.ids and not top:  # as Kaggle wants it
        rows = zip(inputs.ids[1], (answer["label"] for answer in answers))
        write_output(unused(output), format_csv([(inputs.ids[0], "Label"), *rows]))
    elif output:
        write_output(unused(output), format_csv(_table(answers, "", ("false", "true"))))
    elif json:
        print(format_json_lines(answers), end="")
    elif several and not top:
        _print_pages(answers)
    elif not sort_into:
        table = _table(answers, ".1%", ("", "unfamiliar"))
        table[0] = tuple(name * (name != "unfamiliar") for name in table[0])
        print(format_table(table, "".join(">" if "confidence" in x else "<" for x in table[0])))
    if sort_into:
        log.info(sorting.copy_into(as_path(sort_into), inputs.files, answers, runs[0].classes))
    # Kaggle's table and the rows of a page have no place for the mark.
    _remark(
        inputs, answers, is_hidden=bool(inputs.ids if output else several) and not (top or json)
    )
    if inputs.errors:
        raise unreadable(list(inputs.errors))


def _answers(
    classes: Sequence[str], inputs: Any, verdicts: Any, top: int, least: float
) -> Iterator[Answer]:
    probabilities, unfamiliar = verdicts.probabilities, verdicts.unfamiliar.tolist()
    ranks = np.argsort(-probabilities, axis=1, kind="stable")[:, : top or 1]
    values = np.take_along_axis(probabilities, ranks, axis=1).astype(float).round(6).tolist()
    for index, is_blank in enumerate(inputs.blank):
        pairs = zip(ranks[index], values[index])
        best = [{"label": classes[i], "confidence": 0.0 if is_blank else x} for i, x in pairs]
        answer: Answer = {"input": inputs.names[index], **best[0]}
        if is_blank or answer["confidence"] < least:
            answer["label"] = "blank" if is_blank else "unsure"
        if inputs.rows:
            answer |= {"row": inputs.rows[index], "box": inputs.boxes[index]}
        yield answer | ({"top": best} if top else {}) | {"unfamiliar": unfamiliar[index]}


def _table(answers: list[Answer], style: str, no_and_yes: tuple[str, str]) -> list[tuple[str, ...]]:
    def flat(answer: Answer) -> Answer:
        """Newer columns come last, so that the others keep their places."""
        ranked = enumerate(answer.get("top", ()), start=1)
        others = {f"{key}{rank}": own[key] for rank, own in ranked for key in own if rank > 1}
        others |= dict(zip(("left", "top", "right", "bottom"), answer.get("box", ())))
        first = {key: x for key, x in answer.items() if key not in ("top", "box", "unfamiliar")}
        return first | others | {"unfamiliar": no_and_yes[answer["unfamiliar"]]}

    rows = [flat(answer).values() for answer in answers]
    cells = [tuple(format(x, style if isinstance(x, float) else "") for x in row) for row in rows]
    return [tuple(flat(answers[0])), *cells]


def _print_pages(answers: list[Answer]) -> None:
    for page, own in itertools.groupby(answers, lambda answer: answer["input"].rpartition("[")[0]):
        print(printable(f"{page}:"))
        for _, row in itertools.groupby(own, lambda answer: answer["row"]):
            print(" ", *(printable(answer["label"]) for answer in row))


def _remark(inputs: Any, answers: list[Answer], is_hidden: bool) -> None:
    if len(crowded := np.flatnonzero(np.asarray(inputs.symbols) > 1)):
        others = f" and {len(crowded) - 1:,} more" if crowded[1:].size else ""
        log.warning(
            f"{inputs.names[crowded[0]]}{others}: There seem to be several symbols, of which only "
            "one was read. Add --several to read them all."
        )
    strange = [x["input"] for x in answers if x["unfamiliar"] and x["label"] != "blank"]
    if strange and is_hidden:
        more = f" and {len(strange) - 5:,} more" * (len(strange) > 5)
        log.warning(
            f"These are unfamiliar, unlike the training images: {', '.join(strange[:5])}{more}."
        )

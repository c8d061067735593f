"""The verbs `evaluate` and `audit`."""

import logging
from typing import Annotated

import jaxcnn as jc
from jaxcnn.cli.flags import GroupColumn, Handwriting, LabelColumn, Labels, Text
from jaxcnn.cli.job import Backbone
from jaxcnn.cli.runs import is_run, open_runs
from jaxcnn.errors import UsageError
from jaxcnn.files import unused
from jaxcnn.tables import format_json_lines, format_table

log = logging.getLogger(__name__)

_MOST_ROWS = 40
_WIDEST_MATRIX = 26  # classes
_SCORES = (
    *("accuracy", "count", "interval", "classes", "confusion", "excluded", "precision", "recall"),
    *("balanced_accuracy", "macro_f1", "auc", "calibration_error"),
)
_FINDING = "input", "problem", "score", "suggestion", "twin", "label", "split"
_MISTAKE = "input", "label", "predicted", "confidence"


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
    if strays := [other for other in others if not is_run(other)]:
        raise UsageError(f"{strays[0]} is no run. If it is the data, write --data={strays[0]}.")
    runs = open_runs([run, *others], handwriting)
    table = {"labels": labels, "label_column": label_column, "group_column": group_column}
    score = jc.evaluate(runs, data, include_training=include_training, **table)
    if json:
        facts = {name: getattr(score, name) for name in _SCORES}
        facts["thresholds"] = [own._asdict() for own in score.thresholds]
        facts["mistakes"] = [{x: getattr(own, x) for x in _MISTAKE} for own in score.mistakes]
        print(format_json_lines([facts]), end="")
        return
    ensemble = f", by {len(runs)} runs together" if runs[1:] else ""
    title = "Accuracy, training images included" if include_training else "Test accuracy"
    print(f"{title}: {score.accuracy:.2%} of {score.count:,} images{ensemble}")
    print("95% interval: {:.2%} to {:.2%}".format(*score.interval))
    auc = "" if score.auc is None else f", AUC {score.auc:.3f}"
    print(f"Balanced accuracy {score.balanced_accuracy:.2%}, macro F1 {score.macro_f1:.3f}{auc}")
    print(f"Calibration error {score.calibration_error:.3f}\n")
    classes, counts = score.classes, score.confusion
    percents = map(_percent, score.precision), map(_percent, score.recall)
    rows: list[tuple[str, ...]] = [*zip(classes, map("{:,}".format, counts.sum(1)), *percents)]
    print(format_table([("class", "images", "precision", "recall"), *rows], "<>>>"))
    if len(classes) <= _WIDEST_MATRIX:
        print("\nConfusion matrix: a row for each true class, a column for each answer")
        rows = [(name, *(str(n or ".") for n in row)) for name, row in zip(classes, counts)]
        print(format_table([("", *(x[:6] for x in classes)), *rows], "<" + ">" * len(classes)))
    else:
        print("\nThe commonest confusions; --json has the whole matrix")
        rows = [(str(count), *pair) for count, *pair in score.commonest_confusions(20)]
        print(format_table([("images", "of", "taken for"), *rows], "><<"))
    print("\nWhat predict would answer, and how well, with --min_confidence")
    rows = [(f"{least:g}", f"{share:.1%}", _percent(x)) for least, share, x in score.thresholds]
    print(format_table([("threshold", "answered", "accuracy"), *rows], ">>>"))
    if mistakes := score.mistakes[:5]:
        print(f"\nThe most confident of {len(score.mistakes):,} mistakes; --json has them all")
        rows = [(x.input, x.label, x.predicted, f"{x.confidence:.1%}") for x in mistakes]
        print(format_table([_MISTAKE, *rows], "<<<>"))


def _percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"


def audit(
    *,
    data: Annotated[Text, "As for train."] = None,
    json: Annotated[bool, 'Print a line each with "input", "problem" and "score".'] = False,
    output: Annotated[Text, "Write a page of the pictures to this new HTML file."] = None,
    backbone: Backbone = None,
    labels: Labels = None,
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    handwriting: Handwriting = None,
) -> None:
    """List likely wrong labels, duplicates and outliers, the worst first.

    Usage: jaxcnn audit --data=NAME|PATH [--json] [--output=FILE.html]

    It changes no file.
    """
    if data is None:
        raise UsageError("Say what to audit, with --data.")
    if output:
        unused(output)  # now, so that no work is in vain
    table = {"labels": labels, "label_column": label_column, "group_column": group_column}
    found = jc.audit(data, backbone=backbone, handwriting=handwriting, **table)
    if json:
        known = ({x: vars(own)[x] for x in _FINDING if vars(own)[x] is not None} for own in found)
        print(format_json_lines(known), end="")
    else:
        print(found.summary)
        rows = [(x.input, x.label, x.problem, f"{x.score:.2f}", x.remark) for x in found]
        if rows:
            heading = "input", "label", "problem", "score", ""
            print("", format_table([heading, *rows[:_MOST_ROWS]], "<<<><"), sep="\n")
        if rows[_MOST_ROWS:]:
            print(f"... and {len(rows) - _MOST_ROWS:,} more, which --json lists.")
    if output:
        jc.write_audit(found, output)
        log.info(f"See the pictures in {output}")
    elif found:
        log.info("To see the pictures, add --output=audit.html.")

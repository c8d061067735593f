"""Opening the runs that a command names."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from absl import flags

import jaxcnn as jc
from jaxcnn.cli.arguments import UsageError
from jaxcnn.data.handwriting.pen import Pen
from jaxcnn.runs.saving import WEIGHTS, run_folder


def define(values: flags.FlagValues) -> None:
    text = "Find the symbol on each picture and redraw it, or never. Default: as the run says."
    flags.DEFINE_boolean("handwriting", None, text, values)


def open_runs(folders: Sequence[str], handwriting: bool | None) -> list[jc.Run]:
    """A folder of runs, such as a sweep, stands for them all."""
    paths = [path for folder in folders for path in _runs_in(folder) or [Path(folder)]]
    if len(paths) > len(folders):
        logging.getLogger(__name__).info(f"Taking {len(paths)} runs together, as an ensemble.")
    return [open_run(path, handwriting) for path in paths]


def open_run(folder: str | Path, handwriting: bool | None) -> jc.Run:
    run = jc.load(folder)
    if handwriting is None:
        return run
    as_in_mnist = Pen(box=max(1, round(min(run.input_shape[:2]) * 20 / 28)))
    pen = (run.preprocess.pen or as_in_mnist) if handwriting else None
    return replace(run, preprocess=replace(run.preprocess, pen=pen))


def is_run(argument: str) -> bool:
    return (run_folder(argument) / WEIGHTS).exists()


def trained_on(run: jc.Run, remedy: str) -> str:
    if (source := run.flag("data")) is None:
        raise UsageError(f"The run does not say what it was trained on; {remedy}.")
    return source


def _runs_in(folder: str) -> list[Path]:
    return [] if is_run(folder) else sorted(Path(folder).expanduser().glob(f"*/{WEIGHTS}"))

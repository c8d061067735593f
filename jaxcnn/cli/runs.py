"""Opening the runs that a command line names."""

import logging
from collections.abc import Sequence
from pathlib import Path

import jaxcnn as jc
from jaxcnn.files import as_path

_WEIGHTS = "model.safetensors"


def open_run(folder: str | Path, handwriting: bool | None) -> jc.Run:
    run = jc.load(folder)
    return run if handwriting is None else run.with_handwriting(handwriting)


def run_folder(argument: str) -> Path:
    """A run may also be named by its weights file."""
    return path.parent if (path := as_path(argument)).name == _WEIGHTS else path


def is_run(argument: str) -> bool:
    return (run_folder(argument) / _WEIGHTS).exists()


def open_runs(folders: Sequence[str], handwriting: bool | None) -> list[jc.Run]:
    """A folder of runs, such as a sweep, stands for them all."""
    inside = ([] if is_run(x) else sorted(as_path(x).glob(f"*/{_WEIGHTS}")) for x in folders)
    paths = [path for folder, found in zip(folders, inside) for path in found or [Path(folder)]]
    if len(paths) > len(folders):
        logging.getLogger(__name__).info(f"Taking {len(paths)} runs together, as an ensemble.")
    return [open_run(path, handwriting) for path in paths]

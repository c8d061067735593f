"""A finished run as a folder of files."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax

from jaxcnn.data.handwriting.pen import Pen
from jaxcnn.data.labels import listing
from jaxcnn.data.preprocess import JPEG_DRAFT, Preprocess
from jaxcnn.data.record import TrainingRecord
from jaxcnn.errors import ModelError, RunError, did_you_mean
from jaxcnn.files import PathLike, as_path, naming, quoted, read_lines, write_atomically
from jaxcnn.layers import Layer
from jaxcnn.model.core import check_fit
from jaxcnn.model.graph import all_nodes, to_graph
from jaxcnn.model.notation import parse_model
from jaxcnn.model.summary import summarize
from jaxcnn.options import flag_lines
from jaxcnn.run.container import as_tree, pack, unpack
from jaxcnn.run.familiarity import Familiarity
from jaxcnn.run.legacy import settings_from_flags
from jaxcnn.run.run import Metrics, Run, Settings

FILES = "model.safetensors", "config.json", "config.flags", "metrics.jsonl", "split.csv"
WEIGHTS, SETTINGS, FLAGS, METRICS, SPLIT = FILES


def save(run: Run, folder: PathLike) -> None:
    """Write the `run` into `folder`, which is made if need be and must not hold a run already."""
    folder = as_path(folder)
    check_savable(run.model)
    with naming(folder):
        refuse_used(folder)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            write_run(run, folder)
        except BaseException:
            for name in FILES:
                (folder / name).unlink(missing_ok=True)
            raise


def load(folder: PathLike, layers: Iterable[type[Layer]] = ()) -> Run:
    """Open a saved run.

    Args:
        folder: The run's folder, or its model.safetensors.
        layers: Layer classes of your own that the model uses. Loading never imports anything.
    """
    folder = path.parent if (path := as_path(folder)).name == WEIGHTS else path
    with naming(folder):
        if not (folder / WEIGHTS).is_file():
            if (folder / FLAGS).is_file():
                raise RunError(f"Its training is not finished. {how_to_resume(folder)}")
            raise RunError(f"There is no {WEIGHTS} here. {_other_runs(folder)}")
        try:
            history = tuple(Metrics(**json.loads(line)) for line in read_lines(folder / METRICS))
        except TypeError, ValueError:
            raise RunError(f"{METRICS} is damaged. Delete it to open the run without it.") from None
        arrays, metadata = unpack(folder / WEIGHTS, remedy="Copy it again.")
        model = parse_model(metadata["model"], layers)
        inputs, training = json.loads(metadata["input"]), json.loads(metadata["training"])
        classes = tuple(json.loads(metadata["classes"]))
        preprocess = preprocess_from(inputs)
        hashes, familiar = _taken(arrays, "hashes/"), _taken(arrays, "familiarity/")
        table = (folder / SPLIT).read_bytes() if (folder / SPLIT).is_file() else b""
        rows = summarize(model, preprocess.shape)
        params = {row.node.name: row.params for row in rows if row.params}
        state = {row.node.name: row.state for row in rows if row.state}
        weights = jax.device_put(as_tree(arrays, {"params": params, "state": state}))
    return Run(
        model, **weights, classes=classes, input_shape=preprocess.shape, **training,
        tta=tuple(map(tuple, inputs["views"])), history=history, settings=load_settings(folder),
        preprocess=preprocess, record=TrainingRecord(**hashes, table=table) if hashes else None,
        familiarity=Familiarity(**familiar) if familiar else None,
    )  # fmt: skip


def load_settings(folder: PathLike) -> Settings:
    """The options of the run or sweep in `folder`, finished or not; empty if it has none."""
    with naming(folder := as_path(folder)):
        if not (folder / SETTINGS).is_file():
            return settings_from_flags(read_lines(folder / FLAGS))
        try:
            return dict(json.loads((folder / SETTINGS).read_bytes()))
        except TypeError, ValueError:
            raise RunError(f"{SETTINGS} is damaged. Delete it to go on without it.") from None


def write_run(run: Run, folder: Path) -> None:
    """The weights come last: they mark a run as finished."""
    check_fit(run.model, run.params, run.state, run.input_shape)
    write_settings(folder, run.settings)
    write_history(folder, run.history)
    metadata = {"model": repr(run.model), "classes": json.dumps(run.classes)}
    metadata["input"] = json.dumps(describe_input(run))
    metadata["training"] = json.dumps({"loss": run.loss, "seconds": run.seconds})
    if run.record and run.record.table:
        write_atomically(folder / SPLIT, run.record.table)
    arrays = {"params": run.params, "state": run.state, "hashes": run.record and run.record.arrays}
    write_atomically(folder / WEIGHTS, pack(arrays | {"familiarity": run.familiarity}, metadata))


def write_settings(folder: Path, settings: Settings) -> None:
    _write_lines(folder / SETTINGS, [json.dumps(settings, indent=2)])
    _write_lines(folder / FLAGS, flag_lines(settings))


def write_history(folder: Path, history: Iterable[Metrics]) -> None:
    known = ({name: x for name, x in vars(record).items() if x is not None} for record in history)
    _write_lines(folder / METRICS, map(json.dumps, known))


def describe_input(run: Run) -> dict:
    low, high = run.preprocess.kept_range
    return asdict(run.preprocess) | {"subtract": low, "divide_by": high - low, "views": run.tta}


def refuse_used(folder: Path) -> None:
    if (folder / WEIGHTS).exists():
        raise RunError("It already holds a run. Choose another folder, or delete this one.")
    if (folder / FLAGS).exists():
        raise RunError(f"It already holds a run, which is not finished. {how_to_resume(folder)}")
    if taken := [name for name in FILES if (folder / name).exists()]:
        raise RunError(f"It already holds a {taken[0]}, as a run does. Choose another folder.")


def how_to_resume(folder: Path) -> str:
    return f"To go on: jaxcnn train --resume --out={quoted(folder)}"


def check_savable(model: Layer) -> None:
    try:
        restorable = parse_model(repr(model), layer_types(model)) == model
    except ModelError:
        restorable = False
    if not restorable:
        raise RunError(
            f"{model!r} cannot be saved, because it cannot be read back from that text. "
            "A layer's fields must be numbers, strings, None or tuples of them."
        )


def layer_types(model: Layer) -> list[type[Layer]]:
    return [type(node.layer) for node in all_nodes(to_graph(model))]


def _taken(arrays: dict[str, Any], prefix: str) -> dict[str, Any]:
    return {x.removeprefix(prefix): arrays.pop(x) for x in [*arrays] if x.startswith(prefix)}


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    write_atomically(path, "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape"))


def _other_runs(folder: Path) -> str:
    for place in folder, folder.parent, folder.parent / "runs":
        if names := sorted(path.parent.name for path in place.glob(f"*/{WEIGHTS}")):
            guess = did_you_mean(folder.name, names, f"{place}{os.sep}").lstrip()
            return guess or f"The runs in {place} are {listing(names)}."
    return "Give a folder that training has saved."


def preprocess_from(inputs: dict) -> Preprocess:
    """The inverse of `describe_input`. Runs of earlier formats lack some keys."""
    white = inputs.get("white")
    value_range = inputs.get("value_range", white and (0.0, float(white)))
    return Preprocess(
        tuple(inputs["shape"]),
        inputs.get("pen") and Pen(**inputs["pen"]),
        value_range and tuple(value_range),
        inputs.get("dtype", "uint8"),
        inputs.get("resampling", JPEG_DRAFT),
        inputs.get("crop"),
    )

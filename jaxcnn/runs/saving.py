"""A finished run: a folder with model.safetensors, config.flags, metrics.jsonl and split.csv."""

import json
import os
import shlex
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path

import jax

from jaxcnn.data.handwriting.pen import Pen
from jaxcnn.data.labels import listing
from jaxcnn.data.preprocess import JPEG_DRAFT, Preprocess
from jaxcnn.data.record import TrainingRecord
from jaxcnn.errors import ModelError, RunError
from jaxcnn.hints import did_you_mean
from jaxcnn.inference.run import Metrics, Run
from jaxcnn.layers import Layer
from jaxcnn.model.core import check_fit
from jaxcnn.model.graph import all_nodes, to_graph
from jaxcnn.model.notation import parse_model
from jaxcnn.model.shapes import summarize
from jaxcnn.runs.container import as_tree, pack, unpack
from jaxcnn.runs.files import naming, read_lines, write_atomically, write_lines

FILES = "model.safetensors", "config.flags", "metrics.jsonl", "split.csv"
WEIGHTS, FLAGS, METRICS, SPLIT = FILES


def save(run: Run, folder: str | os.PathLike[str]) -> None:
    """Write the run into `folder`, which is made if need be and must not hold a run already."""
    folder = Path(folder).expanduser()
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


def load(folder: str | os.PathLike[str], layers: Iterable[type[Layer]] = ()) -> Run:
    """Open a saved run. `layers` admits layer classes of your own; nothing is ever imported."""
    folder = run_folder(folder)
    with naming(folder):
        if not (folder / WEIGHTS).is_file():
            if (folder / FLAGS).is_file():
                raise RunError(f"Its training is not finished. {how_to_resume(folder)}")
            raise RunError(f"There is no {WEIGHTS} here. {_other_runs(folder)}")
        run = _read_weights(folder / WEIGHTS, layers)
        try:
            history = tuple(Metrics(**json.loads(line)) for line in read_lines(folder / METRICS))
        except (TypeError, ValueError):
            raise RunError(f"{METRICS} is damaged. Delete it to open the run without it.") from None
        if run.record and (folder / SPLIT).is_file():
            run = replace(run, record=replace(run.record, table=(folder / SPLIT).read_bytes()))
        return replace(run, history=history, flags=read_lines(folder / FLAGS))


def run_folder(given: str | os.PathLike[str]) -> Path:
    """A run may also be named by its weights file."""
    path = Path(given).expanduser()
    return path.parent if path.name == WEIGHTS else path


def write_run(run: Run, folder: Path) -> None:
    """The weights come last: they mark a run as finished."""
    check_fit(run.model, run.params, run.state, run.input_shape)
    write_lines(folder / FLAGS, run.flags)
    write_history(folder, run.history)
    metadata = {"model": repr(run.model), "classes": json.dumps(run.classes)}
    metadata["input"] = json.dumps(describe_input(run))
    metadata["training"] = json.dumps({"loss": run.loss, "seconds": run.seconds})
    if run.record and run.record.table:
        write_atomically(folder / SPLIT, run.record.table)
    arrays = {"params": run.params, "state": run.state, "hashes": run.record and run.record.arrays}
    write_atomically(folder / WEIGHTS, pack(arrays, metadata))


def describe_input(run: Run) -> dict:
    low, high = run.preprocess.kept_range
    return asdict(run.preprocess) | {"subtract": low, "divide_by": high - low, "views": run.views}


def write_history(folder: Path, history: Iterable[Metrics]) -> None:
    known = ({name: x for name, x in vars(record).items() if x is not None} for record in history)
    write_lines(folder / METRICS, map(json.dumps, known))


def refuse_used(folder: Path) -> None:
    if (folder / FLAGS).exists() and not (folder / WEIGHTS).exists():
        raise RunError(f"It already holds a run, which is not finished. {how_to_resume(folder)}")
    if (folder / WEIGHTS).exists():
        raise RunError("It already holds a run. Choose another folder, or delete this one.")
    if taken := [name for name in FILES if (folder / name).exists()]:
        raise RunError(f"It already holds a {taken[0]}, as a run does. Choose another folder.")


def how_to_resume(folder: Path) -> str:
    return f"To go on: jaxcnn train --resume --out={shlex.quote(str(folder))}"


def check_savable(model: Layer) -> None:
    try:
        restorable = parse_model(repr(model), layer_types(model)) == model
    except ModelError:
        restorable = False
    if not restorable:
        raise RunError(
            f"{model!r} cannot be saved, because it cannot be read back from that text. "
            "A layer's settings must be numbers, strings, None or tuples of them."
        )


def layer_types(model: Layer) -> list[type[Layer]]:
    return [type(node.layer) for node in all_nodes(to_graph(model))]


def _other_runs(folder: Path) -> str:
    for place in folder, folder.parent, folder.parent / "runs":
        if names := sorted(path.parent.name for path in place.glob(f"*/{WEIGHTS}")):
            guess = did_you_mean(folder.name, names, f"{place}{os.sep}").lstrip()
            return guess or f"The runs in {place} are {listing(names)}."
    return "Give a folder that training has saved."


def _read_weights(path: Path, layers: Iterable[type[Layer]]) -> Run:
    arrays, metadata = unpack(path, remedy="Copy it again.")
    model = parse_model(metadata["model"], layers)
    classes, inputs, training = (json.loads(metadata[k]) for k in ("classes", "input", "training"))
    shape, views = tuple(inputs["shape"]), tuple(map(tuple, inputs["views"]))
    rows = summarize(model, shape)
    needed = {
        "params": {row.node.name: row.params for row in rows if row.params},
        "state": {row.node.name: row.state for row in rows if row.state},
    }
    hashes = {
        name.removeprefix("hashes/"): arrays.pop(name)
        for name in [*arrays]
        if name.startswith("hashes/")
    }
    return Run(
        model, **jax.device_put(as_tree(arrays, needed)), classes=tuple(classes),
        input_shape=shape, views=views, preprocess=_preprocess(inputs),
        record=TrainingRecord(**hashes, table=b"") if hashes else None, **training,
    )  # fmt: skip


def _preprocess(inputs: dict) -> Preprocess:
    """Format version 2 has a `white` in place of the last three keys, and 1 has no `pen` either."""
    white = inputs.get("white")
    value_range = inputs.get("value_range", white and (0.0, float(white)))
    return Preprocess(
        tuple(inputs["shape"]),
        inputs.get("pen") and Pen(**inputs["pen"]),
        value_range and tuple(value_range),
        inputs.get("dtype", "uint8"),
        inputs.get("resampling", JPEG_DRAFT),
    )

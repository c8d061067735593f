"""A run on disk: a folder with model.safetensors, config.flags and metrics.jsonl."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from jaxcnn.errors import ModelError, RunError
from jaxcnn.layers import Layer
from jaxcnn.model.core import check_fit
from jaxcnn.model.graph import all_nodes, to_graph
from jaxcnn.model.notation import parse_model
from jaxcnn.model.shapes import summarize
from jaxcnn.training.run import Metrics, Run

FORMAT_VERSION = 1
WEIGHTS, FLAGS, METRICS = FILES = ("model.safetensors", "config.flags", "metrics.jsonl")


def save(run: Run, folder: str | os.PathLike[str]) -> None:
    """Write the run into `folder`, which is made if need be and must not hold a run already."""
    folder = Path(folder).expanduser()
    contents = {
        FLAGS: "".join(f"{line}\n" for line in run.flags).encode(errors="surrogateescape"),
        METRICS: "".join(f"{json.dumps(asdict(record))}\n" for record in run.history).encode(),
        WEIGHTS: _serialize(run),
    }
    prepare_folder(folder)
    written = []
    with _naming(folder):
        try:
            for name, content in contents.items():
                with (folder / name).open("xb") as file:
                    written.append(folder / name)
                    file.write(content)
        except BaseException:
            for path in written:
                path.unlink()
            raise


def prepare_folder(folder: Path) -> None:
    """Make the folder, and refuse it if a run cannot be saved there."""
    with _naming(folder):
        if any((folder / name).exists() for name in FILES):
            raise RunError("It already holds a run. Choose another folder, or delete this one.")
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise RunError("It cannot be written to. Choose another folder.")


def load(folder: str | os.PathLike[str], layers: Iterable[type[Layer]] = ()) -> Run:
    """Open a saved run. `layers` admits layer classes of your own; nothing is ever imported."""
    folder = Path(folder).expanduser()
    folder = folder.parent if folder.name == WEIGHTS else folder
    with _naming(folder):
        if not (folder / WEIGHTS).is_file():
            raise RunError(f"There is no {WEIGHTS} here. Give a folder that training has saved.")
        run = _deserialize(folder / WEIGHTS, layers)
        flags, metrics = (_lines(folder / name) for name in (FLAGS, METRICS))
        try:
            history = tuple(Metrics(**json.loads(line)) for line in metrics)
        except (TypeError, ValueError):
            raise RunError(f"{METRICS} is damaged. Delete it to open the run without it.") from None
    return replace(run, history=history, flags=tuple(flags))


def _serialize(run: Run) -> bytes:
    check_fit(run.model, run.params, run.state, run.input_shape)
    classes = [type(node.layer) for node in all_nodes(to_graph(run.model))]
    try:
        restorable = parse_model(repr(run.model), classes) == run.model
    except ModelError:
        restorable = False
    if not restorable:
        raise RunError(
            f"{run.model!r} cannot be saved, because it cannot be read back from that text. "
            "A layer's settings must be numbers, strings, None or tuples of them."
        )
    leaves = jax.tree.leaves_with_path({"params": run.params, "state": run.state})
    # In any order but C's, safetensors would silently store wrong values.
    arrays = {_name(path): np.array(leaf, order="C") for path, leaf in leaves}
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "model": repr(run.model),
        "classes": json.dumps(run.classes),
        "input": json.dumps({"shape": run.input_shape, "divide_by": 255, "views": run.views}),
        "training": json.dumps({"loss": run.loss, "seconds": run.seconds}),
    }
    return safetensors.numpy.save(arrays, metadata | {"sha256": _checksum(arrays, metadata)})


def _deserialize(path: Path, layers: Iterable[type[Layer]]) -> Run:
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise RunError(f"{WEIGHTS} is cut short or damaged ({error}). Copy it again.") from None
    version = metadata.get("format_version", "")
    if not version.isdecimal():
        raise RunError(f"{WEIGHTS} is damaged, or was not saved by jaxcnn.")
    if int(version) > FORMAT_VERSION:
        raise RunError(f"It has format version {version}, which is newer. Upgrade jaxcnn.")
    if metadata.pop("sha256", None) != _checksum(arrays, metadata):
        raise RunError(f"{WEIGHTS} is damaged: its checksum does not match. Copy it again.")

    model = parse_model(metadata["model"], layers)
    classes, inputs, training = (json.loads(metadata[k]) for k in ("classes", "input", "training"))
    shape, views = tuple(inputs["shape"]), tuple(map(tuple, inputs["views"]))
    rows = summarize(model, shape)
    needed = {
        "params": {row.node.name: row.params for row in rows if row.params},
        "state": {row.node.name: row.state for row in rows if row.state},
    }
    if {_name(path) for path, _ in jax.tree.leaves_with_path(needed)} != arrays.keys():
        raise RunError("Its arrays are not those that its layers need. Has a layer's code changed?")
    trees = jax.tree.map_with_path(lambda path, _: jax.device_put(arrays[_name(path)]), needed)
    return Run(model, **trees, classes=tuple(classes), input_shape=shape, views=views, **training)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _checksum(arrays: dict[str, np.ndarray], metadata: dict[str, str]) -> str:
    """safetensors notices a file that is cut short, but not a flipped bit."""
    layout = {name: (array.dtype.name, array.shape) for name, array in arrays.items()}
    digest = hashlib.sha256(json.dumps([metadata, layout], sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def _lines(path: Path) -> list[str]:
    """The weights file alone is a usable run, so the other files may be missing."""
    text = path.read_text("utf-8-sig", errors="surrogateescape") if path.exists() else ""
    return [line for line in text.splitlines() if line.strip()]


@contextmanager
def _naming(folder: Path) -> Iterator[None]:
    try:
        yield
    except (ModelError, RunError) as error:
        raise RunError(f"{folder}: {error}") from None
    except OSError as error:
        raise RunError(f"{error.filename or folder}: {error.strerror or error}.") from None

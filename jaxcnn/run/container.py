"""Arrays in a file that is either whole or refused: it has a version and a checksum."""

import hashlib
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from jaxcnn.errors import RunError

FORMAT_VERSION = 5


def pack(tree: Any, metadata: dict[str, str]) -> bytes:
    """A safetensors file of the tree's arrays, each named by its path."""
    # In any order but C's, safetensors would silently store wrong values.
    arrays = {name: np.asarray(leaf, order="C") for name, leaf in by_path(tree).items()}
    metadata = metadata | {"format_version": str(FORMAT_VERSION)}
    return safetensors.numpy.save(arrays, metadata | {"sha256": _checksum(arrays, metadata)})


def unpack(path: Path, remedy: str) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError) as error:
        raise RunError(f"{path.name} is cut short or damaged ({error}). {remedy}") from None
    version = metadata.get("format_version", "")
    if not version.isdecimal():
        raise RunError(f"{path.name} is damaged, or was not saved by jaxcnn. {remedy}")
    if int(version) > FORMAT_VERSION:
        raise RunError(f"{path.name} has format version {version}, which is newer. Upgrade jaxcnn.")
    if metadata.pop("sha256", None) != _checksum(arrays, metadata):
        raise RunError(f"{path.name} is damaged: its checksum does not match. {remedy}")
    return arrays, metadata


def by_path(tree: Any) -> dict[str, Any]:
    """The leaves, under names like params/conv1/w."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}


def as_tree(arrays: dict[str, np.ndarray], like: Any) -> Any:
    """The inverse of `by_path`, for a tree of the same structure and shapes."""
    needed = by_path(like)
    if jax.tree.map(np.shape, needed) != jax.tree.map(np.shape, arrays):
        raise RunError("Its arrays are not those that are needed. Has a layer's code changed?")
    leaves = (arrays[x].item() if type(needed[x]) in (int, float) else arrays[x] for x in needed)
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def _checksum(arrays: dict[str, np.ndarray], metadata: dict[str, str]) -> str:
    """safetensors notices a file that is cut short, but not a flipped bit."""
    layout = {name: (array.dtype.name, array.shape) for name, array in arrays.items()}
    digest = hashlib.sha256(json.dumps([metadata, layout], sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()

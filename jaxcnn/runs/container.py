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

FORMAT_VERSION = 3


def pack(tree: Any, metadata: dict[str, str]) -> bytes:
    """A safetensors file of the tree's arrays, each named by its path."""
    # In any order but C's, safetensors would silently store wrong values.
    leaves = jax.tree.leaves_with_path(tree)
    arrays = {_name(path): np.asarray(leaf, order="C") for path, leaf in leaves}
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


def as_tree(arrays: dict[str, np.ndarray], like: Any) -> Any:
    """The inverse of `pack`'s naming, for a tree of the same structure."""
    shapes = {_name(path): np.shape(leaf) for path, leaf in jax.tree.leaves_with_path(like)}
    if shapes != {name: array.shape for name, array in arrays.items()}:
        raise RunError("Its arrays are not those that are needed. Has a layer's code changed?")
    return jax.tree.map_with_path(lambda path, _: arrays[_name(path)], like)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _checksum(arrays: dict[str, np.ndarray], metadata: dict[str, str]) -> str:
    """safetensors notices a file that is cut short, but not a flipped bit."""
    layout = {name: (array.dtype.name, array.shape) for name, array in arrays.items()}
    digest = hashlib.sha256(json.dumps([metadata, layout], sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()

"""A backbone's features, computed once for each image and kept on disk."""

import logging
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import prod
from pathlib import Path

import jax
import numpy as np
import xxhash

from jaxcnn.data.images import UNIT
from jaxcnn.data.progress import Progress, duration
from jaxcnn.data.storage import chunks, digest, drop_unused, joined, writing_to_cache
from jaxcnn.files import cache_folder, naming
from jaxcnn.layers import Layer, PoolStages, Shape
from jaxcnn.model.core import Tree, only
from jaxcnn.model.graph import Subgraph, all_nodes, to_graph
from jaxcnn.model.summary import summarize
from jaxcnn.run.forward import Forward, Outputs
from jaxcnn.run.sharding import for_prediction, padded

log = logging.getLogger(__name__)

_WORTH_TELLING = 3  # seconds


def cached_forward(
    model: Layer, params: Tree, state: Tree, images: np.ndarray, outputs: Outputs,
    to_come: np.ndarray | None = None,
) -> np.ndarray:  # fmt: skip
    """As `Forward`, but what a `PoolStages` in the model gives is cached.

    The images `to_come` in a later call are only counted, so that the whole wait can be announced.
    """
    graph, shape = to_graph(model), images.shape[1:]
    ends = [place + 1 for place, node in enumerate(graph) if type(node.layer) is PoolStages]
    if not ends:
        return Forward(model, params, state, shape, outputs)(images)
    backbone, head = Subgraph(graph[: ends[0]]), Subgraph(graph[ends[0] :])
    plain = Outputs(outputs.value_range, dtype=outputs.dtype)
    features = _Cache(backbone, params, state, shape, plain).features(images, to_come)
    if not head.nodes:
        return features
    outputs = replace(outputs, value_range=UNIT)
    return Forward(head, params, state, features.shape[1:], outputs)(features)


class _Cache:
    """A folder for each backbone, with a file for each image, named by the hash of its pixels."""

    def __init__(self, model: Layer, params: Tree, state: Tree, shape: Shape, outputs: Outputs):
        names = {node.name for node in all_nodes(to_graph(model))}
        weights = only(names, params), only(names, state)
        hashes = [_hash(array) for array in jax.tree.leaves(weights)]
        self.folder = cache_folder("features") / digest((model, hashes, shape, outputs))
        self.forward, rows = Forward(model, *weights, shape, outputs), summarize(model, shape)
        self.width = prod(rows[-1].output_shape)
        # Always the same, so that it is compiled once and an image always gives the same bits.
        self.batch_size = for_prediction(rows, count=2**31).shard_size

    def features(self, images: np.ndarray, to_come: np.ndarray | None) -> np.ndarray:
        with naming(self.folder), writing_to_cache(self.folder):
            self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.folder.mkdir(exist_ok=True)
            os.utime(self.folder)
            drop_unused(self.folder.parent)
            paths = self._paths(images)
            missing = {path: row for row, path in enumerate(paths) if self._read(path) is None}
            for path, features in zip(missing, self._compute(images, [*missing.values()], to_come)):
                partial = self.folder / f".{uuid.uuid4().hex}"
                partial.write_bytes(features.tobytes() + xxhash.xxh3_64_digest(features))
                partial.replace(path)
        return joined(map(self._read, paths), (self.width,), np.float32)  # type: ignore[arg-type]

    def _compute(self, images: np.ndarray, rows: list[int], to_come: np.ndarray | None) -> Iterator:
        progress = Progress("Running the backbone", len(rows), "images", patience=10)
        batches = chunks(images, np.array(rows, int), self.batch_size * images[:1].nbytes)
        for number, batch in enumerate(batches):
            started = time.perf_counter()
            features = self.forward(padded(batch, self.batch_size))[: len(batch)]
            if number == 1:  # The first also compiles.
                self._announce((time.perf_counter() - started) / self.batch_size, rows, to_come)
            progress.update(len(batch))
            yield from features

    def _announce(self, pace: float, rows: list[int], to_come: np.ndarray | None) -> None:
        later = 0 if to_come is None else sum(not path.exists() for path in self._paths(to_come))
        if (seconds := pace * (len(rows) + later)) > _WORTH_TELLING and to_come is not None:
            log.info(
                f"Running the backbone on {len(rows) + later:,} new images should take about "
                f"{duration(seconds)}. What it gives is cached, even if you interrupt it."
            )

    def _paths(self, images: np.ndarray) -> list[Path]:
        return [self.folder / _hash(image) for part in chunks(images) for image in part]

    def _read(self, path: Path) -> np.ndarray | None:
        """None if the file is missing or damaged."""
        with suppress(OSError):
            content = path.read_bytes()
            if xxhash.xxh3_64_digest(content[:-8]) == content[-8:]:
                return np.frombuffer(content[:-8], np.float32)
        return None


def _hash(array: jax.Array | np.ndarray) -> str:
    return xxhash.xxh3_128_hexdigest(np.ascontiguousarray(array).data)

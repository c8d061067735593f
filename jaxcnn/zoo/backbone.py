"""A pretrained network: how to build it, where its weights are, and how to read them strictly."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from math import sqrt
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from jaxcnn.data.labels import listing
from jaxcnn.data.preprocess import BICUBIC, Preprocess, whole_cells
from jaxcnn.errors import RunError
from jaxcnn.files import PathLike, as_path, naming
from jaxcnn.layers import (
    BatchNorm,
    Container,
    Dense,
    GlobalMeanPool,
    Layer,
    LayerScale,
    PoolStages,
    Resize,
    Sequential,
    Shape,
    Standardize,
)
from jaxcnn.model.core import Tree
from jaxcnn.model.graph import all_nodes, to_graph
from jaxcnn.model.summary import summarize
from jaxcnn.zoo.networks import Named

WEIGHTS = "model.safetensors"
_LEAST_SIDE, _ENLARGED_SIDE = 112, 160  # Enlarging further costs time, and gains nothing.
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_TORCH_NAMES = {"w": "weight", "gain": "weight", "b": "bias", "count": "num_batches_tracked"}
_TORCH_NAMES |= {"mean": "running_mean", "variance": "running_var"}


@dataclass(frozen=True)
class Backbone:
    hub_name: str
    revision: str  # the commit on the Hugging Face hub
    body: Callable[[Named], Iterable[Layer]]
    classifier: str  # timm's name for the last layer
    crop: float  # the fraction of a picture's shorter side that it is shown
    stage_ends: Sequence[int] = ()  # after which blocks, from 1, a new head also reads the maps
    side: int = 224

    def preprocess(self, channels: int) -> Preprocess:
        return Preprocess((self.side, self.side, channels), resampling=BICUBIC, crop=self.crop)

    def build(self, shape: Shape) -> Layer:
        """The network as it was trained, for images of `shape`."""
        return Sequential(*_input_layers(shape), *self.body(lambda _, layer: layer), Dense(1000))

    def with_pooled_stages(self, shape: Shape, classes: int) -> Layer:
        """A linear head on the means and deviations of the maps at several depths.

        Early maps carry the texture and colour that tell apart pictures unlike ImageNet's.
        """
        stages: list[list[Layer]] = [[]]
        blocks = 0
        for layer in takewhile(lambda x: x != GlobalMeanPool(), self.body(lambda _, layer: layer)):
            if is_block := isinstance(layer, Container):
                blocks += 1
            stages[-1].append(layer)
            if is_block and blocks in self.stage_ends:
                stages.append([])
        pooled = PoolStages(*(Sequential(*own) for own in stages), deviations=True)
        head = BatchNorm(), Dense(classes, initializer="zeros")
        return Sequential(*_input_layers(shape), pooled, *head)

    @cached_property
    def torch_names(self) -> dict[str, str]:
        """timm's name for each of our layers that has weights."""
        names = {}

        def named(name: str, layer: Layer) -> Layer:
            names[id(layer)] = name  # Equal layers have different weights.
            return layer

        model = Sequential(*self.body(named), named(self.classifier, Dense(1000)))
        nodes = all_nodes(to_graph(model))
        return {node.name: names[id(node.layer)] for node in nodes if id(node.layer) in names}

    def load(self, source: PathLike, channels: int) -> tuple[Layer, Tree, Tree]:
        """The model with its weights from the hub or a folder. Every array must find its place."""
        if channels not in (1, 3):
            raise RunError(f"{self.hub_name} takes grey or colour images, not {channels} channels.")
        path = self.download() if source == self.hub_name else weights_file(source)
        model = self.build(shape := (self.side, self.side, 3))
        with naming(path):
            try:
                arrays = load_file(path)
            except (SafetensorError, TypeError) as error:
                raise RunError(f"It is damaged ({error}). Delete it, and fetch it again.") from None
            params: Tree = {}
            state: Tree = {}
            for row in summarize(model, shape)[1:]:
                node = row.node
                for tree, needed in (params, row.params), (state, row.state):
                    for name, like in needed.items():
                        suffix = "gamma" if type(node.layer) is LayerScale else _TORCH_NAMES[name]
                        key = f"{self.torch_names[node.name]}.{suffix}"
                        tree.setdefault(node.name, {})[name] = self._take(arrays, key, like.shape)
            if arrays:
                raise self._mismatch(f"it also has {listing(sorted(arrays), 2)}")
        mean, deviation = np.array([_MEAN, _DEVIATION], np.float32)
        if channels == 1:  # Grey is the same value in all three colours.
            params["conv1"]["w"] = params["conv1"]["w"].sum(2, keepdims=True)
            mean, deviation = mean.mean(keepdims=True), deviation.mean(keepdims=True)
        return model, params, state | {"standardize1": {"mean": mean, "deviation": deviation}}

    def cached_weights(self) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        cached = try_to_load_from_cache(self.hub_name, WEIGHTS, revision=self.revision)
        return Path(cached) if isinstance(cached, str) else None

    def download(self) -> Path:
        if cached := self.cached_weights():
            return cached
        from huggingface_hub import constants, hf_hub_download

        # Its HTTP library overflows on a timeout of weeks, which some set to mean none.
        constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 86_400)
        logging.getLogger(__name__).info(f"Fetching {self.hub_name} from the Hugging Face hub.")
        try:
            return Path(hf_hub_download(self.hub_name, WEIGHTS, revision=self.revision))
        except Exception as error:  # It depends on the HTTP library behind the hub's.
            raise RunError(
                f"Cannot fetch {self.hub_name} ({type(error).__name__}). Try again online, or put "
                f"its {WEIGHTS} into a folder and pass that as --init_from."
            ) from None

    def _take(self, arrays: dict[str, np.ndarray], name: str, shape: Shape) -> np.ndarray:
        """Remove one of timm's arrays, and give it in our layout."""
        if name not in arrays:
            raise self._mismatch(f"it has no {name}")
        array = arrays.pop(name)
        # PyTorch has (outputs, inputs, rows, columns), and a 1×1 kernel may stand for a matrix.
        ours = array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T
        if ours.squeeze().shape != tuple(size for size in shape if size != 1):
            raise self._mismatch(f"its {name} has shape {array.shape}")
        return np.array(ours.reshape(shape), np.float32, order="C")

    def _mismatch(self, reason: str) -> RunError:
        return RunError(f"These are not the weights of {self.hub_name}: {reason}.")


def _input_layers(shape: Shape) -> list[Layer]:
    """Small images are enlarged inside the model, so that they stay small in memory."""
    height, width, _ = shape
    scale = _ENLARGED_SIDE / sqrt(height * width) if height * width < _LEAST_SIDE**2 else 1
    if scale == 1 and min(height, width) >= whole_cells(0):
        return [Standardize()]
    return [Standardize(), Resize((whole_cells(scale * height), whole_cells(scale * width)))]


def weights_file(source: PathLike) -> Path:
    return path / WEIGHTS if (path := as_path(source)).is_dir() else path

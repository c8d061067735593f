"""Pretrained backbones, built from ordinary layers, and the loading of their weights."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file

from jaxcnn.errors import RunError
from jaxcnn.files import PathLike, as_path, naming
from jaxcnn.layers import Layer, Shape
from jaxcnn.model.core import Tree, check_fit
from jaxcnn.zoo import resnet

_WEIGHTS = "model.safetensors"


@dataclass(frozen=True)
class Backbone:
    hub_name: str
    side: int  # of the pictures that it was trained on
    build: Callable[[Shape, int], Layer]  # for images of a shape, and a number of classes
    from_torch: Callable[[dict, int], tuple[Tree, Tree]]  # for a number of channels
    head_weight: str  # the name of an array by which its file is recognised

    def load(self, source: PathLike, shape: Shape) -> tuple[Tree, Tree]:
        """Its weights from the Hugging Face hub or a folder, for grey or colour images."""
        with naming(path := _download(self.hub_name) if source == self.hub_name else _file(source)):
            if shape[-1] not in (1, 3):
                raise RunError(f"It takes grey or colour images, not {shape[-1]} channels.")
            try:
                params, state = self.from_torch(load_file(path), shape[-1])
            except (KeyError, SafetensorError) as error:
                raise RunError(f"It is damaged or not {self.hub_name} ({error}).") from None
            check_fit(self.build(shape, 1000), params, state, shape)
        return params, state


RESNET18 = Backbone("timm/resnet18.a1_in1k", 224, resnet.network, resnet.from_torch, "fc.weight")
BACKBONES = (RESNET18,)


def backbone_at(source: PathLike) -> Backbone | None:
    """The backbone that `source` names or holds the weights of; None if it may be a saved run."""
    names = []
    with suppress(OSError, SafetensorError), safe_open(_file(source), "numpy") as file:
        names = file.keys()
    return next((x for x in BACKBONES if source == x.hub_name or x.head_weight in names), None)


def _file(source: PathLike) -> Path:
    return path / _WEIGHTS if (path := as_path(source)).is_dir() else path


def _download(name: str) -> Path:
    remedy = f"Or put its {_WEIGHTS} into a folder, and pass that as --init_from."
    try:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
    except ImportError:
        raise RunError(f"To fetch {name}: pip install huggingface_hub. {remedy}") from None
    if isinstance(path := try_to_load_from_cache(name, _WEIGHTS), str):
        return Path(path)
    logging.getLogger(__name__).info(f"Fetching {name} from the Hugging Face hub.")
    try:
        return Path(hf_hub_download(name, _WEIGHTS))
    except Exception as error:  # It depends on the HTTP library behind the hub's.
        reason = type(error).__name__
        raise RunError(f"Cannot fetch {name} ({reason}). Try again online. {remedy}") from None

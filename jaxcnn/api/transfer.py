"""Starting from trained weights: those of a saved run, or of a pretrained backbone."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
from safetensors import SafetensorError, safe_open

from jaxcnn.config import Config
from jaxcnn.data import legacy
from jaxcnn.data.dataset import Dataset
from jaxcnn.errors import ModelError, RunError, suggestion
from jaxcnn.files import PathLike
from jaxcnn.model.backbone import has_head, split_head
from jaxcnn.model.core import Tree, only
from jaxcnn.model.graph import all_nodes, to_graph
from jaxcnn.model.summary import summarize
from jaxcnn.run.legacy import record_of
from jaxcnn.run.run import Run
from jaxcnn.run.saving import WEIGHTS, layer_types, load, load_settings
from jaxcnn.training.checkpoints import CHECKPOINT
from jaxcnn.training.setup import Pretrained
from jaxcnn.zoo import BACKBONES, backbone_at, imagenet_classes


def pretrained(source: PathLike = "resnet18", channels: int = 3) -> Run:
    """A network that was trained on ImageNet, with the names of its 1,000 classes.

    Args:
        source: One of `BACKBONES`, or a folder with timm's weights for one of them.
        channels: 3 for colour images, or 1 for grey ones.
    """
    source = BACKBONES[str(source)].hub_name if source in BACKBONES else source
    if (backbone := backbone_at(source)) is None:
        raise RunError(
            f"{source} is neither a backbone nor a folder with timm's whole {WEIGHTS}. "
            f"{suggestion(str(source), BACKBONES)}"
        )
    model, *weights = backbone.load(source, channels)
    (params, state), preprocess = jax.device_put(weights), backbone.preprocess(channels)
    return Run(model, params, state, imagenet_classes(), preprocess.shape, preprocess=preprocess)


def pretrained_for(
    config: Config, data: Dataset, params: Tree | None = None, state: Tree | None = None
) -> tuple[Dataset, Pretrained]:
    """The weights of `config.init_from` and any given ones, and the data to go on with.

    The head is kept only for the same classes. The data has a validation split if one is needed,
    and holds out no image that those weights were trained on.
    """
    params, state = params or {}, state or {}
    if config.validates:
        data = data.with_val()
    elif config.calibrate and config.epochs and has_head(to_graph(config.model)):
        data = data.for_calibration()
    if (source := config.init_from) is None:
        return data, Pretrained(params, state)
    if backbone_at(source):
        origin = pretrained(source, data.shape[-1])
    else:
        origin = load(source, layer_types(config.model))
    graph = to_graph(config.model)
    kept = graph if origin.classes == data.classes else split_head(config.model)[0]
    names = {node.name for node in all_nodes(kept)}
    for row in summarize(config.model, data.shape):
        name = row.node.name
        found = origin.params.get(name, {}), origin.state.get(name, {})
        shapes = jax.tree.map(np.shape, [found, (row.params, row.state)])
        if name in names and shapes[0] != shapes[1]:
            raise ModelError(
                f"{source} has no weights that fit {name} = {row.node.layer!r}. It takes images of "
                f"shape {origin.input_shape}, and these have {data.shape}; with a model of your "
                "own, begin it with the same layers."
            )
    record = record_of(origin, data.source)
    weights = only(names, origin.params) | params, only(names, origin.state) | state
    return data.without_seen(record) if record else data, Pretrained(*weights, record)


def data_to_resume(folder: Path, data: Dataset) -> Dataset:
    """A run that format version 2 began must go on with the pixels and splits that it had."""
    with suppress(OSError, SafetensorError), safe_open(folder / CHECKPOINT, "numpy") as file:
        is_old = (file.metadata() or {}).get("format_version") == "2"
        if is_old and data.source and not isinstance(data, legacy.LegacyDataset):
            preprocess = data.decoded_with or data.preprocess
            before = legacy.reproduce(data.source, preprocess, load_settings(folder))
            return replace(before, options=data.options) if before else data
    return data

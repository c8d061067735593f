"""Continuing from trained weights on new data."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxcnn.data.dataset import Dataset
from jaxcnn.data.load import load_data
from jaxcnn.data.preprocess import BILINEAR
from jaxcnn.data.sources import Source
from jaxcnn.data.traits import Traits
from jaxcnn.errors import ModelError
from jaxcnn.inference.run import Run
from jaxcnn.layers import Dense, Layer, Sequential
from jaxcnn.model.core import Tree, only
from jaxcnn.model.graph import all_nodes, to_graph
from jaxcnn.model.sections import head_start
from jaxcnn.model.shapes import summarize
from jaxcnn.recipes import resnet
from jaxcnn.runs.saving import layer_types, load
from jaxcnn.training.batches import count_steps
from jaxcnn.training.config import Config


def resnet18(data: Traits) -> Config:
    """For a few hundred photographs: a new last layer on ResNet-18, trained on ImageNet."""
    return continuing(model_from(resnet.HUB_NAME, data), resnet.HUB_NAME, data, freeze="body")


def continuing(model: Layer, source: str, data: Traits, freeze: str | None) -> Config:
    """Settings that fit a last layer alone, or else that move trained weights gently."""
    batch_size = 32 if data.count < 5000 else 128
    per_epoch = count_steps(data.count, batch_size, epochs=1)
    if freeze == "body":
        epochs, rate, decay = max(10, round(640 / per_epoch)), 0.001, 0.0
    else:
        epochs, rate, decay = min(max(2, round(100 / per_epoch)), 30), 0.0015, 0.01
    return Config(
        model, init_from=source, freeze=freeze, epochs=epochs, batch_size=batch_size,
        learning_rate=rate, weight_decay=decay, schedule="linear", warmup=0.1,
    )  # fmt: skip


def absolute(source: Source) -> str:
    """So that a run's flags repeat it from any folder."""
    return str(source if source == resnet.HUB_NAME else Path(source).expanduser().resolve())


def load_data_for(
    source: str | None,
    data: Source,
    image_size: int | None = None,
    handwriting: bool | None = None,
    **choices: Any,
) -> Dataset:
    """With pictures prepared as the weights of `source` expect, unless `image_size` is given."""
    like = None
    if source and image_size is None:
        if resnet.is_resnet(source):
            image_size = resnet.SIDE
        else:
            like = replace(load(source).preprocess, resampling=BILINEAR)
    return load_data(data, image_size=image_size, handwriting=handwriting, like=like, **choices)


def model_from(source: str, data: Traits) -> Layer:
    """The source's model, with an output for each class of the new data."""
    if resnet.is_resnet(source):
        model = resnet.network(data.shape, 1000)
    elif len((origin := load(source)).classes) == data.classes:
        return origin.model
    else:
        model = origin.model
    graph = to_graph(model)
    layers, place = [node.layer for node in graph], head_start(graph)
    width = "units" if isinstance(layers[place], Dense) else "maps"
    # From zeros, a new layer sends back no noise that would spoil the trained ones.
    layers[place] = replace(layers[place], **{width: data.classes, "initializer": "zeros"})
    return Sequential(*layers)


def open_origin(config: Config, data: Dataset) -> Run | None:
    """The run that `config.init_from` names."""
    if (source := config.init_from) is None:
        return None
    if resnet.is_resnet(source):
        return resnet.pretrained(source, data.shape[-1])
    return load(source, layer_types(config.model))


def inherited_weights(origin: Run, config: Config, data: Dataset) -> tuple[Tree, Tree]:
    """The origin's arrays, less those of the head unless the classes are the same."""
    graph = to_graph(config.model)
    kept = graph if origin.classes == data.classes else graph[: head_start(graph)]
    names = {node.name for node in all_nodes(kept)}
    for row in summarize(config.model, data.shape):
        name = row.node.name
        found = origin.params.get(name, {}), origin.state.get(name, {})
        if name in names and _shapes(found) != _shapes((row.params, row.state)):
            raise ModelError(
                f"{config.init_from} has no weights that fit {name} = {row.node.layer!r}. It takes "
                f"images of shape {origin.input_shape}, and these have {data.shape}; with a model "
                "of your own, begin it with the same layers."
            )
    return only(names, origin.params), only(names, origin.state)


def _shapes(trees: tuple) -> list:
    return [(path, np.shape(leaf)) for path, leaf in jax.tree.leaves_with_path(trees)]

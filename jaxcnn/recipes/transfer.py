"""Recipes that continue from trained weights."""

from dataclasses import replace
from math import ceil

from jaxcnn.config import Config
from jaxcnn.data.info import DatasetInfo
from jaxcnn.layers import Dense, Layer, Sequential
from jaxcnn.model.backbone import head_start
from jaxcnn.model.graph import to_graph
from jaxcnn.zoo import BACKBONES


def resnet18(data: DatasetInfo) -> Config:
    """For a few hundred photographs: a new head on ResNet-18, trained on ImageNet."""
    backbone = BACKBONES["resnet18"]
    model = with_new_head(backbone.build(data.shape), data.classes)
    return continuing(model, backbone.hub_name, data, freeze="body")


def continuing(model: Layer, source: str, data: DatasetInfo, freeze: str | None) -> Config:
    """Fit the head alone, or else move the trained weights gently."""
    batch_size = 32 if data.count < 5000 else 128
    per_epoch = ceil(data.count / batch_size)
    if freeze == "body":
        epochs, rate, decay = max(10, round(640 / per_epoch)), 0.001, 0.0
    else:
        epochs, rate, decay = min(max(2, round(100 / per_epoch)), 30), 0.0015, 0.01
    return Config(
        model, init_from=source, freeze=freeze, epochs=epochs, batch_size=batch_size,
        learning_rate=rate, weight_decay=decay, schedule="linear", warmup=0.1,
    )  # fmt: skip


def with_new_head(model: Layer, classes: int) -> Layer:
    graph = to_graph(model)
    layers, place = [node.layer for node in graph], head_start(graph)
    width = "units" if isinstance(layers[place], Dense) else "maps"
    # From zeros, a new layer sends back no noise that would spoil the trained ones.
    layers[place] = replace(layers[place], **{width: classes, "initializer": "zeros"})
    return Sequential(*layers)

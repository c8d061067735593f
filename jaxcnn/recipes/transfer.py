"""Recipes that continue from trained weights."""

from dataclasses import replace
from math import ceil

from jaxcnn.config import Config
from jaxcnn.data.info import DatasetInfo
from jaxcnn.layers import BatchNorm, Dense, Layer, Sequential
from jaxcnn.model.backbone import head_start
from jaxcnn.model.graph import all_nodes, to_graph
from jaxcnn.model.summary import summarize
from jaxcnn.zoo import BACKBONES

PHOTOS_BACKBONE = "convnext_tiny"
HEAD_EPOCHS = 10  # for a solved head that is also to be trained by steps
_CONTINUING_WORK = 6e11  # multiply-adds in all forward passes: about ten seconds on two cores
_TRAINED = 0.6  # the least fraction of a backbone's arithmetic that fine-tuning trains
_FINETUNING_WORK = 2.6e13  # multiply-adds: about seven minutes on two cores


def photos(data: DatasetInfo) -> Config:
    """For photographs and scans: a head solved on the features of a pretrained ConvNeXt."""
    return _on_backbone(PHOTOS_BACKBONE, data)


def resnet18(data: DatasetInfo) -> Config:
    """As photos, on a pretrained ResNet-18: five times as fast, and less accurate."""
    return _on_backbone("resnet18", data)


def solving(model: Layer, source: str, data: DatasetInfo) -> Config:
    """Solve the head, and take no steps. The other options suit any that the user asks for."""
    return Config(
        model, init_from=source, freeze="body", solve_head=True, epochs=0,
        class_weights=data.class_weights, batch_size=32, learning_rate=1e-4, schedule="linear",
        warmup=0.1, calibrate=True,
    )  # fmt: skip


def finetuning(model: Layer, source: str, data: DatasetInfo) -> Config:
    """Solve the head, train the later stages on changed pictures, and keep what validates best."""
    rows = {row.node.name: row for row in summarize(model, data.shape)}
    *_, pool, _, _ = graph = to_graph(model)
    costs = [sum(rows[x.name].multiply_adds for x in all_nodes(own)) for own in pool.branches]
    first = next(n for n in range(len(costs)) if sum(costs[n + 1 :]) < _TRAINED * sum(costs))
    early = [node for stage in pool.branches[:first] for node in stage]
    # A small batch's statistics would be noise, so every batch norm keeps its own.
    late = all_nodes(sum(pool.branches[first:], ()))
    frozen = *early, *(x for x in (*late, graph[-2]) if isinstance(x.layer, BatchNorm))
    work = data.count * (sum(costs) + 2 * sum(costs[first:]))  # Gradients cost twice as much again.
    return replace(
        solving(model, source, data), freeze=",".join(node.name for node in frozen),
        epochs=min(max(round(_FINETUNING_WORK / work, 1), 2), 12), keep_best=True, batch_size=16,
        learning_rate=2e-4, label_smoothing=0.1, shift=min(data.shape[:2]) // 16, scale=0.15,
        jitter=0.25,
    )  # fmt: skip


def continuing(model: Layer, source: str, data: DatasetInfo, freeze: str | None) -> Config:
    """Fit the head of any run alone, or else move the trained weights gently."""
    batch_size = 32 if data.count < 5000 else 128
    per_epoch = ceil(data.count / batch_size)
    if freeze == "body":
        epochs, rate, decay = max(10, round(640 / per_epoch)), 0.001, 0.0
    else:
        # Rare classes are learned last, so a small network gets many more steps.
        affordable = _CONTINUING_WORK / (summarize(model, data.shape).work * batch_size)
        steps = min(max(affordable, 100), 1000)
        epochs, rate, decay = min(max(2, round(steps / per_epoch)), 30), 0.0015, 0.01
    return Config(
        model, init_from=source, freeze=freeze, epochs=epochs, batch_size=batch_size,
        learning_rate=rate, weight_decay=decay, schedule="linear", warmup=0.1,
        class_weights=data.class_weights, calibrate=True,
    )  # fmt: skip


def with_new_head(model: Layer, classes: int) -> Layer:
    graph = to_graph(model)
    layers, place = [node.layer for node in graph], head_start(graph)
    width = "units" if isinstance(layers[place], Dense) else "maps"
    # From zeros, a new layer sends back no noise that would spoil the trained ones.
    layers[place] = replace(layers[place], **{width: classes, "initializer": "zeros"})
    return Sequential(*layers)


def _on_backbone(name: str, data: DatasetInfo) -> Config:
    backbone = BACKBONES[name]
    return solving(backbone.with_pooled_stages(data.shape, data.classes), backbone.hub_name, data)

"""Grad-CAM (Selvaraju and others): where in an image the evidence for a class lies."""

from typing import Any

import numpy as np

from jaxcnn.data.pictures import resize
from jaxcnn.data.preprocess import BICUBIC
from jaxcnn.layers import Conv, Layer, Pool, Resize, Shape
from jaxcnn.model.graph import Graph, to_graph, trunk
from jaxcnn.model.summary import LayerSummary, summarize
from jaxcnn.run.run import Run

_CELLS = 10


def heatmap(
    model: Layer, shape: Shape, outputs: dict[str, Any], grads: dict[str, Any]
) -> tuple[np.ndarray, str | None]:
    """From 0 to 1 for each pixel, and the layer it is from. `grads` are the logit's gradients."""
    rows = {row.node.name: row for row in summarize(model, shape)}
    graph = _up_to_last_maps(tuple(trunk(to_graph(model))), rows)
    if graph:  # Weigh each map by the logit's mean gradient over it.
        name = graph[-1].name
        heat = outputs[name] @ grads[name].mean((0, 1))
    else:  # The nearest thing without maps: how much each pixel adds to the logit.
        name, heat = None, (outputs["input"] * grads["input"]).sum(-1)
    # Unpadded convolutions lose a margin, so the maps may cover only the middle of the image.
    down, across = map(_spreading, shape[:2], heat.shape, _spacing(graph, rows))
    heat = down @ heat.clip(0) @ across.T
    return heat / max(heat.max(), 1e-30), name


def class_activation_map(run: Run, label: int, outputs: dict[str, Any]) -> tuple[np.ndarray, str]:
    """As `heatmap`, for a linear head on pooled stages (Zhou and others), with no gradients.

    The logit is a weighted sum of every stage's means and deviations, and so a sum over pixels.
    """
    *_, pool, norm, dense = to_graph(run.model)
    gain, variance = run.params[norm.name]["gain"], run.state[norm.name]["variance"]
    weights = np.asarray(run.params[dense.name]["w"])[:, label] * np.asarray(gain)
    weights /= np.sqrt(np.asarray(variance) + vars(norm.layer)["epsilon"])
    heat, start = np.zeros(run.input_shape[:2]), 0
    for maps in (outputs[stage[-1].name] for stage in pool.branches):
        terms = [centred := maps - maps.mean((0, 1))]
        if vars(pool.layer)["deviations"]:
            terms.append(centred**2 / (centred.std((0, 1)) + 1e-6))
        pixels = np.concatenate(terms, -1)
        shares = pixels @ weights[start : (start := start + pixels.shape[-1])]
        # Early stages are fine and noisy, so they are blurred to the same few cells.
        cells = resize(shares[..., None] - shares.mean(), (*np.minimum(shares.shape, _CELLS), 1))
        heat += resize(cells, (*heat.shape, 1), BICUBIC)[..., 0]
    return heat.clip(0) / max(heat.max(), 1e-30), pool.name


def _up_to_last_maps(graph: Graph, rows: dict[str, LayerSummary]) -> Graph:
    """To the last layer after a convolution that still gives a picture: of 3×3, if any does."""
    names = list(rows)
    convs = [place for place, name in enumerate(names) if isinstance(rows[name].node.layer, Conv)]
    ends = [
        (min(*shape[:2], 3), place + 1)
        for place, node in enumerate(graph)
        if convs and names.index(node.name) >= convs[0]
        if len(shape := rows[node.name].output_shape) == 3
    ]
    return graph[: max(ends, default=(0, 0))[1]]


def _spacing(graph: Graph, rows: dict[str, LayerSummary]) -> np.ndarray:
    """How many pixels of the image lie between neighbouring outputs, down and across."""
    spacing = np.ones(2)
    for node in graph:
        row = rows[node.name]
        if node.branches:
            spacing *= np.max([_spacing(branch, rows) for branch in node.branches], axis=0)
        elif isinstance(node.layer, Conv | Pool):
            spacing *= [slide.stride for slide in node.layer.window((1, *row.input_shape))]
        elif isinstance(node.layer, Resize):
            spacing *= np.divide(row.input_shape[:2], row.output_shape[:2])
    return spacing


def _spreading(pixels: int, cells: int, spacing: float) -> np.ndarray:
    """The matrix that interpolates centred cells linearly to pixels."""
    places = (np.arange(pixels) - (pixels - 1) / 2) / spacing + (cells - 1) / 2
    return np.asarray(1 - np.abs(places[:, None] - np.arange(cells))).clip(0)

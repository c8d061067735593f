"""Arrays as labelled pictures. The figures, the report and the drawing pad all show these."""

import base64
import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil, sqrt

import numpy as np
from PIL import Image

from jaxcnn.data.pictures import resize
from jaxcnn.insight.stages import stages_of
from jaxcnn.insight.tracing import Explanation, Maps
from jaxcnn.layers import Conv, Dense, Dropout
from jaxcnn.model.backbone import pools_stages
from jaxcnn.model.graph import to_graph
from jaxcnn.model.summary import LayerSummary, summarize
from jaxcnn.run.run import Run

Rows = list[LayerSummary] | None
MOST_TILES = 64
SIGNED = ("#1d4e9e", "#7fb0dc", "#f7f7f7", "#f0a07c", "#a8182c")
POSITIVE = ("#0b0b1e", "#46207a", "#b5367a", "#fb8d5c", "#fcf9c4")
_GAP = (128, 136, 150, 255)  # It shows on a light page, a dark page and either colour scale.


@dataclass(frozen=True, eq=False)
class Panel:
    name: str  # fit for a file
    title: str
    caption: str
    tiles: np.ndarray  # uint8, (count, height, width, 3)
    colours: tuple[str, ...] = ()  # the scale, from `-reach` or 0 to `reach`
    reach: float = 0
    columns: int | None = None  # Default: so that it is about twice as wide as high.
    bars: tuple[tuple[str, float], ...] = ()  # for the last layer: values by the name of the class

    @property
    def low(self) -> float:
        return -self.reach if self.colours == SIGNED else 0

    @property
    def grid(self) -> tuple[int, int]:
        """Its rows and columns of tiles."""
        count, height, width, _ = self.tiles.shape
        if self.columns:
            return ceil(count / self.columns), min(count, self.columns)
        rows = min(count, max(1, round(sqrt(count * width / height / 2.5))))
        # A full last row looks better, if that keeps the outline.
        rows = next(
            (n for n in (rows, rows + 1, rows - 1) if n > rows / 2 and count % n == 0), rows
        )
        return rows, ceil(count / rows)

    @property
    def pixels(self) -> np.ndarray:
        """The tiles side by side as RGBA, with lines between."""
        # Small tiles are enlarged, so that the lines are thin beside them.
        zoom = ceil(24 / max(self.tiles.shape[1:3]))
        tiles = self.tiles.repeat(zoom, 1).repeat(zoom, 2)
        return _mosaic(tiles, *self.grid, gap=ceil(max(tiles.shape[1:3]) / 24))

    @property
    def seamless(self) -> np.ndarray:
        """Without the lines. A web page draws its own, which stay sharp at any size."""
        return _mosaic(self.tiles, *self.grid, gap=0)


def input_panels(explanation: Explanation) -> list[Panel]:
    given, image = explanation.given, explanation.run.preprocess.viewable(explanation.image)
    return [
        Panel("input", "Input", f"As given: {_sides(given.shape)}.", viewable(given)[None]),
        seen_panel(image),
    ]


def seen_panel(image: np.ndarray) -> Panel:
    caption = f"As the network sees it: {_sides(image.shape)}."
    return Panel("seen", "Prepared input", caption, viewable(image)[None])


def forward_panels(
    run: Run, outputs: Maps, rows: Rows = None, weights: bool = True
) -> Iterator[Panel]:
    for row, title in _shown(run, rows):
        name = row.node.name
        if weights and _has_filters(row):
            yield _filters(row, run.params[name]["w"], "filters", "The learned filters")
        if name in outputs:
            panel = _maps(f"{name}-maps", title, f"After {row.brief}", outputs[name])
            yield _with_class_names(panel, run, name, outputs[name])


def backward_panels(explanation: Explanation, rows: Rows = None) -> Iterator[Panel]:
    for row, title in reversed(_shown(explanation.run, rows)):
        name, text = row.node.name, "How the loss would change with each output"
        deltas = explanation.deltas[name]
        panel = _maps(f"{name}-deltas", f"{title} deltas", text, deltas, signed=True)
        yield _with_class_names(panel, explanation.run, name, deltas)
        if _has_filters(row):
            text = "How the loss would change with each weight"
            yield _filters(row, explanation.gradients[name]["w"], "gradients", text)


def heatmap_panel(explanation: Explanation) -> Panel:
    height, width, _ = explanation.image.shape
    scale = 224 / max(height, width)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    heat = Image.fromarray(explanation.heatmap.astype(np.float32))
    heat = heat.resize(size, Image.Resampling.BICUBIC)
    image = explanation.run.preprocess.viewable(explanation.image)
    grey = resize(viewable(image), (size[1], size[0], 1))
    pixels = (0.4 * grey + 0.6 * coloured(np.asarray(heat), POSITIVE)).astype(np.uint8)
    layer = explanation.heatmap_layer
    title, source = ("Grad-CAM", f"from {layer}") if layer else ("Saliency", "as gradient × input")
    if pools_stages(explanation.run.model):
        title, source = "Class activation map", "summed over all stages"
    caption = f"Where the evidence for {explanation.label} lies, {source}."
    return Panel("gradcam", title, caption, pixels[None], POSITIVE, 1)


def likeliest(probabilities: np.ndarray) -> np.ndarray:
    """The classes to give a bar each, in their own order."""
    return np.sort(np.argsort(-probabilities)[:10])


def viewable(image: np.ndarray) -> np.ndarray:
    """RGB; an image that is neither that nor grey shows the mean of its channels."""
    if image.shape[-1] == 3:
        return image
    return image.mean(-1, keepdims=True).astype(np.uint8).repeat(3, -1)


def thumbnail(image: np.ndarray, side: int = 160) -> np.ndarray:
    """RGB, and no larger than `side`."""
    picture = Image.fromarray(viewable(image))
    picture.thumbnail((side, side))
    return np.asarray(picture)


def _mosaic(tiles: np.ndarray, rows: int, columns: int, gap: int) -> np.ndarray:
    count, height, width, _ = tiles.shape
    cells = np.zeros((rows * columns, height + gap, width + gap, 4), np.uint8)
    cells[:count] = _GAP
    cells[:count, :height, :width] = np.concatenate([tiles, np.full_like(tiles[..., :1], 255)], -1)
    sheet = cells.reshape(rows, columns, *cells.shape[1:]).swapaxes(1, 2)
    sheet = sheet.reshape(rows * (height + gap), -1, 4)
    return sheet[: len(sheet) - gap, : sheet.shape[1] - gap]


def data_url(pixels: np.ndarray) -> str:
    picture, file = Image.fromarray(pixels), io.BytesIO()
    picture.thumbnail((720, 720), Image.Resampling.BOX)
    picture.save(file, "PNG", compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def _shown(run: Run, rows: Rows) -> list[tuple[LayerSummary, str]]:
    """Layers with their titles. By default all; or a deep network's first filters and stages."""
    everything = summarize(run.model, run.input_shape)
    if rows is None and (stages := stages_of(run)):
        ends = {x.rows[-1].node.name: f"Stage {x.number}: {x.rows[-1].node.name}" for x in stages}
        first = [row.node.name for row in everything if _has_filters(row)][:1]
        titles = {name: name for name in first} | ends
        return [(row, titles[row.node.name]) for row in everything if row.node.name in titles]
    return [(x, x.node.name) for x in rows or everything if not isinstance(x.node.layer, Dropout)]


def _with_class_names(panel: Panel, run: Run, layer: str, values: np.ndarray) -> Panel:
    if layer != to_graph(run.model)[-1].name:
        return panel
    values = values.ravel()
    shown = likeliest(np.abs(values))
    return replace(panel, bars=tuple((run.classes[n], float(values[n])) for n in shown))


def _has_filters(row: LayerSummary) -> bool:
    """A dense layer that reads the image itself has a picture for each unit, too."""
    reads_picture = len(row.input_shape) == 3 and row.input_shape[-1] in (1, 3)
    return isinstance(row.node.layer, Conv) or (isinstance(row.node.layer, Dense) and reads_picture)


def _maps(name: str, title: str, text: str, values: np.ndarray, signed: bool = False) -> Panel:
    if values.ndim == 3 and values.shape[:2] != (1, 1):
        # Of large maps, fewer are shown, so that each can still be made out.
        most = next((n for n in (MOST_TILES, 32, 18) if n * values[..., 0].size < 60_000), 8)
        tiles, what = np.moveaxis(values, -1, 0)[:most], f"maps of {_sides(values.shape[:2])}"
        count, columns = values.shape[-1], None
    else:
        tiles, what = values.reshape(-1, 1, 1)[: 16 * MOST_TILES], "numbers"
        count, columns = values.size, max(10, ceil(sqrt(4 * len(tiles))))
    caption = f"{text}: {_some(len(tiles), count)} {what}."
    return _panel(name, title, caption.replace(": 1 maps", ": 1 map"), tiles, signed, columns)


def _filters(row: LayerSummary, w: np.ndarray, kind: str, text: str) -> Panel:
    w = np.asarray(w) if w.ndim == 4 else np.reshape(np.asarray(w), (*row.input_shape, -1))
    (height, width, inputs, maps), name = w.shape, row.node.name
    label, title, size = f"{name}-{kind}", f"{name} {kind}", _sides((height, width))
    if inputs == 3:
        tiles = np.moveaxis(w, -1, 0)[:MOST_TILES]
        reach = np.abs(tiles).max((1, 2, 3), keepdims=True).clip(1e-30)
        pixels = np.rint(127.5 + 127.5 * tiles / reach).astype(np.uint8)
        caption = f"{text}: {_some(len(tiles), maps)} of {size}, each to its own scale."
        return Panel(label, title, caption, pixels)
    if inputs == 1:
        tiles = np.moveaxis(w[:, :, 0], -1, 0)[:MOST_TILES]
        return _panel(label, title, f"{text}: {_some(len(tiles), maps)} of {size}.", tiles, True)
    grid = w[:, :, :8, :16].transpose(2, 3, 0, 1)
    across, down = _some(grid.shape[1], maps), _some(len(grid), inputs)
    caption = f"{text}, of {size}: {across} outputs across, {down} inputs down."
    return _panel(label, title, caption, grid.reshape(-1, height, width), True, grid.shape[1])


def _panel(
    name: str, title: str, caption: str, tiles: np.ndarray, signed: bool, columns: int | None = None
) -> Panel:
    tiles = np.nan_to_num(tiles.astype(np.float32))
    # In a deep network a few huge values would leave all the rest without colour.
    reach = (
        float(np.quantile(np.abs(tiles), 0.995 if tiles.size > 3000 else 1) or np.abs(tiles).max())
        or 1
    )
    colours = SIGNED if signed or tiles.min() < 0 else POSITIVE
    levels = (tiles / reach + 1) / 2 if colours == SIGNED else tiles / reach
    return Panel(name, title, caption, coloured(levels, colours), colours, reach, columns)


def coloured(levels: np.ndarray, colours: tuple[str, ...]) -> np.ndarray:
    """Levels from 0 to 1 as RGB."""
    stops = np.array([list(bytes.fromhex(colour[1:])) for colour in colours])
    table = [np.interp(range(255), np.linspace(0, 254, len(stops)), own) for own in stops.T]
    return np.array(table, np.uint8).T[np.rint(254 * levels.clip(0, 1)).astype(np.uint8)]


def _some(shown: int, count: int) -> str:
    return f"{count:,}" if shown == count else f"the first {shown:,} of {count:,}"


def _sides(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape))

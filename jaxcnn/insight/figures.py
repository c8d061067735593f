"""matplotlib figures. They are made without pyplot, so they need no screen and are not retained."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib import figure
from matplotlib.image import BboxImage
from matplotlib.ticker import PercentFormatter
from matplotlib.transforms import Bbox, TransformedBbox

from jaxcnn.errors import printable
from jaxcnn.insight import panels
from jaxcnn.insight.panels import Panel
from jaxcnn.insight.tracing import Explanation

_BLUE, _GREY = "#2b62b8", "#b8bec8"


class Figure(figure.Figure):
    """A figure that a notebook shows even though pyplot was never started."""

    def _repr_png_(self) -> bytes:
        return self.png()

    def png(self) -> bytes:
        with warnings.catch_warnings():  # The font lacks some scripts' letters.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.savefig(file := io.BytesIO(), format="png", pil_kwargs={"compress_level": 1})
        return file.getvalue()


def of_explanation(explanation: Explanation, rows: panels.Rows) -> Iterator[tuple[str, Figure]]:
    """An overview, and then a figure for each panel in the order of the work, with their names."""
    forward = list(panels.forward_panels(explanation.run, explanation.activations, rows))
    inputs, heatmap = panels.input_panels(explanation), panels.heatmap_panel(explanation)
    yield "overview", _overview(explanation, inputs[1], forward, heatmap)
    yield from ((panel.name, _of_panel(panel)) for panel in (*inputs, *forward))
    chart = Figure(figsize=(6, 3.6), layout="constrained")
    _draw_probabilities(chart.add_subplot(), explanation)
    yield "probabilities", chart
    backward = panels.backward_panels(explanation, rows)
    yield from ((panel.name, _of_panel(panel)) for panel in (*backward, heatmap))


def plot_sweep(trials: Sequence[Any]) -> Figure:
    """Draw the `trials` of a sweep: each member's validation accuracy, and the mean losses."""
    trials = trials[:30]
    result = Figure(figsize=(11, max(3.8, 1.2 + 0.32 * len(trials))), layout="constrained")
    scores, losses = result.subplots(1, 2)
    names = []
    for rank, trial in enumerate(trials):
        colour, runs = f"C{rank}" if rank < 10 else _GREY, trial.runs
        own = [member.accuracy for member in trial.members if member.run]
        scores.plot(own, rank + np.linspace(-0.15, 0.15, len(own)), ".", color=colour, alpha=0.6)
        if whole := len(runs) == len(trial.members):
            scores.errorbar(trial.mean, rank, xerr=trial.spread, fmt="D", color=colour, capsize=4)
        if runs:
            history = min((run.history for run in runs), key=len)
            mean = np.mean([[r.loss for r in run.history[: len(history)]] for run in runs], axis=0)
            losses.plot([record.epoch for record in history], mean, color=colour, zorder=-rank)
        diverged = "" if whole else " (diverged)"
        names.append(f"rate {trial.learning_rate:g}, decay {trial.weight_decay:g}{diverged}")
    scores.set_yticks(range(len(trials)), names)
    scores.set(ylim=(len(trials) - 0.5, -0.5), title="Validation accuracy: seeds, mean and spread")
    scores.xaxis.set_major_formatter(PercentFormatter(1))
    losses.set(yscale="log", xlabel="epoch", title="Training loss, mean over seeds")
    for axes in scores, losses:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return result


def _overview(explanation: Explanation, seen: Panel, forward: list[Panel], heat: Panel) -> Figure:
    pictures = [panel for panel in forward if "numbers" not in panel.caption] or forward
    start = next((i for i, panel in enumerate(pictures) if panel.name.endswith("filters")), 0)
    # Of a deep network, the first filters and then the last stages.
    later = pictures[start + 1 :]
    shown = [seen, pictures[start], *(later[-3:] if explanation.stages else later[:3]), heat]
    result = Figure(figsize=(13, 6), layout="constrained")
    grid = result.add_gridspec(2, 4, width_ratios=(1, 1.9, 1.9, 1.1), wspace=0.06)
    middle = grid[0, 1], grid[0, 2], grid[1, 1], grid[1, 2]
    places = grid[0, 0], *middle[: len(shown) - 2], grid[1, 0]
    for panel, place in zip(shown, places):
        _draw_panel(result.add_subplot(place), panel, 30 if panel in (seen, heat) else 56)
    _draw_probabilities(result.add_subplot(grid[:, 3]), explanation)
    return result


def _of_panel(panel: Panel) -> Figure:
    height, width, _ = panel.pixels.shape
    wide = min(8, 4.5 * max(1, width / height))
    tall = max(1, 0.82 * wide * min(height / width, 1.3)) + 1.1
    # Fixed margins take a third of the time of a computed layout.
    result = Figure(figsize=(wide, tall))
    bottom, extent = 0.65 / tall, 1 - 1.1 / tall
    axes = result.add_axes((0.03, bottom, 0.82 if panel.colours else 0.94, extent))
    _draw_panel(axes, panel, round(11 * wide))
    if panel.colours:
        _draw_scale(result, panel, Bbox.from_bounds(0.86, bottom, 0.12 / wide, extent))
    return result


def _draw_scale(result: Figure, panel: Panel, box: Bbox) -> None:
    """A `colorbar`, with its axes and ticks, would take as long as the rest of the figure."""
    bar = BboxImage(TransformedBbox(box, result.transFigure))
    bar.set_data(panels.coloured(np.linspace(1, 0, 255)[:, None], panel.colours))
    result.add_artist(bar)
    for value in {panel.low, 0, panel.reach}:
        place = np.interp(value, (panel.low, panel.reach), box.intervaly)
        result.text(box.x1 + box.width / 2, float(place), f"{value:.2g}", va="center", fontsize=8)


def _draw_panel(axes: Any, panel: Panel, letters: int) -> None:
    axes.imshow(panel.pixels, interpolation="nearest" if max(panel.pixels.shape) < 600 else "auto")
    axes.set_axis_off()
    axes.set_title(panel.title, parse_math=False, fontweight="bold", y=1)
    caption = textwrap.fill(printable(panel.caption), letters)
    axes.annotate(
        caption, (0.5, 0), (0, -6), "axes fraction", "offset points",
        ha="center", va="top", fontsize=9, color="#444", parse_math=False,
    )  # fmt: skip


def _draw_probabilities(axes: Any, explanation: Explanation) -> None:
    values, classes = explanation.probabilities, explanation.run.classes
    shown = panels.likeliest(values)
    colours = [_BLUE if index == values.argmax() else _GREY for index in shown]
    bars = axes.barh(range(len(shown)), values[shown], color=colours)
    axes.bar_label(bars, [f"{value:.1%}" for value in values[shown]], padding=3, fontsize=9)
    labels = (printable(classes[index]) for index in shown)
    names = [name if len(name) <= 24 else f"{name[:23]}…" for name in labels]
    axes.set_yticks(range(len(shown)), names, parse_math=False)
    axes.set(xlim=(0, 1.3), xticks=[], ylim=(len(shown) - 0.4, -0.6))
    axes.set_title("Probabilities", fontweight="bold")
    axes.spines[["top", "right", "bottom"]].set_visible(False)

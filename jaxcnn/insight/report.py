"""One self-contained web page about a run. It uses no matplotlib, which is slow to start."""

import os
import shlex
from dataclasses import dataclass, fields
from math import floor, log10
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxcnn.data.dataset import Dataset, Split
from jaxcnn.data.storage import gather
from jaxcnn.insight import panels
from jaxcnn.insight.templating import render
from jaxcnn.insight.tracing import clear_example, explain
from jaxcnn.model.shapes import summarize
from jaxcnn.runs.container import naming, write_atomically
from jaxcnn.training.augment import Augment
from jaxcnn.training.inference import Evaluation, predict
from jaxcnn.training.run import Run

_LARGEST_TABLE = 20  # classes; beyond that the confusion matrix is a picture
_MOST_PANELS = 36  # each way


@dataclass(frozen=True)
class Chart:
    """Positions are from 0 to 1, rightwards and upwards."""

    title: str
    lines: dict[str, list[tuple[float, float]]]
    across: list[tuple[float, str]]
    up: list[tuple[float, str]]


def write_report(
    run: Run, data: Dataset, path: str | os.PathLike[str], probabilities: np.ndarray | None = None
) -> None:
    """Write the page. `probabilities` are those for `data.test`, if they are known already."""
    split = (data.test if len(data.test) else data.train).relabelled(run.classes)
    if probabilities is None or not len(data.test):
        probabilities = predict(run, split.images)
    answers = probabilities.argmax(axis=1)
    score = Evaluation.of(answers, split)
    explanation = explain(run, *clear_example(split, probabilities))
    path = Path(path).expanduser()
    page = render(
        "report.html",
        name=path.resolve().parent.name,
        run=run,
        data=data,
        split="validation" if data.validation else "test" if len(data.test) else "training",
        score=score,
        command=shlex.join(["jaxcnn", "train", *(f for f in run.flags if f.startswith("--"))]),
        layers=summarize(run.model, run.input_shape),
        charts=_charts(run, score),
        **_confusions(score),
        mistakes=_mistakes(split, probabilities),
        batch=_batch(run, data.train),
        explanation=explanation,
        forward=[
            *panels.input_panels(explanation)[1:],
            *_ends(list(panels.forward_panels(run, explanation.activations))),
        ],
        backward=[
            panels.heatmap_panel(explanation),
            *_ends(list(panels.backward_panels(explanation))),
        ],
    )
    with naming(path):
        write_atomically(path, page.encode(errors="replace"))


def _ends(items: list) -> list:
    """Of a very deep network, the first and the last layers."""
    half = _MOST_PANELS // 2
    return items if len(items) <= _MOST_PANELS else items[:half] + items[-half:]


def _charts(run: Run, score: Evaluation) -> list[Chart]:
    if not (history := run.history):
        return []
    end = history[-1].epoch
    checked = [
        (r.epoch, r.validation_accuracy) for r in history if r.validation_accuracy is not None
    ]
    accuracy = {
        "training": [(record.epoch, record.accuracy) for record in history],
        "validation": checked,
        "final": [(end, score.accuracy)],
    }
    losses = [(record.epoch, log10(max(record.loss, 1e-6))) for record in history]
    return [
        _chart("Loss", {"training": losses}, lambda value: f"{10**value:.2g}"),
        _chart("Accuracy", accuracy, lambda value: f"{value:.0%}"),
    ]


def _chart(title: str, lines: dict[str, list], tick_label: Any) -> Chart:
    xs, ys = zip(*(point for points in lines.values() for point in points))
    is_share = title == "Accuracy"
    low = min(floor(5 * min(ys)) / 5, 0.8) if is_share else min(ys) - 0.02
    high, end = 1 if is_share else max(ys) + 0.02, max(xs)
    magnitude = 10 ** floor(log10(end))
    step = next(n * magnitude for n in (0.2, 0.5, 1, 2) if end / (n * magnitude) <= 7)
    return Chart(
        title,
        {
            name: [(x / end, (y - low) / (high - low)) for x, y in points]
            for name, points in lines.items()
            if points
        },
        across=[(x / end, f"{x:g}") for x in np.arange(0, end * 1.0001, step)],
        up=[(share, tick_label(low + share * (high - low))) for share in np.linspace(0, 1, 5)],
    )


def _confusions(score: Evaluation) -> dict[str, Any]:
    counts = score.confusion
    # The root lets rare mistakes show beside the diagonal.
    shade, picture = np.sqrt(counts / counts.sum(1, keepdims=True).clip(1)), None
    if len(counts) > _LARGEST_TABLE:
        is_right = np.eye(len(counts), dtype=bool)[..., None]
        colour = np.where(is_right, (59, 120, 216), (217, 72, 60))
        picture = np.dstack([colour, 10 + 245 * shade]).astype(np.uint8)
    return {"shade": shade, "matrix_picture": picture, "pairs": score.mistakes(10)}


def _mistakes(split: Split, probabilities: np.ndarray) -> list[tuple[np.ndarray, str, str, float]]:
    answers, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    wrong = np.flatnonzero(answers != split.labels)
    return [
        (
            _small(split.images[i]),
            split.classes[split.labels[i]],
            split.classes[answers[i]],
            confidence[i],
        )
        for i in wrong[np.argsort(-confidence[wrong], kind="stable")[:24]]
    ]


def _batch(run: Run, train: Split) -> dict[str, Any]:
    """Some training images, changed as the run's flags say."""
    settings = {own.name: run.flag(own.name) or "0" for own in fields(Augment)}
    flip = settings.pop("flip") == "True"
    augment = Augment(flip=flip, **{name: float(text) for name, text in settings.items()})  # type: ignore[arg-type]
    images = gather(train.images, np.random.default_rng(0).permutation(len(train))[:48])
    if augment != Augment():
        changed = jax.jit(lambda x: augment(x / 255, jax.random.key(0)))(images)
        images = np.rint(255 * np.asarray(changed).clip(0, 1)).astype(np.uint8)
    changes = ", ".join(f"{name} {value:g}" for name, value in vars(augment).items() if value)
    sheet = panels.mosaic(np.stack([_small(image) for image in images]), columns=12)
    return {"pixels": sheet, "changes": changes.replace("flip 1", "flip")}


def _small(image: np.ndarray) -> np.ndarray:
    step = max(1, max(image.shape[:2]) // 96)
    return panels.viewable(image[::step, ::step])

"""One self-contained web page about a run. It uses no matplotlib, which is slow to start."""

import os
import shlex
from dataclasses import fields
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxcnn.data.dataset import Dataset, require_dataset
from jaxcnn.data.split import Split
from jaxcnn.data.storage import gather
from jaxcnn.hardware.devices import QUICK_TO_COMPILE
from jaxcnn.inference.evaluation import Evaluation
from jaxcnn.inference.prediction import predict
from jaxcnn.inference.run import Run
from jaxcnn.inference.unseen import was_trained_on
from jaxcnn.insight import panels
from jaxcnn.insight.charts import learning_curves
from jaxcnn.insight.templating import render
from jaxcnn.insight.tracing import explain_example
from jaxcnn.model.shapes import summarize
from jaxcnn.runs.files import write_output
from jaxcnn.training.augment import Augment

_LARGEST_TABLE = 20  # classes; beyond that the confusion matrix is a picture
_MOST_PANELS = 36  # each way


def write_report(
    run: Run, data: Dataset, path: str | os.PathLike[str], probabilities: np.ndarray | None = None
) -> None:
    """Write the page. `probabilities` are those for `data.test`, if they are known already."""
    require_dataset(data)
    split = (data.test if len(data.test) else data.train).relabelled(run.classes)
    split = split.rescaled(run.preprocess.value_range, run.preprocess.dtype)
    if probabilities is None or not len(data.test):
        probabilities = predict(run, split)
    trained = was_trained_on([run], split)
    if trained.any() and not trained.all():
        split, probabilities = split[~trained], probabilities[~trained]
    score = Evaluation.of(probabilities.argmax(axis=1), split.labels, split.classes)
    explanation = explain_example(run, split, probabilities)
    path = Path(path).expanduser()
    held_out = "validation" if data.validation else "test"
    page = render(
        "report.html",
        name=path.resolve().parent.name,
        run=run,
        data=data,
        split="training" if trained.all() or not data.test else held_out,
        score=score,
        command=shlex.join(["jaxcnn", "train", *(f for f in run.flags if f.startswith("--"))]),
        layers=summarize(run.model, run.input_shape),
        charts=learning_curves(run.history, score.accuracy),
        **_confusions(score),
        mistakes=_mistakes(run, split, probabilities),
        batch=_batch(run, data),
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
    write_output(path, page.encode(errors="replace"))


def _ends(items: list) -> list:
    """Of a very deep network, the first and the last layers."""
    half = _MOST_PANELS // 2
    return items if len(items) <= _MOST_PANELS else items[:half] + items[-half:]


def _confusions(score: Evaluation) -> dict[str, Any]:
    counts = score.confusion
    # The root lets rare mistakes show beside the diagonal.
    shade, picture = np.sqrt(counts / counts.sum(1, keepdims=True).clip(1)), None
    if len(counts) > _LARGEST_TABLE:
        is_right = np.eye(len(counts), dtype=bool)[..., None]
        colour = np.where(is_right, (59, 120, 216), (217, 72, 60))
        picture = np.dstack([colour, 10 + 245 * shade]).astype(np.uint8)
    return {"shade": shade, "matrix_picture": picture, "pairs": score.mistakes(10)}


def _mistakes(
    run: Run, split: Split, probabilities: np.ndarray
) -> list[tuple[np.ndarray, str, str, float]]:
    answers, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    wrong = np.flatnonzero(answers != split.labels)
    worst, names = wrong[np.argsort(-confidence[wrong], kind="stable")[:24]], split.classes
    return [
        (
            _small(run.preprocess.viewable(split.images[i])),
            names[split.labels[i]],
            names[answers[i]],
            confidence[i],
        )
        for i in worst
    ]


def _batch(run: Run, data: Dataset) -> dict[str, Any]:
    """Some training images, changed as the run's flags say."""
    settings = {own.name: run.flag(own.name) or "0" for own in fields(Augment)}
    flip = settings.pop("flip") == "True"
    augment = Augment(flip=flip, **{name: float(text) for name, text in settings.items()})  # type: ignore[arg-type]
    rows = np.random.default_rng(0).permutation(len(data.train))[:48]
    images = data.preprocess.viewable(gather(data.train.images, rows))
    if augment != Augment():
        change = jax.jit(augment, compiler_options=QUICK_TO_COMPILE)
        changed = change(images / np.float32(255), jax.random.key(0))
        images = np.rint(255 * np.asarray(changed).clip(0, 1)).astype(np.uint8)
    changes = ", ".join(f"{name} {value:g}" for name, value in vars(augment).items() if value)
    sheet = panels.mosaic(np.stack([_small(image) for image in images]), columns=12)
    return {"pixels": sheet, "changes": changes.replace("flip 1", "flip")}


def _small(image: np.ndarray) -> np.ndarray:
    step = max(1, max(image.shape[:2]) // 96)
    return panels.viewable(image[::step, ::step])

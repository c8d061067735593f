"""One self-contained web page about a run. It uses no matplotlib, which is slow to start."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxcnn.config import Augment
from jaxcnn.data.dataset import Dataset, require_dataset
from jaxcnn.data.split import Split
from jaxcnn.files import PathLike, as_path, quoted, write_output
from jaxcnn.insight import panels
from jaxcnn.insight.charts import learning_curves
from jaxcnn.insight.panels import Panel
from jaxcnn.insight.stages import Stage
from jaxcnn.insight.templating import render
from jaxcnn.insight.tracing import Explanation, explain_example
from jaxcnn.model.summary import summarize
from jaxcnn.run.evaluation import Evaluation, evaluate
from jaxcnn.run.run import Run
from jaxcnn.run.sharding import QUICK_TO_COMPILE
from jaxcnn.training.augment import augmented
from jaxcnn.training.batches import sample

_LARGEST_MATRIX = 50  # classes
_LAYERS_OF_A_STAGE = 6


def write_report(run: Run, data: Dataset, path: PathLike, score: Evaluation | None = None) -> None:
    """Write a web page with a run's learning curves, mistakes and layers.

    Args:
        run: The run to describe.
        data: Its data. The test images are scored, or the training images if there are none.
        path: The HTML file to write.
        score: The result of `evaluate` for the test images, if it is at hand.
    """
    require_dataset(data)
    score = score or evaluate(run, data.test or data.train, include_training=not data.test)
    split = score.split.rescaled(run.preprocess.value_range, run.preprocess.dtype)
    explanation = explain_example(run, split, score.probabilities, briefly=True)
    forward, path = panels.forward_panels(run, explanation.activations), as_path(path)
    backward = panels.backward_panels(explanation) if explanation.deltas else ()
    held_out = "validation" if data.validation else "test"
    page = render(
        "report.html",
        name=path.resolve().parent.name,
        run=run,
        data=data,
        split="training" if score.on_training_images or not data.test else held_out,
        score=score,
        command=quoted("jaxcnn", "train", *(flag for flag in run.flags if flag.startswith("--"))),
        layers=summarize(run.model, run.input_shape),
        charts=learning_curves(run.history, score.accuracy),
        **_confusions(score),
        mistakes=_mistakes(run, split, score),
        batch=_batch(run, data),
        explanation=explanation,
        forward=[panels.input_panels(explanation)[1], panels.heatmap_panel(explanation), *forward],
        backward=[*backward],
        stages=[*_stages(explanation)],
    )
    write_output(path, page.encode(errors="replace"))


def _stages(explanation: Explanation) -> Iterator[tuple[Stage, list[Panel]]]:
    """Each stage of a deep network, with pictures of its last layers."""
    for stage in explanation.stages:
        run, rows = explanation.run, stage.rows[-_LAYERS_OF_A_STAGE:]
        outputs = explanation.activations if explanation.deltas else {}
        yield stage, [*panels.forward_panels(run, outputs, rows, weights=False)]


def _confusions(score: Evaluation) -> dict[str, Any]:
    """The matrix of all classes, or of those that are most often confused."""
    counts = score.confusion
    errors = counts.sum(0) + counts.sum(1) - 2 * counts.diagonal()
    shown = np.sort(np.argsort(-errors, kind="stable")[:_LARGEST_MATRIX])
    # The root lets rare mistakes show beside the diagonal.
    shade = np.sqrt(counts / counts.sum(1, keepdims=True).clip(1))
    return {"counts": counts, "shade": shade, "matrix_classes": shown.tolist()}


def _mistakes(run: Run, split: Split, score: Evaluation) -> Iterator[tuple]:
    """The most confident, each with its picture."""
    for mistake in score.mistakes[:24]:
        yield mistake, panels.thumbnail(run.preprocess.viewable(split.images[mistake.position]))


def _batch(run: Run, data: Dataset) -> Panel:
    """Some training images, augmented as in training."""
    augment = Augment.of(run.settings)
    images = data.preprocess.viewable(sample(data.train.images, 48))
    if augment != Augment():
        change = jax.jit(augmented, static_argnums=(0, 4), compiler_options=QUICK_TO_COMPILE)
        pixels, count = images / np.float32(255), len(images)
        changed, _ = change(augment, pixels, np.zeros(count), jax.random.key(0), count)
        images = np.rint(255 * np.asarray(changed).clip(0, 1)).astype(np.uint8)
    changes = ", ".join(f"{name} {value:g}" for name, value in vars(augment).items() if value)
    caption = f"As augmented: {changes}." if changes else "This run did not augment its images."
    tiles = np.stack([panels.thumbnail(image, 60) for image in images])
    return Panel("batch", "Training images", caption.replace("flip 1", "flip"), tiles, columns=12)

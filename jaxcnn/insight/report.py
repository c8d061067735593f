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

_LARGEST_TABLE = 20  # classes; beyond that the confusion matrix is a picture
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
        mistakes=_mistakes(run, split, score.probabilities),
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
    counts = score.confusion
    # The root lets rare mistakes show beside the diagonal.
    shade, picture = np.sqrt(counts / counts.sum(1, keepdims=True).clip(1)), None
    if len(counts) > _LARGEST_TABLE:
        is_right = np.eye(len(counts), dtype=bool)[..., None]
        colour = np.where(is_right, (59, 120, 216), (217, 72, 60))
        picture = np.dstack([colour, 10 + 245 * shade]).astype(np.uint8)
    return {"counts": counts, "shade": shade, "matrix_picture": picture}


def _mistakes(run: Run, split: Split, probabilities: np.ndarray) -> Iterator[tuple]:
    """The most confident, as (picture, true class, predicted class, confidence)."""
    answers, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    wrong, names = np.flatnonzero(answers != split.labels), split.classes
    for row in wrong[np.argsort(-confidence[wrong], kind="stable")[:24]]:
        picture = _small(run.preprocess.viewable(split.images[row]))
        yield picture, names[split.labels[row]], names[answers[row]], confidence[row]


def _batch(run: Run, data: Dataset) -> dict[str, Any]:
    """Some training images, augmented as in training."""
    augment = Augment.of(run.settings)
    images = data.preprocess.viewable(sample(data.train.images, 48))
    if augment != Augment():
        change = jax.jit(augmented, static_argnums=(0, 4), compiler_options=QUICK_TO_COMPILE)
        pixels, count = images / np.float32(255), len(images)
        changed, _ = change(augment, pixels, np.zeros(count), jax.random.key(0), count)
        images = np.rint(255 * np.asarray(changed).clip(0, 1)).astype(np.uint8)
    changes = ", ".join(f"{name} {value:g}" for name, value in vars(augment).items() if value)
    sheet = panels.mosaic(np.stack([_small(image) for image in images]), columns=12)
    return {"pixels": sheet, "changes": changes.replace("flip 1", "flip")}


def _small(image: np.ndarray) -> np.ndarray:
    step = max(1, max(image.shape[:2]) // 96)
    return panels.viewable(image[::step, ::step])

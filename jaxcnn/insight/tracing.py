"""One image's way through a network, and the gradient's way back, as arrays."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcnn.data.labels import listing
from jaxcnn.data.split import Split
from jaxcnn.errors import DataError
from jaxcnn.files import PathLike, as_path, write_output
from jaxcnn.insight.gradcam import class_activation_map, heatmap
from jaxcnn.insight.stages import Stage, stages_of
from jaxcnn.layers import Layer
from jaxcnn.model.backbone import pools_stages
from jaxcnn.model.core import Tree, forward, run_graph, uses_kernels
from jaxcnn.model.graph import to_graph
from jaxcnn.model.summary import summarize
from jaxcnn.run.evaluation import examples_of
from jaxcnn.run.prediction import read_images
from jaxcnn.run.run import Run
from jaxcnn.run.sharding import QUICK_TO_COMPILE
from jaxcnn.training.losses import LOSSES

_EXAMPLES = 8
Maps = dict[str, Any]  # by layer name


@dataclass(frozen=True, eq=False)
class Explanation:
    """NumPy arrays for one image. Layers act as in prediction."""

    run: Run
    given: np.ndarray = field(repr=False)  # the picture as it was, in 8 bits with 1 or 3 channels
    image: np.ndarray = field(repr=False)  # as the network sees it
    probabilities: np.ndarray = field(repr=False)
    label: str  # the class that the loss is taken against
    activations: Maps = field(repr=False)  # each layer's output
    deltas: Maps = field(repr=False)  # the loss's gradient with respect to each of those
    gradients: Tree = field(repr=False)  # and with respect to the parameters
    heatmap: np.ndarray = field(repr=False)  # where the evidence for `label` lies, from 0 to 1
    heatmap_layer: str | None  # Grad-CAM's; None if there is no convolution
    name: str | None = None  # the image's path or row, if it is from a split

    @property
    def stages(self) -> list[Stage]:
        """The runs of layers with maps of one size; empty if the network is shown whole."""
        return stages_of(self.run)

    def figures(self, stage: int | None = None) -> dict[str, Any]:
        """matplotlib figures by name, such as "overview", "conv1-filters" and "relu1-deltas".

        Of a deep network they show each stage's output, or else every layer of `stage`, from 1.
        """
        return dict(self._figures(stage))

    def save(self, folder: PathLike, stage: int | None = None) -> int:
        """Write `figures(stage)` into `folder` as numbered PNG files. Returns their number."""
        for number, (name, figure) in enumerate(self._figures(stage)):
            write_output(as_path(folder) / f"{number:03}-{name}.png", figure.png())
        return number + 1

    def _repr_png_(self) -> bytes:
        """A notebook shows the overview."""
        return next(self._figures(None))[1].png()

    def _figures(self, stage: int | None) -> Iterator[tuple[str, Any]]:
        from jaxcnn.insight.figures import of_explanation  # which needs matplotlib

        rows = {own.number: own.rows for own in self.stages}
        if stage is not None and stage not in rows:
            known = f"has stages 1 to {len(rows)}" if rows else "is small enough to be shown whole"
            raise DataError(f"There is no stage {stage}: this network {known}.")
        return of_explanation(self, rows.get(stage or 0))


def explain(run: Run, image: Any = None, label: str | int | None = None) -> Explanation:
    """Follow one image through a run, and the loss's gradient back.

    Args:
        run: The trained network.
        image: An array or a picture file. Default: a test image of the run's data.
        label: The class to take as right. Default: a test image's own, or else the run's answer.
    """
    if image is None:
        split = examples_of(run, _EXAMPLES)
        return explain_example(run, split, run.probabilities(split.images), label)
    given, image = _given_and_prepared(run, image)
    return _followed(run, given, image, run.probabilities(image[None])[0], label)


def explain_example(
    run: Run, split: Split, answers: np.ndarray, label: Any = None, briefly: bool = False
) -> Explanation:
    """Of the first few images, one that the run gets right but can still learn from.

    If `briefly`, a backbone of pooled stages gives only their outputs, which saves seconds.
    """
    labels = split.labels[:_EXAMPLES]
    row = np.abs(answers[range(len(labels)), labels] - 0.92).argmin()
    image, label = split.images[row], split.classes[labels[row]] if label is None else label
    given = run.preprocess.viewable(image)
    if not (briefly and _is_deep_and_pooled(run)):
        return replace(_followed(run, given, image, answers[row], label), name=split.names[row])
    maps = activations(run, image)
    heat = class_activation_map(run, run.classes.index(label), maps)
    return Explanation(
        run, given, image, answers[row], label, maps, {}, {}, *heat, split.names[row]
    )


def activations(run: Run, image: np.ndarray) -> Maps:
    """Each layer's output for one prepared image; of a deep `PoolStages`, only its stages'."""
    image = run.preprocess.scale(image)
    if _is_deep_and_pooled(run):
        return dict(jax.device_get(_stage_outputs(run.model, run.params, run.state, image[None])))
    outputs = _forward(run.model, run.state, image, run.params, {})
    return {name: maps[0] for name, maps in jax.device_get(outputs).items()}


def _is_deep_and_pooled(run: Run) -> bool:
    return pools_stages(run.model) and bool(stages_of(run))


def _followed(run: Run, given: Any, image: Any, answer: np.ndarray, label: Any) -> Explanation:
    if (label := run.classes[answer.argmax()] if label is None else str(label)) not in run.classes:
        raise DataError(f"There is no class {label!r}; there are {listing(run.classes)}.")
    example = run.preprocess.scale(image), np.int32(run.classes.index(label))
    results = _forward_and_backward(run.model, run.loss, run.params, run.state, *example)
    gradients, batches = jax.device_get(results)
    outputs, deltas, logit_grads = jax.tree.map(lambda batch: batch[0], batches)
    layer: str | None
    if pools_stages(run.model):
        heat, layer = class_activation_map(run, run.classes.index(label), outputs)
    else:
        heat, layer = heatmap(run.model, run.input_shape, outputs, logit_grads)
    names = [row.node.name for row in summarize(run.model, run.input_shape)]
    outputs, deltas = ({name: maps[name] for name in names} for maps in (outputs, deltas))
    return Explanation(run, given, image, answer, label, outputs, deltas, gradients, heat, layer)


@partial(jax.jit, static_argnames="model")
def _forward(model: Layer, state: Tree, image: Array, params: Tree, perturbations: Maps) -> Maps:
    """Adding a zero perturbation to an output changes nothing, but lets us differentiate by it."""
    outputs = {}

    def tap(name: str, y: Array) -> Array:
        outputs[name] = y + perturbations.get(name, 0)
        return outputs[name]

    x = tap("input", image[None])
    run_graph(to_graph(model), params, state, x, tap=tap)
    return outputs


@partial(jax.jit, static_argnames="model")
def _stage_outputs(model: Layer, params: Tree, state: Tree, images: Array) -> Maps:
    *before, pool, _, _ = to_graph(model)
    x, outputs = run_graph(tuple(before), params, state, images)[0], {}
    for stage in pool.branches:
        x = forward(stage, params, state, x, uses_kernels())[0]
        outputs[stage[-1].name] = x[0]
    return outputs


@partial(jax.jit, static_argnames=("model", "loss"), compiler_options=QUICK_TO_COMPILE)
def _forward_and_backward(
    model: Layer, loss: str, params: Tree, state: Tree, image: Array, label: Array
) -> tuple:
    """The loss's gradient; and each layer's output, its delta, and the label's logit's gradient."""

    def logits_of(params: Tree, perturbations: Maps) -> tuple[Array, Maps]:
        outputs = _forward(model, state, image, params, perturbations)
        return lax.collapse(outputs[to_graph(model)[-1].name], 1), outputs

    shapes = {row.node.name: row.output_shape for row in summarize(model, image.shape)}
    shapes["input"] = image.shape
    perturbations = {name: jnp.zeros((1, *shape), jnp.float32) for name, shape in shapes.items()}
    logits, backward, outputs = jax.vjp(logits_of, params, perturbations, has_aux=True)
    target = jax.nn.one_hot(label[None], logits.size, dtype=logits.dtype)
    loss_of = LOSSES.get(loss, LOSSES["cross_entropy"])  # A loss from Python is not saved.
    gradients, deltas = backward(jax.grad(lambda y: loss_of(y, target).sum())(logits))
    return gradients, (outputs, deltas, backward(target)[1])


def _given_and_prepared(run: Run, image: Any) -> tuple[np.ndarray, np.ndarray]:
    preprocess = run.preprocess
    if not isinstance(image, str | os.PathLike):
        pixels = np.asarray(image)
        images = preprocess.arrays(pixels if pixels.ndim == 4 else pixels[None])
        if len(images) != 1:
            raise DataError(f"explain takes one image, not {len(images)}.")
        return preprocess.viewable(images[0]), images[0]
    from jaxcnn.data.pictures import decode

    path = as_path(image)
    if path.is_dir() or (inputs := read_images(run, path)).names != [str(path)]:
        raise DataError(f"{image}: explain takes one picture file.")
    pixels = decode(path.read_bytes()).pixels
    as_it_is = replace(preprocess, shape=pixels.shape, pen=None, crop=None)
    return as_it_is.viewable(as_it_is.pixels(pixels)), inputs.images[0]

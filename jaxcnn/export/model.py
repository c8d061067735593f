"""The whole ONNX model of a run, checked before it is written."""

import json
from functools import partial

import jax
import numpy as np
import onnx
import onnxruntime
from jax.ad_checkpoint import checkpoint_name
from onnx import helper

from jaxcnn.data.preprocess import BICUBIC
from jaxcnn.errors import ModelError
from jaxcnn.export.builder import Builder, Tensor
from jaxcnn.export.primitives import translate
from jaxcnn.files import PathLike, unused, write_output
from jaxcnn.model.prepared import prepare
from jaxcnn.run.forward import Probabilities, view_of
from jaxcnn.run.run import Run
from jaxcnn.run.saving import describe_input

OPSET, _IR_VERSION = 18, 8
TOLERANCE = 1e-4


def write_checked(run: Run, path: PathLike) -> float:
    path = unused(path)
    content = _model(run).SerializeToString()
    difference = _difference(run, content)
    if not difference <= TOLERANCE:
        raise ModelError(f"The exported model differs by {difference:.2g}, so it was not written.")
    write_output(path, content)
    return difference


def _model(run: Run) -> onnx.ModelProto:
    network = prepare(run.model, run.params, run.state, (1, *run.input_shape), tuned=False)
    named = partial(network, tap=lambda name, y: checkpoint_name(y, name))
    batch = jax.ShapeDtypeStruct(
        (*jax.export.symbolic_shape("batch"), *run.input_shape), run.preprocess.dtype
    )
    outputs = Probabilities(run.preprocess.kept_range, run.loss)
    try:
        traced = jax.make_jaxpr(partial(outputs, named))(batch)
    except (TypeError, jax.errors.InconclusiveDimensionOperation) as error:
        raise ModelError(
            f"A layer cannot be exported for batches of any size ({error}). "
            "Have it use x.shape[0] rather than len(x), and in shapes only."
        ) from None
    graph = Builder(Tensor("images"))
    views = [translate(graph, traced, _viewed(graph, run, view))[0] for view in run.tta]
    graph.add("Mean" if views[1:] else "Identity", *views)
    graph.nodes[-1].output[0] = "probabilities"

    def declared(name: str, kind: int, *shape: int) -> list:
        return [helper.make_tensor_value_info(name, kind, ("batch", *shape))]

    kind = helper.np_dtype_to_tensor_dtype(batch.dtype)
    model = helper.make_model(
        helper.make_graph(
            graph.nodes, "jaxcnn", declared("images", kind, *run.input_shape),
            declared("probabilities", onnx.TensorProto.FLOAT, len(run.classes)),
            list(graph.constants.values()),
        ),
        producer_name="jaxcnn", ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
    )  # fmt: skip
    facts = {"classes": json.dumps(run.classes), "input": json.dumps(describe_input(run))}
    helper.set_model_props(model, facts | {"resize": _resizing(run), "model": repr(run.model)})
    return model


def _resizing(run: Run) -> str:
    kernel = "bicubic" if run.preprocess.resampling == BICUBIC else "bilinear"
    how = "Stretch the whole upright picture to the input's shape"
    if crop := run.preprocess.crop:
        side = int(run.input_shape[0] / crop)
        how = f"Crop the centre, after scaling the upright picture's shorter side to {side}"
    return f"{how} with Pillow's {kernel} filter."


def _viewed(graph: Builder, run: Run, view: tuple) -> Tensor:
    """A view takes whole rows and columns; see which by viewing their numbers."""
    if not any(view):
        return graph.images
    numbers = np.moveaxis(np.indices(run.input_shape[:2]), 0, -1)[None]
    taken = np.asarray(view_of(jax.numpy.asarray(numbers), jax.numpy.asarray(view)), np.int64)[0]
    rows = graph.add("Gather", graph.images, taken[:, 0, 0], axis=1)
    return graph.add("Gather", rows, taken[0, :, 1], axis=2)


def _difference(run: Run, content: bytes) -> float:
    random = np.random.default_rng(0)
    noise = random.integers(0, 256, (4, *run.input_shape), np.uint8)
    images = noise * (random.random(noise.shape) < np.reshape([1, 0.5, 0.2, 0.05], (4, 1, 1, 1)))
    low, high = run.preprocess.kept_range
    images = (low + images * ((high - low) / 255)).astype(run.preprocess.dtype)
    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        rows = [session.run(None, {"images": part})[0] for part in (images[:1], images[1:])]
    except Exception as error:  # Its errors have no common base.
        raise ModelError(f"ONNX Runtime cannot run the exported model: {error}") from None
    with jax.default_matmul_precision("highest"):
        return float(np.abs(np.concatenate(rows) - run.probabilities(images)).max())

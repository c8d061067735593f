"""The whole ONNX model of a run, and the script that goes with it."""

import base64
import io
import json
from functools import partial, reduce
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnx
from jax.ad_checkpoint import checkpoint_name
from onnx import helper

from jaxcnn.data.preprocess import BICUBIC
from jaxcnn.errors import ModelError
from jaxcnn.export.builder import Builder, Tensor
from jaxcnn.export.bundling import bundled
from jaxcnn.export.checks import difference_on_arrays, difference_on_files
from jaxcnn.export.primitives import translate
from jaxcnn.files import PathLike, unused, write_output
from jaxcnn.layers import Layer
from jaxcnn.model.prepared import prepare
from jaxcnn.run.familiarity import describing
from jaxcnn.run.forward import Outputs, Probabilities, view_of
from jaxcnn.run.run import Run
from jaxcnn.run.saving import describe_input

OPSET, _IR_VERSION = 18, 8
TOLERANCE = 1e-4


def write_checked(run: Run, path: PathLike) -> float:
    files = {(path := unused(path)): (model := _model(run).SerializeToString())}
    difference = difference_on_arrays(run, model)
    if beside := script_path(run, path):
        unneeded = () if run.preprocess.pen else ["jaxcnn.data.handwriting.ink"]
        script = bundled("jaxcnn.export.standalone", unneeded).encode()
        if not (beside.is_file() and beside.read_bytes() == script):
            files[unused(beside)] = script
        difference = max(difference, difference_on_files(run, model, script))
    if not difference <= TOLERANCE:
        raise ModelError(f"The exported model differs by {difference:.2g}, so it was not written.")
    for own, content in files.items():
        write_output(own, content)
    return difference


def script_path(run: Run, model: Path) -> Path | None:
    """None for a run that takes no pictures, or a model whose name the script would not find."""
    takes_pictures = len(run.input_shape) == 3 and run.input_shape[2] in (1, 3)
    return (
        model.with_name(f"{model.stem}_predict.py")
        if takes_pictures and model.suffix == ".onnx"
        else None
    )


def _model(run: Run) -> onnx.ModelProto:
    builder, kept_range = Builder(Tensor("images")), run.preprocess.kept_range
    traced = _traced(run, run.model, Probabilities(kept_range, run.loss))
    views = [translate(builder, traced, _viewed(builder, run, view))[0] for view in run.tta]
    mean = builder.add("Div", reduce(partial(builder.add, "Add"), views), np.float32(len(views)))
    graph = builder.take("probabilities", mean, len(run.classes))
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(run.preprocess.dtype))
    graph.input.append(helper.make_tensor_value_info("images", kind, ("batch", *run.input_shape)))
    opset = helper.make_opsetid("", OPSET)
    model = helper.make_model(
        graph, producer_name="jaxcnn", ir_version=_IR_VERSION, opset_imports=[opset]
    )
    facts = {"classes": json.dumps(run.classes), "input": json.dumps(describe_input(run))}
    facts |= {"resize": _resizing(run), "model": repr(run.model)}
    helper.set_model_props(model, facts | _familiarity(builder, run))
    return model


def _familiarity(builder: Builder, run: Run) -> dict[str, str]:
    """What the script needs to tell strange pictures. The graph itself keeps its one output."""
    if run.familiarity is None or (part := describing(run.model, run.input_shape)) is None:
        return {}
    traced = _traced(run, part, Outputs(run.preprocess.kept_range))
    (features,) = translate(builder, traced, builder.images)
    more = onnx.ModelProto(graph=builder.take("description", features, len(run.familiarity.mean)))
    np.savez(arrays := io.BytesIO(), allow_pickle=False, **run.familiarity._asdict())
    parts = {"description": more.SerializeToString(), "familiarity": arrays.getvalue()}
    return {name: base64.b64encode(content).decode() for name, content in parts.items()}


def _traced(run: Run, part: Layer, outputs: Outputs) -> Any:
    network = prepare(part, run.params, run.state, (1, *run.input_shape), tuned=False)
    named = partial(network, tap=lambda name, y: checkpoint_name(y, name))
    shape = *jax.export.symbolic_shape("batch"), *run.input_shape
    try:
        return jax.make_jaxpr(partial(outputs, named))(
            jax.ShapeDtypeStruct(shape, run.preprocess.dtype)
        )
    except (TypeError, jax.errors.InconclusiveDimensionOperation) as error:
        raise ModelError(
            f"A layer cannot be exported for batches of any size ({error}). "
            "Have it use x.shape[0] rather than len(x), and in shapes only."
        ) from None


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

"""A run as an ONNX model. The layers are not written again: what JAX traces is translated."""

from jaxcnn.errors import needing
from jaxcnn.files import PathLike
from jaxcnn.run.run import Run


def export_onnx(run: Run, path: PathLike) -> float:
    """Write the `run` as a new ONNX file at `path`. Returns how far it differs from `predict`.

    Beside STEM.onnx goes STEM_predict.py, which classifies picture files without JAX or jaxcnn.
    """
    with needing("onnx onnxruntime"):
        from jaxcnn.export.model import write_checked
    return write_checked(run, path)

"""A run as an ONNX model. The layers are not written again: what JAX traces is translated."""

import os

from jaxcnn.errors import needing
from jaxcnn.inference.run import Run


def export_onnx(run: Run, path: str | os.PathLike[str]) -> float:
    """Write a new ONNX file. Gives how far ONNX Runtime's probabilities are from `predict`'s."""
    with needing("onnx onnxruntime"):
        from jaxcnn.export.model import write_checked
    return write_checked(run, path)

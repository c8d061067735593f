"""Classify picture files with the ONNX model beside this script, as `jaxcnn predict --json` does.

    python THIS_SCRIPT FILE...

It needs NumPy, Pillow and ONNX Runtime, and for handwriting SciPy. TIFF files need tifffile too,
16-bit colour PNG imagecodecs, and HEIC pillow-heif. To use it from Python, import `Classifier`.
"""

import base64
import io
import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime

from jaxcnn.errors import DataError
from jaxcnn.run.familiarity import Familiarity
from jaxcnn.run.saving import preprocess_from


class Classifier:
    def __init__(self, model: Path) -> None:
        content, options = model.read_bytes(), onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        facts = onnxruntime.InferenceSession(content, options).get_modelmeta().custom_metadata_map
        self.classes, self.familiarity = json.loads(facts["classes"]), None
        self.preprocess = preprocess_from(json.loads(facts["input"]))
        if "familiarity" in facts:
            arrays = np.load(io.BytesIO(base64.b64decode(facts["familiarity"])))
            self.familiarity = Familiarity(**arrays)
            # Two protobuf messages in a row are read as one, so this adds a second output.
            content += base64.b64decode(facts["description"])
        self.session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])

    def __call__(self, file: bytes) -> dict:
        """The label, the confidence and whether it is unfamiliar, for a picture file's content."""
        image, (is_cluttered, _) = self.preprocess.examined(self.preprocess.decode(file).pixels)
        if self.preprocess.is_blank(images := np.ascontiguousarray(image[None]))[0]:
            return {"label": "blank", "confidence": 0.0, "unfamiliar": True}
        probabilities, *description = self.session.run(None, {"images": images})
        excess = self.familiarity.excess(description[0], probabilities) if self.familiarity else 0
        return {
            "label": self.classes[probabilities.argmax()],
            "confidence": round(float(probabilities.max()), 6),
            "unfamiliar": bool(is_cluttered or excess > 0),
        }


def _small_jpeg(content: bytes) -> None:
    """Pillow gives the same pixels as the library's faster way, which needs another package."""


def main(files: list[str]) -> int:
    script, status = Path(__file__).resolve(), 0
    model = script.with_name(script.name.removesuffix("_predict.py") + ".onnx")
    if not (files and model.is_file()):
        sys.exit(f"Usage: python {script.name} FILE...\nIt needs {model.name} in its own folder.")
    classify = Classifier(model)
    for file in files:
        try:
            print(json.dumps({"input": file} | classify(Path(file).read_bytes())))
        except (DataError, OSError) as error:
            print(f"{file}: {getattr(error, 'strerror', error)}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

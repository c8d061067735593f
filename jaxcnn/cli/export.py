"""Write a run as an ONNX model, and check that in ONNX Runtime.

Usage: jaxcnn export RUN [--output=FILE.onnx]
"""

from absl import flags

import jaxcnn as jc
from jaxcnn.runs.saving import run_folder


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("output", None, "A new file. Default: RUN/model.onnx.", values)


def run(values: flags.FlagValues, folder: str) -> None:
    trained, path = jc.load(folder), values.output or run_folder(folder) / "model.onnx"
    difference = jc.export_onnx(trained, path)
    print(f"Wrote {path}. ONNX Runtime agrees with predict to {difference:.0e}.")
    if trained.preprocess.pen:
        print("It takes images in the training images' form; redrawing handwriting is not in it.")

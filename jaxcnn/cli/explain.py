"""Draw one image's way through a network, and the gradient's way back.

Usage: jaxcnn explain RUN [IMAGE] [--label=CLASS] [--output=DIR]

With no IMAGE, it takes a test image of the run's data.
"""

from pathlib import Path

from absl import flags

import jaxcnn as jc
from jaxcnn.cli import opening
from jaxcnn.errors import DataError
from jaxcnn.inference.unseen import examples_of
from jaxcnn.insight.tracing import EXAMPLES, explain_example
from jaxcnn.runs.files import write_output
from jaxcnn.runs.saving import run_folder
from jaxcnn.tables import printable


def define(values: flags.FlagValues) -> None:
    label = "The class to take as right. Default: a test image's own, or else the answer."
    flags.DEFINE_string("output", None, "A folder for the pictures. Default: RUN/explain.", values)
    flags.DEFINE_string("label", None, label, values)
    opening.define(values)


def run(values: flags.FlagValues, folder: str, image: str | None = None) -> None:
    from jaxcnn.insight.figures import of_explanation

    trained = opening.open_run(folder, values.handwriting)
    if image is None:
        source = opening.trained_on(trained, "name a picture")
        split = examples_of(trained, source, EXAMPLES)
        explanation = explain_example(trained, split, jc.predict(trained, split), values.label)
    else:
        explanation = jc.explain(trained, image, values.label)
        if trained.preprocess.is_blank(explanation.image[None])[0]:
            raise DataError(f"{image}: It is blank. To explain it even so, add --nohandwriting.")
    output = Path(values.output or run_folder(folder) / "explain").expanduser()
    for number, (name, figure) in enumerate(of_explanation(explanation)):
        write_output(output / f"{number:03}-{name}.png", figure.png())
    best = explanation.probabilities.argmax()
    answer = printable(trained.classes[best])
    print(f"The answer is {answer}, with {explanation.probabilities[best]:.1%}.")
    print(f"Wrote {number + 1} pictures to {output}; begin with 000-overview.png.")

"""Score a saved run on a data set's test images.

Usage: jaxcnn evaluate RUN [--data=NAME|PATH] [--json]
"""

import json
from dataclasses import asdict

from absl import flags

import jaxcnn as jc
from jaxcnn.cli.arguments import UsageError


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("data", None, "As for train. Default: what the run was trained on.", values)
    flags.DEFINE_boolean("json", False, 'Print one object with "accuracy" and "count".', values)


def run(values: flags.FlagValues, folder: str) -> None:
    trained = jc.load(folder)
    saved = (line.removeprefix("--data=") for line in trained.flags if line.startswith("--data="))
    source = next(saved, None) if values.data is None else values.data
    if source is None:
        raise UsageError(f"{folder} does not say what it was trained on; pass --data.")
    score = jc.evaluate(trained, jc.load_data(source).test)
    text = f"Test accuracy: {score.accuracy:.2%} of {score.count:,} images"
    print(json.dumps(asdict(score)) if values.json else text)

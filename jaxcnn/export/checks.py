"""Comparing an export with `predict`, before it is written."""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import jax
import numpy as np
import onnxruntime
from PIL import Image, ImageDraw

from jaxcnn.errors import ModelError
from jaxcnn.run.prediction import classify, read_images
from jaxcnn.run.run import Run


def difference_on_arrays(run: Run, model: bytes) -> float:
    random = np.random.default_rng(0)
    noise = random.integers(0, 256, (4, *run.input_shape), np.uint8)
    images = noise * (random.random(noise.shape) < np.reshape([1, 0.5, 0.2, 0.05], (4, 1, 1, 1)))
    low, high = run.preprocess.kept_range
    images = (low + images * ((high - low) / 255)).astype(run.preprocess.dtype)
    try:
        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        rows = [session.run(None, {"images": part})[0] for part in (images[:1], images[1:])]
    except Exception as error:  # Its errors have no common base.
        raise ModelError(f"ONNX Runtime cannot run the exported model: {error}") from None
    with jax.default_matmul_precision("highest"):
        return float(np.abs(np.concatenate(rows) - run.probabilities(images)).max())


def difference_on_files(run: Run, model: bytes, script: bytes) -> float:
    """Run the script on a few pictures. A wrong `unfamiliar` counts as a difference of 1."""
    with TemporaryDirectory() as name:
        files = _write_pictures(folder := Path(name))
        (folder / "model.onnx").write_bytes(model)
        (folder / "model_predict.py").write_bytes(script)
        command = [sys.executable, *map(str, [folder / "model_predict.py", *files])]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            raise ModelError(f"The exported script fails: {result.stderr.splitlines()[-1]}")
        with jax.default_matmul_precision("highest"):
            probabilities, unfamiliar = classify(run, inputs := read_images(run, *files))
    differences = [0.0]
    for row, answer in enumerate(map(json.loads, result.stdout.splitlines())):
        if inputs.blank[row]:
            differences.append(answer["label"] != "blank")
            continue
        given = probabilities[row, run.classes.index(answer["label"])]
        differences += [
            abs(own - answer["confidence"]) for own in (given, probabilities[row].max())
        ]
        differences.append(answer["unfamiliar"] != unfamiliar[row])
    return float(max(differences))


def _write_pictures(folder: Path) -> list[Path]:
    """A large and a small colourful JPEG, and a stroke on paper."""
    colours = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8))
    page = Image.new("L", (300, 240), 235)
    ImageDraw.Draw(page).line([(100, 60), (190, 55), (140, 190)], 30, width=7)
    pictures = {
        "a.jpg": colours.resize((400, 300)),
        "b.jpg": colours.resize((40, 30)),
        "c.png": page,
    }
    for name, picture in pictures.items():
        picture.save(folder / name)
    return [folder / name for name in pictures]

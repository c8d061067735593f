"""CIFAR-10's binary batches: records of a label and then the red, green and blue planes."""

import re

import numpy as np

from jaxcnn.data.files import File
from jaxcnn.data.manifest import Choices, Manifest
from jaxcnn.errors import DataError

CLASSES = "airplane automobile bird cat deer dog frog horse ship truck"
_NAME = re.compile(r"(data_batch_\d+|test_batch)(\.bin)?")
_RECORD = 1 + 3 * 32 * 32


def read(files: list[File], choices: Choices) -> list[Manifest]:
    batches = [file for file in files if _NAME.fullmatch(file.name)]
    binary = [file for file in batches if file.suffix == "bin"]
    if batches and not binary:
        raise DataError(
            "These CIFAR-10 batches are Python pickles, which can run code and are never opened. "
            "Fetch the binary version, or use the name cifar10."
        )
    return [_manifest(file) for file in binary]


def _manifest(file: File) -> Manifest:
    with file.unpacked() as source:
        content = np.frombuffer(source.read(), np.uint8)
        if not len(content) or len(content) % _RECORD or content[::_RECORD].max() > 9:
            raise DataError("It is cut short or no batch of CIFAR-10; fetch it again.")
    records = content.reshape(-1, _RECORD)
    images = np.ascontiguousarray(records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
    labels = np.array(CLASSES.split())[records[:, 0]]
    split = "train" if file.name.startswith("data") else "test"
    return Manifest.of_array(file, images, labels, split, reading="CIFAR-10's batches")

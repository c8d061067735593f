"""A reader is a module whose `read(files, choices)` gives the manifests that it finds, if any."""

from jaxcnn.data.files import File
from jaxcnn.data.layout import reading as picture_files
from jaxcnn.data.manifest import Choices, Manifest
from jaxcnn.data.readers import cifar, idx, pixel_table, variables

# Where a folder would suit several, the first wins.
READERS = (idx, cifar, picture_files, pixel_table, variables)


def read_manifests(files: list[File], choices: Choices) -> list[Manifest]:
    found = (reader.read(files, choices) for reader in READERS if files)
    return next(filter(None, found), [])

"""A reader is a module whose `read(files)` gives the parts that it finds, if any."""

from jaxcnn.data.files import File
from jaxcnn.data.readers import cifar, folders, idx, tables, variables
from jaxcnn.data.readers.part import Part

# Where a folder would suit several, the first wins.
READERS = (idx, cifar, folders, tables, variables)


def read_parts(files: list[File]) -> list[Part]:
    return next(filter(None, (reader.read(files) for reader in READERS)), [])

"""EMNIST stores its images transposed, and numbers its classes in a way of its own."""

import re
from string import ascii_lowercase, ascii_uppercase, digits

import numpy as np

from jaxcnn.data.readers.part import Part

_MERGED = digits + ascii_uppercase + "abdefghnqrt"
_NAMES = {
    "letters": "?" + ascii_lowercase,
    "byclass": digits + ascii_uppercase + ascii_lowercase,
    "balanced": _MERGED,
    "bymerge": _MERGED,
}


def corrected(part: Part, file_name: str) -> Part:
    """The part upright and with its classes' names, if the file is named as EMNIST's are."""
    if not (match := re.match(r"emnist[-_]([a-z]*)", file_name.lower())):
        return part
    labels, names = part.labels, _NAMES.get(match[1], "")
    if labels is not None and np.isin(labels, np.arange(len(names)).astype(labels.dtype)).all():
        labels = np.array(list(names))[labels.astype(int)]
    return part._replace(images=np.asarray(part.images).swapaxes(1, 2), labels=labels)

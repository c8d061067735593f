"""EMNIST stores its images transposed, and numbers its classes in a way of its own."""

import re
from dataclasses import replace
from string import ascii_lowercase, ascii_uppercase, digits

import numpy as np

from jaxcnn.data.manifest import Manifest

_MERGED = digits + ascii_uppercase + "abdefghnqrt"
_NAMES = {
    "letters": "?" + ascii_lowercase,
    "byclass": digits + ascii_uppercase + ascii_lowercase,
    "balanced": _MERGED,
    "bymerge": _MERGED,
}


def corrected(manifest: Manifest, file_name: str) -> Manifest:
    """Upright and with the classes' names, if the file is named as EMNIST's are."""
    if not (match := re.match(r"emnist[-_]([a-z]*)", file_name.lower())):
        return manifest
    labels, names = manifest.labels, _NAMES.get(match[1], "")
    if np.isin(labels, np.arange(len(names)).astype(str)).all():
        labels = np.array(list(names))[labels.astype(int)]
    return replace(manifest, images=np.asarray(manifest.images).swapaxes(1, 2), labels=labels)

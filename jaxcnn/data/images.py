"""Arrays of pixels, brought to the one form that training and prediction use: uint8 NHWC."""

import logging

import numpy as np
from numpy.typing import ArrayLike

from jaxcnn.data.storage import chunks, joined
from jaxcnn.errors import DataError

log = logging.getLogger(__name__)


def as_images(images: ArrayLike, white: int | None = None) -> tuple[np.ndarray, int | None]:
    """uint8 NHWC images from N×H×W or NHWC ones, and for floats what stood for white: 1 or 255.

    Floats that stay within 0..1 are scaled up, unless `white` says that they are merely dark.
    """
    images = np.asarray(images)
    if images.ndim == 3:
        images = images[..., None]
    if images.ndim != 4 or 0 in images.shape[1:] or images.dtype.kind not in "buif":
        raise DataError(
            "Images must be numbers of shape (count, height, width) or (count, height, width, "
            f"channels), not {images.dtype} of shape {images.shape}."
        )
    if images.shape[1] in (1, 3) and min(images.shape[2:]) > 4:
        raise DataError(
            f"Images of shape {images.shape} seem to have their channels first; "
            "move them last with images.transpose(0, 2, 3, 1)."
        )
    if images.dtype == np.uint8 or not images.size:
        return images.astype(np.uint8, copy=False), white
    white = _white_of(images, white)
    scale = np.float32(255 / white)
    pieces = (np.rint(part * scale).astype(np.uint8) for part in chunks(images))
    return joined(pieces, images.shape[1:]), white if images.dtype.kind == "f" else None


def _white_of(images: np.ndarray, known: int | None) -> int:
    ends = np.array([(part.min(), part.max()) for part in chunks(images)], float)
    low, high = ends.min(), ends.max()
    if images.dtype.kind == "b":
        return 1
    if images.dtype.kind == "f" and low >= 0 and high <= 1:
        if known == 255 and high > 0:
            log.warning("The run was trained on floats up to 255, so these count as nearly black.")
        return known or 1
    # Rounding would wipe out fractions that overshoot 1, as after resampling or standardising.
    overshoots = known != 255 and high < 16 and any(np.any(part % 1) for part in chunks(images))
    if overshoots or not (low >= 0 and high <= 255):
        raise DataError(
            f"Pixels must lie in 0..255, or in 0..1 as floats, but these span {low:g} to "
            f"{high:g}. Rescale or clip them; a first layer Standardize() can centre them."
        )
    return 255

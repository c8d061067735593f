"""Arrays of pixels in the form in which they are kept, and the range of their values.

Images are NHWC: uint8 if 256 levels hold them, and otherwise float32. Their value range, the values
that the network sees as 0 and 1, is None for 8-bit images. Floats of the range UNIT are kept
multiplied by 255, like 8-bit images; all others are kept as they are.
"""

import logging
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jaxcnn.data.storage import chunks, joined
from jaxcnn.errors import DataError

log = logging.getLogger(__name__)

Range = tuple[float, float]
UNIT, BYTE, WORD = (0.0, 1.0), (0.0, 255.0), (0.0, 65535.0)


def as_nhwc(images: ArrayLike) -> np.ndarray:
    """From N×H×W or NHWC."""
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
    return images


def measured(images: ArrayLike) -> tuple[np.ndarray, Range | None]:
    """Training images as they are kept, and their value range."""
    images = as_nhwc(images)
    if images.dtype == np.uint8 or not images.size:
        return images.astype(np.uint8, copy=False), None
    low, high = extremes(images)
    for usual in (BYTE,) if images.dtype.kind in "iu" else (UNIT, BYTE):
        factor = 255 / usual[1]
        # Text files round their numbers, so a level is not always hit exactly.
        has_levels = high == low or factor * (high - low) > 0.9
        if low >= 0 and high <= usual[1] and has_levels and _are_whole(images, factor, 0.07):
            return _cast(images, factor, np.uint8), usual if images.dtype.kind == "f" else None
    value_range = range_around(low, high)
    return _cast(images, 255 if value_range == UNIT else 1, np.float32), value_range


def range_around(low: float, high: float) -> Range:
    """A usual range if the values fill half of it, and otherwise their own."""
    for usual in UNIT, BYTE, WORD:
        if low >= 0 and high <= usual[1] <= 2 * (high - low):
            return usual
    return low, high if high > low else low + max(1, abs(low))


def converted(images: ArrayLike, value_range: Range | None, dtype: DTypeLike) -> np.ndarray:
    """Further images, kept as training images of that value range and type are."""
    images = as_nhwc(images)
    if images.dtype == np.uint8 or not images.size:
        return _cast(images, 1, dtype)
    (low, high), is_integer = extremes(images), images.dtype.kind in "iu"
    if not is_on_byte_scale(value_range):
        return _cast(images, 1, dtype)
    slack = 0 if value_range is None else 0.5  # New images may overshoot the training images.
    is_unit = not is_integer and -slack <= low <= high <= 1 + slack
    if is_unit and (value_range != BYTE or images.dtype == bool):
        return _cast(images, 255, dtype)
    if is_unit and high > 0:
        log.warning("The run was trained on floats up to 255, so these count as nearly black.")
    slack = 127 if value_range == BYTE else 0
    # Small fractions are more likely standardised images than very dark ones.
    is_doubtful = value_range is None and high < 16 and not _are_whole(images, 1, 0)
    if is_doubtful or not -slack <= low <= high <= 255 + slack:
        raise DataError(
            f"The training images had pixels in 0..255, or in 0..1 as floats, but these span "
            f"{low:g} to {high:g}. Scale them in the same way."
        )
    return _cast(images, 1, dtype)


def rescaled(
    images: np.ndarray, own_range: Range | None, value_range: Range | None, dtype: DTypeLike
) -> np.ndarray:
    """As `converted`, for images that are already kept by a range of their own."""
    if own_range == value_range or (is_on_byte_scale(own_range) and is_on_byte_scale(value_range)):
        return _cast(images, 1, dtype)
    if own_range == UNIT:
        return _cast(images, 1 / 255, dtype)
    return converted(images, value_range, dtype)


def is_on_byte_scale(value_range: Range | None) -> bool:
    return value_range in (None, UNIT, BYTE)


def scaled(images: Any, kept_range: Range) -> Any:
    """What the network sees: float32, with the ends of the range at 0 and 1. For JAX too."""
    low, high = kept_range
    return (images.astype(np.float32) - low) / (high - low)


def extremes(images: np.ndarray) -> Range:
    ends = np.array([(part.min(), part.max()) for part in chunks(images)], float)
    if not (np.abs(ends) < np.finfo(np.float32).max / 2).all():
        raise DataError("Some pixels are NaN or infinite. Replace them, as numpy.where can.")
    return float(ends.min()), float(ends.max())


def _are_whole(images: np.ndarray, factor: float, slack: float) -> bool:
    parts = (part * np.float32(factor) for part in chunks(images))
    return images.dtype.kind != "f" or all(abs(x - x.round()).max() <= slack for x in parts)


def _cast(images: np.ndarray, factor: float, dtype: DTypeLike) -> np.ndarray:
    def cast(part: np.ndarray) -> np.ndarray:
        part = part * np.float32(factor)
        if factor == 255 or dtype == np.dtype(np.uint8):
            part = part.clip(0, 255)
        return (part.round() if dtype == np.dtype(np.uint8) else part).astype(dtype)

    if factor == 1 and images.dtype == dtype:
        return images
    return joined(map(cast, chunks(images)), images.shape[1:], dtype)

"""Images from flat rows of values, and from a stream of them."""

from math import isqrt, prod
from typing import IO

import numpy as np

from jaxcnn.data.storage import stored
from jaxcnn.errors import DataError


def unflattened(rows: np.ndarray) -> tuple[np.ndarray, str]:
    """Rows as square grey or colour images, and a phrase that says how they were read.

    Colours may alternate, or come as three planes. The right reading is the smoother one.
    """
    count, (side, channels) = len(rows), square_shape(rows.shape[1])
    images, phrase = rows.reshape(count, side, side, channels), f"rows of {side}×{side} pixels"
    if channels == 3 and count:
        planes = rows.reshape(count, 3, side, side).transpose(0, 2, 3, 1)
        if _roughness(planes) < 0.95 * _roughness(images):
            return planes, f"{phrase} in three colour planes"
    return images, phrase


def is_square(size: int) -> bool:
    return bool(_squares(size))


def square_shape(size: int) -> tuple[int, int]:
    """The side and the channels of a square image of `size` values."""
    if squares := _squares(size):
        return squares[0]
    raise DataError(
        f"Its rows of {size:,} values are not square images, as 784 pixels are 28×28. "
        "Leave out other columns, or save the images in their shape, as .npz or .mat."
    )


def _squares(size: int) -> list[tuple[int, int]]:
    shapes = [(isqrt(max(size, 0) // channels), channels) for channels in (1, 3)]
    return [
        (side, channels) for side, channels in shapes if side > 1 and side**2 * channels == size
    ]


def _roughness(images: np.ndarray) -> float:
    sample = images[:: 1 + len(images) // 200].astype(np.float32)
    return float(sum(np.abs(np.diff(sample, axis=axis)).mean() for axis in (1, 2)))


def read_values(source: IO[bytes], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """The rest of the file, piece by piece, so that a false header cannot exhaust memory."""
    size = prod(shape) * dtype.itemsize

    def copy(target: IO[bytes]) -> None:
        while target.tell() <= size and (piece := source.read(1 << 20)):
            target.write(piece)

    content, _ = stored(copy)
    if len(content) != size:
        raise DataError(
            f"It does not hold the {prod(shape):,} values of shape {shape} that its header "
            "promises: it is cut short or damaged; fetch it again."
        )
    return content.view(dtype).reshape(shape)

"""Where a sliding window falls on an image."""

from dataclasses import dataclass
from math import ceil
from typing import Literal

from jaxcnn.errors import ModelError

Size = int | tuple[int, int]
Padding = Literal["valid", "same"] | int | tuple[Size, Size]


@dataclass(frozen=True)
class Slide:
    """A window's way along one axis: window `i` starts at pixel `i * stride - before`."""

    length: int  # of the input
    size: int
    stride: int
    before: int  # padding ahead of the first pixel
    count: int  # of windows, which is the length of the output

    @property
    def after(self) -> int:
        """Padding behind the last pixel; negative if the last pixels are never read."""
        return (self.count - 1) * self.stride + self.size - self.before - self.length

    def span(self, windows: int) -> int:
        """The pixels that so many neighbouring windows cover."""
        return self.size + (windows - 1) * self.stride


Window = tuple[Slide, Slide]  # down the rows, along the columns


def pair(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


def place_window(shape: tuple[int, ...], size: Size, stride: Size, padding: Padding) -> Window:
    """Slide a window over a batch of the given NHWC `shape`.

    >>> rows, columns = place_window((1, 28, 20, 3), size=5, stride=2, padding="same")
    >>> rows.count, columns.count, rows.before, rows.after
    (14, 10, 1, 2)
    """
    if len(shape) == 2:
        raise ModelError("it needs (height, width, channels); put it before any Dense layer")
    if len(shape) != 4:
        raise ModelError(
            "it needs (height, width, channels), such as (28, 28, 1), for each image of a batch"
        )
    paddings = padding if isinstance(padding, tuple) else (padding, padding)
    rows, columns = map(_slide, shape[1:3], pair(size), pair(stride), paddings)
    if rows.count < 1 or columns.count < 1:
        raise ModelError(
            f"its window of shape {pair(size)} is larger than that; "
            'use a smaller window, padding="same" or fewer pools'
        )
    return rows, columns


def _slide(length: int, size: int, stride: int, padding: str | Size) -> Slide:
    if padding == "same":
        total = max((ceil(length / stride) - 1) * stride + size - length, 0)
        before, after = total // 2, total - total // 2
    else:
        before, after = (0, 0) if isinstance(padding, str) else pair(padding)
    return Slide(length, size, stride, before, (before + length + after - size) // stride + 1)

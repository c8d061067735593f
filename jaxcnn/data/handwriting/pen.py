"""Telling whether images have MNIST's form: one centred symbol of a set size on an empty page."""

from dataclasses import dataclass

import numpy as np

from jaxcnn.data.storage import gather

_INK = 48  # above what JPEG and resampling leave on an empty page


@dataclass(frozen=True)
class Pen:
    """The defaults are MNIST's."""

    box: int = 20  # the longer side of a symbol, in pixels
    dark: bool = False  # dark ink on white, rather than light on black
    aspect: float = 0.8  # the usual width of a symbol, for its height

    @staticmethod
    def of(images: np.ndarray) -> Pen | None:
        """The pen that wrote these uint8 NHWC images, if they have that form."""
        if images.shape[3] != 1 or min(images.shape[1:3]) < 16:
            return None
        rows = np.linspace(0, len(images) - 1, min(len(images), 100), dtype=int)
        sample = gather(images, rows)[..., 0]
        dark = bool(sample.mean() > 127)
        sample = 255 - sample if dark else sample
        inked = sample > _INK
        if (sample <= 8).mean() < 0.55:
            return None
        sides, _ = _boxes(inked)
        aspect = round(float(np.median(sides[1] / sides[0])), 2)
        pen = Pen(round(np.median(sides.max(0))), dark, aspect)
        # Clothes fill their frame from edge to edge, shoes are flat, and shapes have solid middles.
        has_margin = min(images.shape[1:3]) / 2 <= pen.box <= min(images.shape[1:3]) - 2
        is_strokes = _core(sample > 127, round(pen.box / 4)).sum() < 0.03 * inked.sum()
        is_writing = has_margin and aspect < 1.4 and is_strokes
        return pen if is_writing and pen.matches(sample).mean() > 0.8 else None

    def matches(self, images: np.ndarray) -> np.ndarray:
        """Which of the N×H×W images, light on black, are in this pen's form already."""
        sides, middle = _boxes(images > _INK)
        side = sides.max(0)
        mass = images.sum((1, 2), dtype=float).clip(1)
        weighed = [
            images.sum(2 - axis) @ np.arange(images.shape[1 + axis]) / mass for axis in (0, 1)
        ]
        centre = (np.array(images.shape[1:])[:, None] - 1) / 2
        offset = np.minimum(abs(middle - centre).max(0), abs(weighed - centre).max(0))
        is_crisp = (np.median(images, (1, 2)) <= 8) & (images.max((1, 2)) > 200)
        return is_crisp & (offset <= 1.5) & (0.7 * self.box <= side) & (side <= self.box + 2)


def _boxes(inked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sides and the middle, down and across, of the box around each image's ink."""
    lines = [np.asarray(inked.any(axis)) for axis in (2, 1)]
    first = np.array([line.argmax(1) for line in lines])
    last = np.array([line.shape[1] - 1 - line[:, ::-1].argmax(1) for line in lines])
    return last - first + 1, (first + last) / 2


def _core(inked: np.ndarray, side: int) -> np.ndarray:
    """Where a square of `side` fits wholly inside the ink."""
    for _ in range(side - 1):
        inked = inked[:, 1:] & inked[:, :-1]
        inked = inked[:, :, 1:] & inked[:, :, :-1]
    return inked

"""Handwriting on a page, redrawn in the form of a run's training images."""

from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from jaxcnn.data.handwriting.pen import Pen
from jaxcnn.data.handwriting.strokes import Mark, find_marks, stroke_width
from jaxcnn.data.pictures import LEAST_SIDE, resize

_STROKE = 1 / 7  # of a symbol's size
_NARROW, _MOST_NARROWING = 0.8, 0.6  # fractions of the usual width, and of its own
_MOST_CLUTTER = 0.3
_CANVAS = 90  # pixels, on which strokes are thickened


class Page(NamedTuple):
    """What else is on a page from which one symbol was read."""

    is_cluttered: bool = False  # Other lines crowd the symbol, as in a photograph of some object.
    symbols: int = 1


def one_symbol(
    pixels: np.ndarray, shape: tuple[int, ...], pen: Pen
) -> tuple[np.ndarray, Callable[[], Page]]:
    """The main symbol on the page as an image of `shape`, and a way to examine the rest.

    A blank page gives an empty image.
    """
    plain = resize(pixels, (*shape[:2], 1))[..., 0]
    plain = 255 - plain if np.median(plain) > 127 else plain
    same_outline = pixels.shape[0] * shape[1] == pixels.shape[1] * shape[0]
    if same_outline and pen.matches(plain[None])[0]:
        return _finished(plain, shape, pen), Page
    marks = find_marks(page := _page(pixels))
    if not marks:
        return _finished(np.zeros_like(plain), shape, pen), Page
    symbol, *others = marks[:40]
    # The bar of a 5, or the rest of a broken line, is near and no mere speck.
    others = [mark for mark in others if mark.weight > 0.02 * symbol.weight]
    while near := [mark for mark in others if _belongs(mark, symbol)]:
        symbol, others = reduce(or_, near, symbol), [mark for mark in others if mark not in near]

    def examine() -> Page:
        return Page(_clutter(page, symbol) > _MOST_CLUTTER, len(_symbols(marks)))

    return _finished(_redrawn(symbol, shape, pen), shape, pen), examine


def rows_of_symbols(pixels: np.ndarray, shape: tuple[int, ...], pen: Pen) -> list[list[tuple]]:
    """The separate symbols on the page, row by row and from left to right.

    Each comes with its left, top, right and bottom, as fractions of the page.
    """
    rows: list[list[Mark]] = []
    page = _page(pixels)
    for symbol in sorted(_symbols(find_marks(page)), key=lambda mark: mark.low[1]):
        # Each row is followed from its last symbol, so that it may slope.
        row = min(rows, key=lambda row: symbol.gaps(row[-1])[0], default=None)
        if row is not None and symbol.gaps(row[-1])[0] < -0.3 * min(symbol.size, row[-1].size):
            row.append(symbol)
        else:
            rows.append([symbol])
    rows.sort(key=lambda row: row[0].low[0])

    def with_box(mark: Mark) -> tuple[np.ndarray, np.ndarray]:
        box = np.concatenate([(corner / page.shape)[::-1] for corner in (mark.low, mark.high)])
        return _finished(_redrawn(mark, shape, pen), shape, pen), box

    return [[*map(with_box, row)] for row in rows]


def _page(pixels: np.ndarray) -> np.ndarray:
    scale = min(1, LEAST_SIDE / min(pixels.shape[:2]), 3 * LEAST_SIDE / max(pixels.shape[:2]))
    height, width = (max(1, round(scale * side)) for side in pixels.shape[:2])
    return resize(pixels, (height, width, 1))[..., 0]


def _clutter(page: np.ndarray, symbol: Mark) -> float:
    """The area of other lines around the symbol, over its own. The edge of a shadow is no line."""
    low = (symbol.low - int(0.3 * symbol.size)).clip(0)
    region = tuple(map(slice, low, symbol.high + int(0.3 * symbol.size)))
    area, width = (
        ndimage.gaussian_filter(page[region].astype(np.float32), 0.9),
        stroke_width(symbol.mask()),
    )
    mask = np.zeros(area.shape, bool)
    mask[*(symbol.points - low[:, None])] = True
    paper = (
        paint(area, int(3 * width) + 3) for paint in (ndimage.grey_closing, ndimage.grey_opening)
    )
    lines = max((np.abs(area - own) for own in paper), key=lambda contrast: contrast[mask].mean())
    is_other = ~ndimage.maximum_filter(mask, int(width) + 5)
    return float((is_other & (lines > 0.25 * np.median(lines[mask]))).sum() / mask.sum())


def _belongs(mark: Mark, symbol: Mark) -> bool:
    is_stroke = mark.weight > 0.12 * symbol.weight
    return bool(mark.gaps(symbol).max() < (0.45 if is_stroke else 0.08) * symbol.size)


def _symbols(marks: list[Mark]) -> list[Mark]:
    """Give each lesser mark to the nearest whole symbol, or drop it if it is far from all."""
    if not marks:
        return []
    heights = [(mark.high - mark.low)[0] for mark in marks if mark.weight > 0.15 * marks[0].weight]
    height = np.percentile(heights, 70)
    symbols: list[Mark] = []
    for mark in sorted(marks, key=lambda mark: mark.low[0] - mark.high[0]):
        sides = mark.high - mark.low
        gaps = [mark.gaps(symbol) for symbol in symbols]
        nearest = min(range(len(gaps)), key=lambda index: gaps[index].max(), default=None)
        gap = np.array([np.inf, np.inf]) if nearest is None else gaps[nearest]
        overlaps = gap[0] < 0 and gap[1] < -0.5 * sides[1]
        is_piece = sides[0] < 0.55 * height and gap.max() < 0.2 * height
        if nearest is not None and (overlaps or is_piece):
            symbols[nearest] |= mark
        elif sides[0] > 0.4 * height:
            symbols.append(mark)
    return symbols


def _redrawn(mark: Mark, shape: tuple[int, ...], pen: Pen) -> np.ndarray:
    """With strokes of the usual thickness, fitted into the pen's box and centred by mass."""
    mask = mark.mask()
    height, width = mask.shape
    # A wide hand, such as gives a 1 a long upstroke, is read better when made narrow.
    narrowed = np.clip(_NARROW * pen.aspect * height, _MOST_NARROWING * width, width)
    scale = _CANVAS / max(height, narrowed)
    # A hairline must survive the scaling.
    canvas = _scaled(mask, scale * height, scale * narrowed)
    canvas = canvas > min(0.5, stroke_width(mask) * scale / 4, canvas.max() / 2)
    missing = max(0, _STROKE * _CANVAS - stroke_width(canvas)) / 2
    distance = ndimage.distance_transform_edt(~np.pad(canvas, int(missing) + 1))
    thick = (missing + 1 - distance).clip(0, 1)
    thick = thick[ndimage.find_objects((thick > 0).astype(int))[0]]
    small = _scaled(thick, *np.multiply(thick.shape, pen.box / max(thick.shape)))
    spare = np.subtract(shape[:2], small.shape)
    corner = np.rint(np.divide(shape[:2], 2) - ndimage.center_of_mass(small)).astype(int)
    margins = [(before, room - before) for before, room in zip(corner.clip(0, spare), spare)]
    return np.rint(255 * np.pad(small / small.max(), margins)).astype(np.uint8)


def _scaled(image: np.ndarray, height: float, width: float) -> np.ndarray:
    picture = Image.fromarray(image.astype(np.float32))
    size = round(width) or 1, round(height) or 1
    return np.asarray(picture.resize(size, Image.Resampling.BICUBIC)).clip(0, 1)


def _finished(image: np.ndarray, shape: tuple[int, ...], pen: Pen) -> np.ndarray:
    return np.broadcast_to((255 - image if pen.dark else image)[..., None], shape)

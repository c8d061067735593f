"""Finding the pen strokes in a scan, a drawing or a photograph of a page."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

_FAINTEST = 0.13  # the least contrast of ink with its paper
_DIM = 100  # Contrast is a fraction of the brightness, or of this, below which noise would swell.
_INKED = 0.3  # the fraction of the ink's contrast from which a pixel counts as inked
_ABOVE_RULING = 0.55
_OUTLINED = 0.8  # the least fraction of a mark's outline that must lie on paper
_WIDEST = (1 / 48, 1 / 24, 1 / 12, 1 / 6, 1 / 3)  # strokes to try, as fractions of the page


@dataclass(frozen=True, eq=False)
class Mark:
    """Some inked pixels."""

    points: np.ndarray  # (2, count): their rows and columns
    contrast: np.ndarray
    at_edge: bool  # Shadows, fingers and the table come in from there.

    @property
    def low(self) -> np.ndarray:
        return self.points.min(1)

    @property
    def high(self) -> np.ndarray:
        return self.points.max(1) + 1

    @property
    def size(self) -> int:
        return int((self.high - self.low).max())

    @property
    def weight(self) -> float:
        return float(self.contrast.sum()) * (0.3 if self.at_edge else 1)

    @property
    def slenderness(self) -> float:
        """Its length in widths."""
        return len(self.contrast) / stroke_width(self.mask()) ** 2

    def __or__(self, other: Mark) -> Mark:
        points, contrast = np.hstack([self.points, other.points]), [self.contrast, other.contrast]
        return Mark(points, np.concatenate(contrast), self.at_edge or other.at_edge)

    def gaps(self, other: Mark) -> np.ndarray:
        """Between the two boxes, down and across; negative where they overlap."""
        return np.maximum(self.low, other.low) - np.minimum(self.high, other.high)

    def mask(self) -> np.ndarray:
        mask = np.zeros(self.high - self.low, bool)
        mask[*(self.points - self.low[:, None])] = True
        return mask


def find_marks(grey: np.ndarray) -> list[Mark]:
    """The connected strokes on a page, be they dark or light, weightiest first."""
    # A slight blur joins the dots of a dithered scan and calms a camera's noise.
    page = ndimage.gaussian_filter(grey.astype(np.float32), min(max(grey.shape) / 110, 0.9))
    rim = np.concatenate([page[0], page[-1], page[:, 0], page[:, -1]])
    paper = np.median(rim)
    contrast, is_paper = np.abs(page - paper) / max(page.max(), _DIM), np.abs(rim - paper) < 6
    if is_paper.all() and abs(np.median(page) - paper) < 6:  # evenly lit
        return _marks(contrast)
    marks = _marks(contrast, bands=True) if is_paper.mean() > 0.4 else []
    if _is_cropped(marks, page.shape) or (is_paper.mean() > 0.8 and _is_a_tall_one(marks)):
        return marks
    return max((_on_uneven_paper(page, dark) for dark in (True, False)), key=_likeness_to_strokes)


def stroke_width(mask: np.ndarray) -> float:
    """A long stroke's area is its width times half of its outline."""
    padded = np.pad(mask, 1)
    outline = sum(np.count_nonzero(np.diff(padded, axis=axis)) for axis in (0, 1)) * np.pi / 4
    return 2 * float(mask.sum()) / outline


def _on_uneven_paper(page: np.ndarray, dark: bool) -> list[Mark]:
    """Paint over all that is thinner than some width; what is left is the paper and its shadows.

    That width must exceed the strokes', but the corner of a shadow is thin too. Ink has paper all
    round it, whereas such a corner, or a part of a stroke, goes on at one side.
    """
    nearest_ink = (ndimage.minimum_filter if dark else ndimage.maximum_filter)(page, 7)
    above_ink = _contrast(page, nearest_ink)
    best: list[Mark] = []
    highest = 0.0
    for fraction in _WIDEST:
        width = round(fraction * max(page.shape) / 2) * 2 + 3
        paper = (ndimage.grey_closing if dark else ndimage.grey_opening)(page, width)
        marks = _marks(_contrast(page, paper))
        outlined = {mark: _fraction_on_paper(mark, above_ink) for mark in marks}
        whole = [mark for mark in marks if outlined[mark] > _OUTLINED]
        if not _has_writing(whole, page.shape):
            continue
        weights = [mark.weight for mark in whole]
        score = np.average([outlined[mark] for mark in whole], weights=weights)
        if score > highest or whole[0].size > 2 * best[0].size:
            best, highest = whole, score
        if score > 0.99 and whole[0] is marks[0]:
            break
    return best


def _contrast(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(a - b) / np.maximum(np.maximum(a, b), _DIM))


def _fraction_on_paper(mark: Mark, above_ink: np.ndarray) -> float:
    """How much of a ring round the mark, as far as it is on the page, stands out from the ink."""
    near = ndimage.maximum_filter(np.pad(mark.mask(), 2), 3)
    ring = np.nonzero(ndimage.maximum_filter(near, 3) & ~near) + mark.low[:, None] - 2
    ring = ring[:, ((ring >= 0) & (ring < np.array(above_ink.shape)[:, None])).all(0)]
    values = above_ink[*ring] if ring.size else np.zeros(1)
    fraction = np.mean(values > max(_FAINTEST / 2, 0.3 * np.percentile(values, 80)))
    # A shadow that comes in from the edge has paper on all the sides that can be seen.
    return 0 if mark.at_edge and mark.slenderness < 9 else float(fraction)


def _marks(contrast: np.ndarray, bands: bool = False) -> list[Mark]:
    """`bands` keeps straight marks that run from edge to edge."""
    side = max(contrast.shape)
    inner = contrast[tuple(slice(n // 20, n - n // 20) for n in contrast.shape)].ravel()
    # The strongest few pixels may be a speck of dirt.
    rank = min(side // 6 + 1, len(inner))
    ink, grain = np.partition(inner, -rank)[-rank], np.percentile(inner[::7], 25 if bands else 50)
    if ink < max(_FAINTEST, 3.5 * grain):
        return []
    marks = _above(contrast, grain + _INKED * (ink - grain), bands)
    if marks and marks[0].at_edge and not bands:  # It may be tangled in the lines of ruled paper.
        darker = _above(contrast, grain + _ABOVE_RULING * (ink - grain), bands)
        if darker and not darker[0].at_edge and marks[0].size > 0.9 * min(contrast.shape):
            marks = darker
    return marks if _has_writing(marks, contrast.shape) else []


def _above(contrast: np.ndarray, threshold: float, bands: bool) -> list[Mark]:
    regions, _ = ndimage.label(contrast > threshold, np.ones((3, 3)))
    areas, boxes = np.bincount(regions.ravel())[1:], ndimage.find_objects(regions)
    marks = []
    for index in np.argsort(-areas)[:1000]:
        corner = np.array([[axis.start] for axis in boxes[index]])
        points = np.array(np.nonzero(regions[boxes[index]] == index + 1)) + corner
        edges = np.sum(points.min(1) == 0) + np.sum(points.max(1) + 1 == contrast.shape)
        mark = Mark(points, contrast[*points], bool(edges))
        is_band = edges > 1 and not bands and _is_straight(mark)
        if not (is_band or (edges and _is_frame(mark, np.array(contrast.shape)))):
            marks.append(mark)
    return sorted(marks, key=lambda mark: -mark.weight)


def _has_writing(marks: list[Mark], page: tuple[int, ...]) -> bool:
    """Specks alone are no writing: there is a stroke, or something too large for a speck."""
    side = max(page)
    large = (mark for mark in marks[:20] if mark.size > max(side / 40, 4))
    large = (mark for mark in large if not (mark.at_edge and mark.slenderness > 300))  # a grid
    return any(mark.size > min(side / 5, 3 * stroke_width(mark.mask())) for mark in large)


def _is_frame(mark: Mark, page: np.ndarray) -> bool:
    distance = np.minimum(mark.points, page[:, None] - 1 - mark.points) / page[:, None]
    return bool(distance.min(0).max() < 0.06)


def _is_straight(mark: Mark) -> bool:
    """As a ruled line or a band of shadow is."""
    spread = max(np.linalg.eigvalsh(np.cov(mark.points, bias=True))[0], 0) ** 0.5
    return bool(spread < 0.6 * stroke_width(mark.mask()))


def _is_cropped(marks: list[Mark], page: tuple[int, ...]) -> bool:
    """Whether the picture was cut close round one symbol, which leaves little paper to go by."""
    if not marks or sum(mark.weight for mark in marks) > 1.5 * marks[0].weight:
        return False
    fills = ((marks[0].high - marks[0].low) / page).min() > 0.85
    return bool(fills and marks[0].slenderness > 5 and marks[0].contrast.mean() > 0.3)


def _is_a_tall_one(marks: list[Mark]) -> bool:
    """Whether there is just one strong, upright stroke. It may run from edge to edge."""
    if len(marks) != 1 or np.diff(marks[0].high - marks[0].low)[0] >= 0:
        return False
    return bool(9 < marks[0].slenderness < 100 and marks[0].contrast.mean() > 0.5)


def _likeness_to_strokes(marks: list[Mark]) -> float:
    """Strokes are strong, and long for their width, as the holes in an 8 are not."""
    if not marks:
        return 0
    return float(marks[0].contrast.mean() * min(marks[0].slenderness, 12))

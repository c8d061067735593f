"""Copies that were cropped, shifted or turned, whose hashes differ until they are aligned.

Each picture is aligned with the few that look most like it when blurred (Lucas and Kanade's
method), and then the middle that they share is compared.
"""

from collections.abc import Iterator

import numpy as np

from jaxcnn.data.duplicates.hashes import SIDE, cosines, spectra

FREQUENCIES = 24  # along each axis of the spectra that this needs
_PIXELS = 32  # a side, of the thumbnails that are made from them
_CANDIDATES = 4  # for each picture
_BLOCK = 3000  # pictures that are compared all with all
_MIDDLE = 0.64  # of the width and height
# From coarse to fine: the frequencies kept, the points a side that are compared, and the steps.
_STAGES = ((9, 8, 4), (16, 12, 4), (24, 16, 2))


def aligned_pairs(
    all_spectra: np.ndarray, tolerance: np.ndarray, rows: np.ndarray, are_tiny: bool
) -> np.ndarray:
    """Pairs of `rows` that are copies of each other. `tolerance` is that of their hashes."""
    found = [np.empty((0, 2), int)]
    for block in _blocks(all_spectra, rows[tolerance[rows] > 0.015]):
        own = all_spectra[block].astype(np.float32)
        pairs, warps, rarity = _candidates(own)
        pairs, differences = _differences(own, pairs, warps)
        # Aligning makes any two plain shapes alike, and tiny ones most of all. So a picture may
        # differ from its copy only as far as it is rich in detail, or unlike the other pictures.
        weight = tolerance[block].clip(0 if are_tiny else 0.055, 0.09) - 0.015 * are_tiny
        limits = np.maximum(0.6 * tolerance[block] - 0.03, weight * rarity.clip(max=0.5))
        found.append(block[pairs[differences < limits[pairs].min(1)]])
    return np.concatenate(found)


def _blocks(all_spectra: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Halve the rows again and again, by features that mirroring and turning do not change."""

    def halved(features: np.ndarray, own: np.ndarray) -> Iterator[np.ndarray]:
        if len(own) <= _BLOCK:
            yield rows[np.sort(own)]
            return
        centred = features[own] - features[own].mean(0)
        widest = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
        order = own[(centred @ widest).argsort(kind="stable")]
        # The halves overlap, since a copy's features are not quite the same.
        size = len(own) * 53 // 100
        yield from halved(features, order[:size])
        yield from halved(features, order[-size:])

    if len(rows) > 1:
        pieces = np.array_split(rows, 1 + len(rows) // _BLOCK)
        features = np.concatenate([_ring_features(all_spectra[own]) for own in pieces])
        yield from halved(features, np.arange(len(rows)))


def _ring_features(own: np.ndarray) -> np.ndarray:
    """The strengths of the slowest waves around three rings about the centre."""
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    points = np.hstack([r * np.stack([np.sin(angles), np.cos(angles)]) for r in (0.15, 0.35, 0.6)])
    rings = _blurred_at(own[:, :8, :8], points).reshape(len(own), -1, len(angles))
    waves = np.fft.rfft(rings)[..., :4]
    return np.dstack([waves[..., :1].real, np.abs(waves[..., 1:])]).reshape(len(own), -1)


def _blurred_at(low: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The pictures that have only these `low` frequencies, at the points, standardised."""
    # Blurring and sampling are linear, so do them to the basis pictures only.
    side = low.shape[1]
    basis = _thumbnails(np.eye(side**2, dtype=np.float32).reshape(-1, side, side), side)
    weights = _sampled(basis, np.arange(side**2), points.astype(np.float32))
    return _standardized(low.reshape(len(low), -1).astype(np.float32, copy=False) @ weights)


def _candidates(own: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs that look alike, a rough map between each, and how unlike others each picture is."""
    count, side, guesses = len(own), 12, _first_guesses()
    points = _grid(side, _MIDDLE)
    points = points[:, np.hypot(*points[:2]) < _MIDDLE]
    edges = own[:, :side, :side] * np.hypot(*np.indices((side, side), np.float32))
    views = [_blurred_at(edges, guess @ points) for guess in guesses]
    likeness = np.full((count, count), -1, np.float32)
    for start in range(0, count, 128):  # So few rows stay in the processor's cache.
        rows, plain = likeness[start : start + 128], views[0][start : start + 128]
        for view in views:
            np.maximum(rows, plain @ view.T, out=rows)
    np.fill_diagonal(likeness, -1)
    most, rank = min(_CANDIDATES, count - 1), 1 + min(count // 25, 20)
    rarity = 1 - np.partition(likeness, -rank)[:, -rank]
    first, second = np.arange(count).repeat(most), likeness.argpartition(-most)[:, -most:].ravel()
    mine = views[0][first]
    best = np.argmax([np.einsum("ij,ij->i", mine, view[second]) for view in views], axis=0)
    return np.c_[first, second], guesses[best], rarity


def _first_guesses() -> np.ndarray:
    """Affine maps for the usual augmentations, mirrored or not. The first is the identity."""

    def affine(degrees: float, zoom: float = 1, y: float = 0, x: float = 0) -> list:
        cos, sin = zoom * np.cos(np.radians(degrees)), zoom * np.sin(np.radians(degrees))
        return [[cos, -sin, y], [sin, cos, x]]

    turns = [affine(degrees) for degrees in range(0, 360, 15)]
    shifts = [(y, x) for y in (-0.16, 0, 0.16) for x in (-0.16, 0, 0.16)]
    moves = [affine(0, zoom, *shift) for zoom in (0.83, 1) for shift in shifts]
    maps = np.array(turns + moves, np.float32)
    return np.concatenate([maps, maps * np.array([1, -1, 1], np.float32)])


def _differences(
    own: np.ndarray, pairs: np.ndarray, warps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs that can be aligned, and how far their details then differ, from 0 to 1."""
    for frequencies, side, steps in _STAGES:
        thumbnails = _thumbnails(own, frequencies)
        warps, correlation = _aligned(thumbnails, pairs, warps, _grid(side, _MIDDLE), steps)
        pairs, warps = pairs[correlation > 0.9], warps[correlation > 0.9]
    thumbnails, points = _thumbnails(own, FREQUENCIES), _grid(FREQUENCIES, _MIDDLE)

    def details(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        middle = _sampled(thumbnails, rows, points).reshape(-1, FREQUENCIES, FREQUENCIES, 1)
        spectrum = spectra(middle, SIDE).reshape(-1, SIDE**2)
        # The root keeps a few strong frequencies, as of stripes, from deciding alone.
        return _standardized(np.sign(spectrum) * np.sqrt(np.abs(spectrum)))

    agreement = (details(pairs[:, 0], points[:2]) * details(pairs[:, 1], warps @ points)).sum(1)
    return pairs, (1 - agreement) / 2


def _aligned(
    thumbnails: np.ndarray, pairs: np.ndarray, warps: np.ndarray, points: np.ndarray, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Affine maps from each pair's first picture into its second; and how well they then agree."""
    side = round(points.shape[1] ** 0.5)
    target = _standardized(_sampled(thumbnails, pairs[:, 0], points[:2]))
    slopes = np.stack(
        np.gradient(target.reshape(-1, side, side), 2 * _MIDDLE / side, axis=(1, 2)), 1
    )
    jacobian = (slopes.reshape(-1, 2, 1, side**2) * points).reshape(-1, 6, side**2)
    damping = 0.01 * np.eye(6, dtype=np.float32)
    solver = np.linalg.inv(jacobian @ jacobian.swapaxes(1, 2) + damping) @ jacobian
    for _ in range(steps):
        seen = _standardized(_sampled(thumbnails, pairs[:, 1], warps @ points))
        step = (solver @ (target - seen)[..., None]).reshape(-1, 2, 3)
        warps = warps + warps[:, :, :2] @ step
    return warps, (target * seen).sum(1)


def _thumbnails(own: np.ndarray, frequencies: int) -> np.ndarray:
    # A sharp cut would make a turned picture's black corners ring through all of it.
    fade = np.cos(np.arange(frequencies, dtype=np.float32) * (np.pi / 2 / frequencies))
    basis = cosines(frequencies, _PIXELS) * fade[:, None]
    return basis.T @ own[:, :frequencies, :frequencies] @ basis


def _grid(side: int, reach: float) -> np.ndarray:
    """Rows of y, x and 1 for points in a square. A picture spans -1 to 1."""
    y, x = reach * ((2 * np.indices((side, side), np.float32).reshape(2, -1) + 1) / side - 1)
    return np.stack([y, x, np.ones_like(x)])


def _sampled(thumbnails: np.ndarray, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The thumbnails in `rows` at the (y, x) `points`, interpolated bilinearly."""
    places = ((points + 1) * (_PIXELS / 2) - 0.5).clip(0, _PIXELS - 1.001)
    corners = np.floor(places)
    (y, x), (down, right) = np.moveaxis(corners, -2, 0), np.moveaxis(places - corners, -2, 0)
    at = rows[:, None] * _PIXELS**2 + (y * _PIXELS + x).astype(int)
    a, b, c, d = (thumbnails.ravel()[more:].take(at) for more in (0, 1, _PIXELS, _PIXELS + 1))
    top, bottom = a + right * (b - a), c + right * (d - c)
    return top + down * (bottom - top)


def _standardized(rows: np.ndarray) -> np.ndarray:
    rows = rows - rows.mean(1, keepdims=True)
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9)

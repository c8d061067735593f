"""Cutting planes into windows, and adding windows back together."""

from functools import reduce

import jax.numpy as jnp
from jax import Array, lax

from jaxcnn.ops.geometry import Slide, Window


def to_planes(x: Array) -> Array:
    """(batch, height, width, channels) to (height, width, batch, channels); vectors stay."""
    return x.transpose(1, 2, 0, 3) if x.ndim == 4 else x


def to_images(x: Array) -> Array:
    """The inverse of `to_planes`."""
    return x.transpose(2, 0, 1, 3) if x.ndim == 4 else x


def pad(x: Array, window: Window, fill: float = 0.0) -> Array:
    """Pad and crop planes to exactly the pixels that the windows cover."""
    edges = [(slide.before, slide.after, 0) for slide in window]
    return lax.pad(x, jnp.asarray(fill, x.dtype), [*edges, (0, 0, 0), (0, 0, 0)])


def taps(padded: Array, slide: Slide, axis: int) -> list[Array]:
    """One array for each place in the window along `axis`, with that pixel of every window."""
    span = (slide.count - 1) * slide.stride + 1
    return [lax.slice_in_dim(padded, i, i + span, slide.stride, axis) for i in range(slide.size)]


def window_pixels(x: Array, window: Window, fill: float = 0.0) -> list[Array]:
    """The taps along both axes, row by row."""
    rows = taps(pad(x, window, fill), window[0], axis=0)
    return [pixel for row in rows for pixel in taps(row, window[1], axis=1)]


def overlap_add(windows: Array, slide: Slide, axis: int) -> Array:
    """Add windows into the pixels they came from: axes (count, size) at `axis` become (length,).

    Cut into pieces one stride long, the first pieces of all windows lie end to end, and so do
    the second. The sum is then a few shifted arrays added, with no scatter.
    """
    terms = []
    for start in range(0, slide.size, slide.stride):
        pieces = _section(windows, axis + 1, start, slide.stride)
        line = lax.collapse(pieces, axis, axis + 2)
        terms.append(_section(line, axis, slide.before - start, slide.length))
    return reduce(jnp.add, terms)


def _section(x: Array, axis: int, start: int, length: int) -> Array:
    """x[start : start + length] along `axis`, with zeros where that lies outside `x`."""
    edges = [(0, 0, 0)] * x.ndim
    edges[axis] = (-start, start + length - x.shape[axis], 0)
    return lax.pad(x, jnp.zeros((), x.dtype), edges)

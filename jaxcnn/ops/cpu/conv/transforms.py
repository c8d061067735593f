"""Winograd's transforms along one axis: y = Aᵀ[(G w) ⊙ (Bᵀ x)] for a tile of outputs.

A convolution is a product of polynomials. That can be had by evaluating both at some points,
multiplying the values, and interpolating: 4 outputs of 3 taps take 6 multiplications, not 12.
"""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from math import ceil
from typing import NamedTuple

import numpy as np

from jaxcnn.ops.cpu.codegen.emit import Vec
from jaxcnn.ops.cpu.codegen.memory import View
from jaxcnn.ops.cpu.sums import total

POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # and infinity. More would magnify rounding errors too much.


class Matrices(NamedTuple):
    """Each has a row for each point."""

    inputs: np.ndarray  # Bᵀ
    filters: np.ndarray  # G
    outputs: np.ndarray  # A


@cache
def matrices(tile: int, size: int, stride: int) -> Matrices:
    """A filter with a stride or many taps is a sum of short ones, whose points are stacked."""
    parts = []
    for taps in _short_filters(size, stride, longest=len(POINTS) + 2 - tile):
        inputs, filters, outputs = _toom_cook(tile, len(taps))
        pixels = np.eye((tile - 1) * stride + size)[taps[0] :: stride][: inputs.shape[1]]
        parts.append((inputs @ pixels, filters @ np.eye(size)[taps], outputs))
    return Matrices(*map(np.vstack, zip(*parts)))


def _short_filters(size: int, stride: int, longest: int) -> Iterator[np.ndarray]:
    """Their taps. Every `stride`th tap reads every `stride`th pixel, as if there were no stride."""
    for first in range(min(stride, size)):
        taps = np.arange(first, size, stride)
        yield from np.array_split(taps, ceil(len(taps) / longest))


def _toom_cook(tile: int, taps: int) -> Matrices:
    if taps == 1:
        return Matrices(np.eye(tile), np.ones((tile, 1)), np.eye(tile))
    points = tile + taps - 1

    def evaluation(terms: int) -> np.ndarray:
        finite = np.vander(POINTS[: points - 1], terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]])

    interpolation = np.linalg.inv(evaluation(points)).T.round(12)
    # Each row of Bᵀ gets a 1, which needs no multiplication, and G makes up for it.
    scales = np.array([[row[row != 0][-1]] for row in interpolation])
    return Matrices((interpolation / scales).round(8), scales * evaluation(taps), evaluation(tile))


def transform(target: View, source: View, matrix: np.ndarray, add: bool = False) -> None:
    """target = matrix · source, where both are lines of vectors."""
    terms = [source[i].load() for i in range(source.shape[0])]
    for i, value in enumerate(_combine(matrix, terms)):
        target[i] = target[i].load() + value if add else value


def transform_cycles(matrix: np.ndarray) -> float:
    return max(np.count_nonzero(matrix) / 3, sum(matrix.shape) * 0.6)


def _combine(matrix: np.ndarray, terms: list[Vec]) -> list[Vec]:
    """The rows or columns of the points p and −p share their even and odd parts."""
    matrix, terms = matrix.copy(), list(terms)
    for j in _opposites(matrix.T):
        a, b = matrix[:, j], matrix[:, j + 1]
        matrix[:, j], matrix[:, j + 1] = (a + b) / 2, (a - b) / 2
        terms[j], terms[j + 1] = terms[j] + terms[j + 1], terms[j] - terms[j + 1]
    results = [_dot(row, terms) for row in matrix]
    for i in _opposites(matrix):
        even, odd = (_dot((matrix[i] + sign * matrix[i + 1]) / 2, terms) for sign in (1, -1))
        results[i], results[i + 1] = even + odd, even - odd
    return results


def _opposites(rows: np.ndarray) -> list[int]:
    """The rows that differ from the next only in signs."""
    pairs = enumerate(pairwise(rows))
    return [i for i, (a, b) in pairs if (a != b).any() and (abs(abs(a) - abs(b)) < 1e-9).all()]


def _dot(row: np.ndarray, terms: list[Vec]) -> Vec:
    plain = [x for factor, x in zip(row, terms) if factor == 1]
    scaled = [x * factor for factor, x in zip(row, terms) if factor != 1 and abs(factor) > 1e-9]
    return total(plain + scaled or [Vec.of(0)])

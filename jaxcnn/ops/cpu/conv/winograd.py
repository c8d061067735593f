"""Winograd's algorithm, after Lavin and Gray: y = Aᵀ[(G w Gᵀ) ⊙ (Bᵀ x B)]A for a tile of outputs.

A convolution is a product of polynomials, which can be had by evaluating both at some points,
multiplying the values, and interpolating. A 4×4 tile of a 3×3 filter then takes 36 multiplications
instead of 144, and the sum over channels is one matrix product for each of the 36 points.
The backward pass is the same steps transposed, in reverse order.
"""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property, reduce
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from jaxcnn.ops.cpu.codegen.emit import Vec, grid, lanes, loop
from jaxcnn.ops.cpu.codegen.kernel import private, spaced
from jaxcnn.ops.cpu.codegen.memory import Span, View, clear, round_up, vectors
from jaxcnn.ops.cpu.conv.algorithm import Algorithm, Load, Panels
from jaxcnn.ops.cpu.product import cycles, multiply

POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # and infinity. More would magnify rounding errors too much.


class Matrices(NamedTuple):
    """Each has a row for each point."""

    inputs: np.ndarray  # Bᵀ
    filters: np.ndarray  # G
    outputs: np.ndarray  # A


@cache
def matrices(tile: int, size: int, stride: int) -> Matrices:
    """Along one axis. The filter is cut into short ones, each of every `stride`th tap."""
    phases, longest = [], len(POINTS) + 2 - tile
    everyone = [range(phase, size, stride) for phase in range(min(stride, size))]
    for numbers in (x for own in everyone for x in np.array_split(own, ceil(len(own) / longest))):
        taps = np.eye(size)[numbers]
        pixels = np.eye((tile - 1) * stride + size)[numbers[0] :: stride][: tile + len(taps) - 1]
        if len(taps) == 1:
            phases.append((pixels, taps.repeat(tile, 0), np.eye(tile)))
            continue
        interpolation = np.linalg.inv(_evaluation(len(pixels), len(pixels))).T.round(12)
        # Each row of Bᵀ gets a 1, which needs no multiplication, and G makes up for it.
        scales = np.array([[row[row != 0][-1]] for row in interpolation])
        filters = scales * _evaluation(len(pixels), len(taps)) @ taps
        inputs = (interpolation / scales).round(9) @ pixels
        phases.append((inputs, filters, _evaluation(len(pixels), tile)))
    return Matrices(*map(np.vstack, zip(*phases)))


def _evaluation(points: int, terms: int) -> np.ndarray:
    finite = np.vander(POINTS[: points - 1], terms, increasing=True)
    return np.vstack([finite, np.eye(terms)[-1]])


class Winograd(Algorithm):
    @cached_property
    def _matrices(self) -> Matrices:
        """Each as a pair: for the rows and for the columns."""
        strides = [slide.stride for slide in self.geometry.window]
        return Matrices(*zip(*map(matrices, self.tile, self.geometry.size, strides)))  # type: ignore[arg-type]

    @property
    def points(self) -> tuple[int, int]:
        return len(self._matrices.inputs[0]), len(self._matrices.inputs[1])

    def transform_filters(self, target: View, source: View, back: bool = False) -> None:
        for row in loop(source.shape[2]):
            for part in vectors(source.shape[3]):
                pair = _transposed(self._matrices.filters, back)
                _transform(target[:, :, row, part], source[:, :, row, part], pair)

    def forward(self, y: View, x: View, filters: Panels) -> None:
        inputs = self._to_points(
            self._input_tiles(x, self._output_tiles(y).shape[1:3]), self._matrices.inputs
        )
        for maps, w in filters:
            products = self._products(inputs, w)
            self._from_points(self._output_tiles(y[..., maps]), products, self._matrices.outputs)

    def transform_outputs(self, dy: View) -> View:
        return self._to_points(self._output_tiles(dy), self._matrices.outputs)

    def input_gradient(self, dx: View, dy: View, filters: Panels) -> None:
        clear(dx)
        for channels, w in filters:
            tiles = self._input_tiles(dx[..., channels], dy.shape[3:5])
            self._from_points(tiles, self._products(dy, w), self._matrices.inputs, add=True)

    def filter_gradient(self, sums: Panels, x: View, dy: View, add: bool) -> None:
        inputs = self._to_points(self._input_tiles(x, dy.shape[3:5]), self._matrices.inputs)
        for maps, dw in sums:
            for a, b in grid(*self.points):
                left = inputs[a, b, ..., Span(0, dw.shape[2])].transposed(3, 0, 1, 2)
                multiply(dw[a, b], left, dy[a, b, ..., maps], add)

    def _products(self, left: View, filters: View) -> View:
        products = spaced(*left.shape[:-1], filters.shape[3], planes=2)
        for a, b in grid(*self.points):
            multiply(products[a, b], left[a, b, ..., Span(0, filters.shape[2])], filters[a, b])
        return products

    def _output_tiles(self, band: View) -> View:
        return _tiles(
            band, [n // t for n, t in zip(band.shape[1:], self.tile)], self.tile, self.tile
        )

    def _input_tiles(self, band: View, counts: Sequence[int]) -> View:
        steps = [tile * slide.stride for tile, slide in zip(self.tile, self.geometry.window)]
        sizes = [matrix.shape[1] for matrix in self._matrices.inputs]
        return _tiles(band, counts, steps, sizes)

    def _to_points(self, tiles: View, pair: Sequence[np.ndarray]) -> View:
        """Gives (point's row, point's column, image, tile's row, tile's column, channel)."""
        values = spaced(
            *self.points, *tiles.shape[:3], round_up(tiles.shape[-1], lanes()), planes=2
        )
        for tile, own in _each_tile(tiles, values):
            _transform(own, tile, pair)
        return values

    def _from_points(self, tiles: View, values: View, pair: Sequence, add: bool = False) -> None:
        for tile, own in _each_tile(tiles, values):
            _transform(tile, own, _transposed(pair), add)

    @cached_property
    def _transform_cycles(self) -> Matrices:
        def of_pair(rows: np.ndarray, columns: np.ndarray) -> float:
            return columns.shape[1] * line_cycles(rows) + len(rows) * line_cycles(columns) + 10

        return Matrices(*(of_pair(*pair) for pair in self._matrices))  # type: ignore[arg-type]

    def forward_cycles(self, load: Load) -> float:
        products = cycles(self.target, load.tiles, load.channels, load.maps, load.map_panel)
        return prod(self.points) * products + self._tile_cycles(load, 1)

    def backward_cycles(self, load: Load, inputs: bool, filters: bool) -> float:
        of_inputs = cycles(self.target, load.tiles, load.maps, load.channels, load.channel_panel)
        of_filters = cycles(self.target, load.channels, load.tiles, load.maps, load.map_panel)
        products = inputs * of_inputs + filters * of_filters
        return prod(self.points) * products + self._tile_cycles(load, 1.2 * inputs + filters)

    def _tile_cycles(self, load: Load, input_passes: float) -> float:
        inputs, outputs = (ceil(n / self.target.lanes) for n in (load.channels, load.maps))
        each = self._transform_cycles
        return load.tiles * float(input_passes * inputs * each.inputs + outputs * each.outputs)

    @property
    def filter_cycles(self) -> float:
        return float(self._transform_cycles.filters)

    def scratch(self, load: Load, backward: bool) -> int:
        maps = load.maps if backward else load.map_panel * self.target.lanes
        channels = load.channels + backward * load.channel_panel * self.target.lanes
        return prod(self.points) * load.tiles * (round_up(channels, self.target.lanes) + maps)


def _tiles(band: View, counts: Sequence[int], steps: Sequence[int], sizes: Sequence[int]) -> View:
    """A view of (images, tiles down, tiles across, tile's rows, tile's columns, channels)."""
    strides = band.strides[1:3]
    places = [(count, step * stride) for count, step, stride in zip(counts, steps, strides)]
    return band.with_axes(band.axes[0], *places, *zip(sizes, strides), band.axes[3])


def _each_tile(tiles: View, values: View) -> Iterator[tuple[View, View]]:
    """Whole vectors only: lanes past the last channel hold other numbers, which nothing reads."""
    for tile in grid(*tiles.shape[:3]):
        for part in vectors(values.shape[-1]):
            yield tiles[*tile, :, :, part], values[:, :, *tile, part]


def _transposed(pair: Sequence[np.ndarray], really: bool = True) -> list[np.ndarray]:
    return [matrix.T if really else matrix for matrix in pair]


def _transform(target: View, source: View, pair: Sequence[np.ndarray], add: bool = False) -> None:
    """target = pair[0] · source · pair[1]ᵀ, on squares of vectors."""
    half = private(target.shape[0], source.shape[1], lanes())
    for j in loop(source.shape[1]):
        transform_line(half[:, j], source[:, j], pair[0])
    for i in loop(target.shape[0]):
        transform_line(target[i], half[i], pair[1], add)


def transform_line(target: View, source: View, matrix: np.ndarray, add: bool = False) -> None:
    """target = matrix · source, on lines of vectors."""
    terms = [source[i].load() for i in range(source.shape[0])]
    for i, value in enumerate(_combine(matrix, terms)):
        target[i] = target[i].load() + value if add else value


def line_cycles(matrix: np.ndarray) -> float:
    return max(np.count_nonzero(matrix) / 3, sum(matrix.shape) * 0.6)


def _combine(matrix: np.ndarray, terms: list[Vec]) -> list[Vec]:
    """matrix · terms. The rows or columns of the points p and −p share their even and odd parts."""
    matrix, terms = matrix.copy(), list(terms)
    for j in _opposites(matrix.T):
        a, b = matrix[:, j].copy(), matrix[:, j + 1].copy()
        matrix[:, j], matrix[:, j + 1] = (a + b) / 2, (a - b) / 2
        terms[j], terms[j + 1] = terms[j] + terms[j + 1], terms[j] - terms[j + 1]
    results = [_dot(row, terms) for row in matrix]
    for i in _opposites(matrix):
        even, odd = (_dot((matrix[i] + sign * matrix[i + 1]) / 2, terms) for sign in (1, -1))
        results[i], results[i + 1] = even + odd, even - odd
    return results


def _opposites(rows: np.ndarray) -> list[int]:
    """The rows that differ from the next only in signs."""
    pairs = enumerate(zip(rows, rows[1:]))
    return [i for i, (a, b) in pairs if (a != b).any() and np.allclose(abs(a), abs(b))]


def _dot(row: np.ndarray, terms: list[Vec]) -> Vec:
    used = sorted(((c, x) for c, x in zip(row, terms) if abs(c) > 1e-12), key=lambda cx: cx[0] != 1)
    products = [x if c == 1 else x * c for c, x in used]
    return reduce(Vec.__add__, products) if products else Vec.of(0)

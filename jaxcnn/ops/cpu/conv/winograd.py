"""Winograd's algorithm along both axes, after Lavin and Gray.

A 4×4 tile of a 3×3 filter takes 36 multiplications instead of 144, and the sum over channels is one
matrix product for each of the 36 points. The backward pass is the same steps transposed.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from jaxcnn.ops.cpu.codegen.emit import grid, lanes, loop
from jaxcnn.ops.cpu.codegen.kernel import private, spaced
from jaxcnn.ops.cpu.codegen.memory import Span, View, clear, round_up, vectors
from jaxcnn.ops.cpu.conv.algorithm import Algorithm, Load, Panels
from jaxcnn.ops.cpu.conv.transforms import matrices, transform, transform_cycles
from jaxcnn.ops.cpu.product import cycles, multiply


class Transform(NamedTuple):
    """down · square · acrossᵀ, for a square of vectors."""

    down: np.ndarray
    across: np.ndarray

    @property
    def transposed(self) -> Transform:
        return Transform(self.down.T, self.across.T)

    def __call__(self, target: View, source: View, add: bool = False) -> None:
        half = private(target.shape[0], source.shape[1], lanes())
        for j in loop(source.shape[1]):
            transform(half[:, j], source[:, j], self.down)
        for i in loop(target.shape[0]):
            transform(target[i], half[i], self.across, add)

    def cycles(self) -> float:
        down, across = map(transform_cycles, self)
        return self.across.shape[1] * down + len(self.down) * across + 10


class Winograd(Algorithm):
    transforms_filters = True

    @cached_property
    def _transforms(self) -> dict[str, Transform]:
        """From "inputs", "filters" and "outputs" to the points."""
        strides = [slide.stride for slide in self.geometry.window]
        down, across = map(matrices, self.tile, self.geometry.size, strides)
        return dict(zip(down._fields, map(Transform, down, across)))

    @property
    def points(self) -> tuple[int, int]:
        down, across = self._transforms["filters"]
        return len(down), len(across)

    def transform_filters(self, target: View, source: View, back: bool = False) -> None:
        """From (rows, columns, depth, panel) to the points, or `back` for their gradient."""
        way = self._transforms["filters"].transposed if back else self._transforms["filters"]
        for row in loop(source.shape[2]):
            for part in vectors(source.shape[3]):
                way(target[:, :, row, part], source[:, :, row, part])

    def forward(self, y: View, x: View, filters: Panels) -> None:
        outputs = self._output_tiles(y)
        inputs = self._to_points("inputs", self._input_tiles(x, outputs.shape[1:3]))
        for maps, w in filters:
            for tile, values in _each_tile(outputs[..., maps], self._products(inputs, w)):
                self._transforms["outputs"].transposed(tile, values)

    def transform_outputs(self, dy: View) -> View:
        return self._to_points("outputs", self._output_tiles(dy))

    def input_gradient(self, dx: View, dy: View, filters: Panels) -> None:
        clear(dx)
        inputs = self._input_tiles(dx, dy.shape[3:5])
        for channels, w in filters:
            for tile, values in _each_tile(inputs[..., channels], self._products(dy, w)):
                self._transforms["inputs"].transposed(tile, values, add=True)

    def filter_gradient(self, sums: Panels, x: View, dy: View, add: bool) -> None:
        inputs = self._to_points("inputs", self._input_tiles(x, dy.shape[3:5]))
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
        counts = [side // tile for side, tile in zip(band.shape[1:], self.tile)]
        return _tiles(band, counts, self.tile, self.tile)

    def _input_tiles(self, band: View, counts: Sequence[int]) -> View:
        steps = [tile * slide.stride for tile, slide in zip(self.tile, self.geometry.window)]
        sizes = [slide.span(tile) for tile, slide in zip(self.tile, self.geometry.window)]
        return _tiles(band, counts, steps, sizes)

    def _to_points(self, kind: str, tiles: View) -> View:
        """Gives (point's row, point's column, image, tile's row, tile's column, channel)."""
        channels = round_up(tiles.shape[-1], lanes())
        points = spaced(*self.points, *tiles.shape[:3], channels, planes=2)
        for tile, values in _each_tile(tiles, points):
            self._transforms[kind](values, tile)
        return points

    def forward_cycles(self, load: Load) -> float:
        products = cycles(self.target, load.tiles, load.channels, load.maps, load.map_panel)
        return prod(self.points) * products + self._tile_cycles(load, 1)

    def backward_cycles(self, load: Load, inputs: bool, filters: bool) -> float:
        of_inputs = cycles(self.target, load.tiles, load.maps, load.channels, load.channel_panel)
        of_filters = cycles(self.target, load.channels, load.tiles, load.maps, load.map_panel)
        products = inputs * of_inputs + filters * of_filters
        return prod(self.points) * products + self._tile_cycles(load, 1.2 * inputs + filters)

    def _tile_cycles(self, load: Load, input_passes: float) -> float:
        inputs = ceil(load.channels / self.target.lanes) * self._cycles["inputs"]
        outputs = ceil(load.maps / self.target.lanes) * self._cycles["outputs"]
        return load.tiles * (input_passes * inputs + outputs)

    @cached_property
    def _cycles(self) -> dict[str, float]:
        return {kind: float(way.cycles()) for kind, way in self._transforms.items()}

    @property
    def filter_cycles(self) -> float:
        return self._cycles["filters"]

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

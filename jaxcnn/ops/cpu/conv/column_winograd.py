"""Winograd's algorithm down the columns only, and direct convolution along the rows.

It saves fewer multiplications, but its transforms take whole rows of pixels at a time. So they
fill their vectors however few the channels are, which makes it the best for most first layers.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from jaxcnn.ops.cpu.codegen.emit import grid, lanes, loop
from jaxcnn.ops.cpu.codegen.kernel import spaced
from jaxcnn.ops.cpu.codegen.memory import Span, View, clear, round_up, vectors
from jaxcnn.ops.cpu.conv.algorithm import Load, Panels
from jaxcnn.ops.cpu.conv.direct import Direct
from jaxcnn.ops.cpu.conv.transforms import Matrices, matrices, transform, transform_cycles
from jaxcnn.ops.cpu.conv.winograd import Transform, Winograd


class ColumnWinograd(Winograd):
    @cached_property
    def _down(self) -> Matrices:
        return matrices(self.tile[0], self.geometry.size[0], self.geometry.window[0].stride)

    @cached_property
    def _transforms(self) -> dict[str, Transform]:
        return {"filters": Transform(self._down.filters, np.eye(self.geometry.size[1]))}

    @cached_property
    def _along_rows(self) -> Direct:
        """The convolution at one point, whose filter has one row."""
        (down, across), size = self.geometry.window, (1, self.geometry.size[1])
        window = replace(down, stride=1), across
        return Direct(replace(self.geometry, window=window, size=size), self.target)

    def forward(self, y: View, x: View, filters: Panels) -> None:
        inputs = self._of_inputs(x, y.shape[1] // self.tile[0])
        for maps, w in filters:
            products = spaced(*inputs.shape[:3], y.shape[2], maps.size, planes=1)
            for point in loop(self.points[0]):
                own = [(Span(0, maps.size), w[Span(point, 1)])]
                self._along_rows.forward(products[point], inputs[point], own)
            for pixels, values in self._columns(y[..., maps], products, self.tile[0], self.tile[0]):
                transform(pixels, values, self._down.outputs.T)

    def transform_outputs(self, dy: View) -> View:
        images, rows, *others = dy.shape
        values = spaced(self.points[0], images, rows // self.tile[0], *others, planes=1)
        for pixels, own in self._columns(dy, values, self.tile[0], self.tile[0]):
            transform(own, pixels, self._down.outputs)
        return values

    def input_gradient(self, dx: View, dy: View, filters: Panels) -> None:
        clear(dx)
        for channels, w in filters:
            values = spaced(*dy.shape[:3], dx.shape[2], channels.size, planes=1)
            for point in loop(self.points[0]):
                own = [(Span(0, channels.size), w[Span(point, 1)])]
                self._along_rows.input_gradient(values[point], dy[point], own)
            for pixels, own_values in self._columns(dx[..., channels], values, *self._input_rows):
                transform(pixels, own_values, self._down.inputs.T, add=True)

    def filter_gradient(self, sums: Panels, x: View, dy: View, add: bool) -> None:
        inputs = self._of_inputs(x, dy.shape[2])
        for maps, dw in sums:
            for point in loop(self.points[0]):
                own = [(maps, dw[Span(point, 1)])]
                self._along_rows.filter_gradient(own, inputs[point], dy[point], add)

    @property
    def _input_rows(self) -> tuple[int, int]:
        """How far apart tiles begin, and how many rows each reads."""
        return self.tile[0] * self.geometry.window[0].stride, self._down.inputs.shape[1]

    def _of_inputs(self, x: View, tiles: int) -> View:
        """Gives (point, image, tile, column, channel). A row is transformed as one long pixel."""
        length = round_up(x.shape[2] * x.strides[2], lanes())
        values = spaced(self.points[0], x.shape[0], tiles, 1, length, planes=1)
        rows = x.with_axes(*x.axes[:2], (1, 0), (length, 1))
        for pixels, own in self._columns(rows, values, *self._input_rows):
            transform(own, pixels, self._down.inputs)
        return values.with_axes(*values.axes[:3], *x.axes[2:])

    def _columns(
        self, band: View, values: View, step: int, height: int
    ) -> Iterator[tuple[View, View]]:
        """Each tile's column of vectors in the band, and its values at the points."""
        for image, tile, column in grid(*values.shape[1:4]):
            for part in vectors(values.shape[4]):
                pixels = band[image, Span(tile * step, height), column, part]
                yield pixels, values[:, image, tile, column, part]

    def forward_cycles(self, load: Load) -> float:
        return self.points[0] * self._along_rows.forward_cycles(load) + self._tile_cycles(load, 1)

    def backward_cycles(self, load: Load, inputs: bool, filters: bool) -> float:
        products = self.points[0] * self._along_rows.backward_cycles(load, inputs, filters)
        padding = round_up(load.channels, self.target.lanes) / load.channels
        return products + self._tile_cycles(load, 1.5 * inputs * padding + filters)

    def _tile_cycles(self, load: Load, input_passes: float) -> float:
        of_inputs, of_outputs = self._line_cycles
        inputs = input_passes * load.channels * self.geometry.window[1].stride * of_inputs
        outputs = round_up(load.maps, self.target.lanes) * of_outputs
        return load.tiles * (inputs + outputs) / self.target.lanes

    @cached_property
    def _line_cycles(self) -> tuple[float, float]:
        return transform_cycles(self._down.inputs), transform_cycles(self._down.outputs)

    def scratch(self, load: Load, backward: bool) -> int:
        maps = load.maps if backward else load.map_panel * self.target.lanes
        return self.points[0] * load.tiles * (load.channels * self.geometry.window[1].stride + maps)

"""Convolution as the product of a band's windows, read where they lie, with the filters."""

from math import prod

from jaxcnn.ops.cpu.codegen.emit import grid
from jaxcnn.ops.cpu.codegen.memory import Span, View, clear
from jaxcnn.ops.cpu.conv.algorithm import Algorithm, Load, Panels
from jaxcnn.ops.cpu.product import cycles, multiply


class Direct(Algorithm):
    def forward(self, y: View, x: View, filters: Panels) -> None:
        for maps, w in filters:
            multiply(y[..., maps], self.windows(x, y), w)

    def input_gradient(self, dx: View, dy: View, filters: Panels) -> None:
        # Without overlaps or gaps, every pixel gets exactly one term.
        is_single = self.geometry.size == (1, 1) and dx.shape[:3] == dy.shape[:3]
        if not is_single:
            clear(dx)
        # Each tap sends its share back to the pixel that it read, whatever the stride.
        for channels, w in filters:
            for a, b in grid(*self.geometry.size):
                read = self.windows(dx, dy)[:, :, :, a, b, channels]
                multiply(read, dy[..., Span(0, self.geometry.maps)], w[a, b], add=not is_single)

    def filter_gradient(self, sums: Panels, x: View, dy: View, add: bool) -> None:
        for maps, dw in sums:
            multiply(dw, self.windows(x, dy).transposed(3, 4, 5, 0, 1, 2), dy[..., maps], add)

    def forward_cycles(self, load: Load) -> float:
        depth = prod(self.points) * load.channels
        return cycles(self.target, load.tiles, depth, load.maps, load.map_panel)

    def backward_cycles(self, load: Load, inputs: bool, filters: bool) -> float:
        taps, (pixels, channels, maps, channel_panel, map_panel) = prod(self.points), load
        of_inputs = cycles(self.target, pixels, maps, channels, channel_panel)
        of_filters = cycles(self.target, taps * channels, pixels, maps, map_panel)
        return inputs * taps * of_inputs + filters * of_filters

"""A 1×1 convolution whose factors are rounded to bfloat16; its sums stay float32.

A lane then holds two factors, and one instruction multiplies both pairs. The first half of the
depth is paired with the second, so the pairing is elementwise whichever axis the depth is.
"""

from math import ceil

from jaxcnn.ops.cpu.codegen.emit import Vec
from jaxcnn.ops.cpu.codegen.kernel import spaced
from jaxcnn.ops.cpu.codegen.memory import Span, View, side_by_side
from jaxcnn.ops.cpu.conv.algorithm import Algorithm, Load, Panels
from jaxcnn.ops.cpu.product import cycles, multiply


class Bfloat16(Algorithm):
    transforms_filters = True

    def packed_depth(self, depth: int) -> int:
        return ceil(depth / 2)

    def transform_filters(self, target: View, source: View) -> None:
        _pair(target[0, 0], source[0, 0], axis=0)

    def forward(self, y: View, x: View, filters: Panels) -> None:
        pairs = _paired(_pixels(x), axis=1)
        for maps, w in filters:
            multiply(_pixels(y)[:, maps], pairs, w[0, 0], paired=True)

    def input_gradient(self, dx: View, dy: View, filters: Panels) -> None:
        pairs = _paired(_pixels(dy)[:, Span(0, self.geometry.maps)], axis=1)
        for channels, w in filters:
            multiply(_pixels(dx)[:, channels], pairs, w[0, 0], paired=True)

    def filter_gradient(self, sums: Panels, x: View, dy: View, add: bool) -> None:
        inputs, outputs = _paired(_pixels(x), axis=0), _paired(_pixels(dy), axis=0)
        for maps, dw in sums:
            multiply(dw[0, 0], inputs.transposed(1, 0), outputs[:, maps], add, paired=True)

    def forward_cycles(self, load: Load) -> float:
        depth = ceil(load.channels / 2)
        products = cycles(self.target, load.tiles, depth, load.maps, load.map_panel)
        return products + load.tiles * load.channels / self.target.lanes

    def backward_cycles(self, load: Load, inputs: bool, filters: bool) -> float:
        pixels, channels, maps, channel_panel, map_panel = load
        of_inputs = cycles(self.target, pixels, ceil(maps / 2), channels, channel_panel)
        of_filters = cycles(self.target, channels, ceil(pixels / 2), maps, map_panel)
        pairing = pixels * (inputs * maps + filters * (channels + maps)) / self.target.lanes
        return inputs * of_inputs + filters * of_filters + pairing

    def scratch(self, load: Load, backward: bool) -> int:
        return load.tiles * (load.channels // 2 + backward * load.maps)


def _pixels(band: View) -> View:
    images, rows, columns, _ = band.shape
    return band.with_axes((images * rows * columns, band.strides[2]), band.axes[3])


def _paired(matrix: View, axis: int) -> View:
    pairs = spaced(*(ceil(n / 2) if index == axis else n for index, n in enumerate(matrix.shape)))
    _pair(pairs, matrix, axis)
    return pairs


def _pair(pairs: View, matrix: View, axis: int) -> None:
    def part(view: View, start: int, size: int) -> View:
        return view[:, Span(start, size)] if axis else view[Span(start, size)]

    half, is_odd = divmod(matrix.shape[axis], 2)
    halves = part(matrix, 0, half), part(matrix, half + is_odd, half)
    if half:
        for target, first, second in side_by_side(part(pairs, 0, half), *halves):
            target[...] = first.load().paired_with(second.load())
    if is_odd:
        for target, middle in side_by_side(part(pairs, half, 1), part(matrix, half, 1)):
            target[...] = middle.load().paired_with(Vec.of(0))

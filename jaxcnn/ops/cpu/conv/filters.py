"""Filters packed in panels, so that the product's loop reads them straight ahead."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

from jaxcnn.ops.cpu.codegen.emit import Index, Vec, grid, lanes, least, less, loop, shuffle, when
from jaxcnn.ops.cpu.codegen.kernel import parallel_or_serial, shared, spaced
from jaxcnn.ops.cpu.codegen.memory import Shape, Span, View, add, clear, clipped, copy, vectors
from jaxcnn.ops.cpu.conv.algorithm import Algorithm, Panels
from jaxcnn.ops.cpu.conv.tiling import Tiling
from jaxcnn.ops.cpu.conv.winograd import Winograd


@dataclass(frozen=True)
class Packing:
    """The columns of a panel are maps; or channels, if it is `transposed`."""

    algorithm: Algorithm
    panel: int
    transposed: bool = False

    @property
    def _depth_and_columns(self) -> tuple[int, int]:
        sides = self.algorithm.geometry.filter_channels, self.algorithm.geometry.maps
        return sides[::-1] if self.transposed else sides

    @property
    def shape(self) -> Shape:
        """(groups, panels, points' rows, points' columns, depth, panel)."""
        (depth, columns), groups = self._depth_and_columns, self.algorithm.geometry.groups
        return groups, ceil(columns / self.panel), *self.algorithm.points, depth, self.panel

    def pack_all(self, packed: View, w: View) -> None:
        for group, number in parallel_or_serial(packed, *self.shape[:2]):
            self._pack(packed[group, number], w, group, number)

    def panels(self, packed: View | None, w: View, group: Index, block: Span) -> Panels:
        """Those of a block of the columns. If they are not `packed` yet, each is in its turn."""
        for columns, number in self._numbered(block):
            if packed is None:
                self._pack(own := spaced(*self.shape[2:]), w, group, number)
            yield columns, own if packed is None else packed[group, number]

    def _numbered(self, block: Span) -> Iterator[tuple[Span, Index]]:
        first, count = block.start // self.panel, ceil(block.size / self.panel)
        for index in loop(least(count, self.shape[1] - first)):
            yield Span(index * self.panel, self.panel), first + index

    def _pack(self, target: View, w: View, group: Index, number: Index) -> None:
        geometry, is_winograd = self.algorithm.geometry, isinstance(self.algorithm, Winograd)
        w = w[..., Span(group * geometry.maps, geometry.maps)]
        plain = spaced(*geometry.size, *target.shape[2:]) if is_winograd else target
        for part in clipped(Span(number * self.panel, self.panel), self._depth_and_columns[1]):
            if self.transposed:
                for a, b in grid(*geometry.size):
                    _transpose(plain[a, b], w[a, b, part])
            else:
                copy(plain[..., Span(0, part.size)], w[..., part])
        if is_winograd:
            self.algorithm.transform_filters(target, plain)


class FilterGradient:
    """Each chunk of bands has a sum of its own, and the sums are added in a fixed order."""

    def __init__(self, tiling: Tiling, dw: View) -> None:
        geometry, block, panel = tiling.algorithm.geometry, tiling.block, tiling.map_panel
        self.algorithm, self.dw, self.block, self.panel = tiling.algorithm, dw, block, panel
        panels = ceil((block if geometry.depthwise else geometry.maps) / panel)
        self.shape = panels, *self.algorithm.points, 1 if geometry.depthwise else block, panel
        tasks = tiling.chunks, geometry.groups, ceil(geometry.channels / block)
        # With one band there is nothing to add, and each panel goes to `dw` as soon as it is made.
        self.sums = shared(*tasks, *self.shape, tasks=3) if tiling.bands > 1 else None

    def begin(self, chunk: Index, group: Index, block: Index) -> None:
        if self.sums:
            clear(self.sums[chunk, group, block])

    def panels(self, chunk: Index, group: Index, block: Index) -> Panels:
        for number in loop(self._panel_count(block)):
            own = self.sums[chunk, group, block, number] if self.sums else spaced(*self.shape[1:])
            yield Span(number * self.panel, self.panel), own
            if not self.sums:
                self._unpack(own, group, block, number)

    def _panel_count(self, block: Index) -> Index:
        """The last block of a depthwise convolution may have fewer."""
        geometry, count = self.algorithm.geometry, self.shape[0]
        left = ceil(geometry.maps / self.panel) - block * count
        return least(count, left) if geometry.depthwise else count

    def finish(self) -> None:
        if not self.sums:
            return
        for group, block, number in parallel_or_serial(self.sums, *self.sums.shape[1:4]):
            with when(less(number, self._panel_count(block))):
                sums = self.sums[:, group, block, number]
                for chunk in loop(1, sums.shape[0]):
                    add(sums[0], sums[chunk])
                self._unpack(sums[0], group, block, number)

    def _unpack(self, total: View, group: Index, block: Index, number: Index) -> None:
        geometry = self.algorithm.geometry
        dw = self.dw[..., Span(group * geometry.maps, geometry.maps)]
        if isinstance(self.algorithm, Winograd):
            plain = spaced(*geometry.size, *total.shape[2:])
            self.algorithm.transform_filters(plain, total, back=True)
            total = plain
        rows, columns = Span(block * self.block, self.block), Span(number * self.panel, self.panel)
        if geometry.depthwise:
            rows, columns = Span(0, 1), Span(rows.start + columns.start, self.panel)
        for channels in clipped(rows, geometry.filter_channels):
            for maps in clipped(columns, geometry.maps):
                copy(
                    dw[:, :, channels, maps],
                    total[:, :, Span(0, channels.size), Span(0, maps.size)],
                )


def _transpose(target: View, source: View) -> None:
    """A square of vectors at a time, by interleaving its first half with its second repeatedly."""
    half = lanes() // 2
    picks = [[start + n // 2 + n % 2 * lanes() for n in range(lanes())] for start in (0, half)]
    for columns in vectors(source.shape[1]):
        for rows in vectors(source.shape[0]):
            square = [source[rows, columns][i].load() for i in range(rows.size)]
            square += [Vec.of(0)] * (lanes() - rows.size)
            for _ in range(half.bit_length()):
                square = [
                    shuffle(a, b, pick) for a, b in zip(square, square[half:]) for pick in picks
                ]
            for i in range(columns.size):
                target[columns, Span(rows.start, lanes())][i] = square[i]

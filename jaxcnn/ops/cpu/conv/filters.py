"""Filters packed in panels, so that the product's loop reads them straight ahead."""

from math import ceil, prod

from jaxcnn.ops.cpu.codegen.emit import Index, current, grid, least, less, loop, when
from jaxcnn.ops.cpu.codegen.kernel import parallel_or_serial, shared, spaced
from jaxcnn.ops.cpu.codegen.memory import Shape, Span, View, add, clear, clipped, copy, transpose
from jaxcnn.ops.cpu.conv.algorithm import Panels
from jaxcnn.ops.cpu.conv.tiling import Tiling
from jaxcnn.ops.cpu.conv.winograd import Winograd


def packed_shape(tiling: Tiling) -> Shape:
    """(groups, panels, points' rows, points' columns, depth, panel)."""
    g = tiling.algorithm.geometry
    columns, panel = g.maps, tiling.map_panel
    if _is_transposed(tiling):
        columns, panel = g.channels, tiling.channel_panel
    depth = tiling.algorithm.packed_depth(_depth(tiling))
    return g.groups, ceil(columns / panel), *tiling.algorithm.points, depth, panel


def pack_all(tiling: Tiling, packed: View, w: View) -> None:
    groups, panels, *_, depth, _ = packed.shape
    is_paired = depth != _depth(tiling)  # Then the rows of a panel cannot be packed apart.
    size = depth if is_paired else _rows_for_a_task(depth, groups * panels)
    for group, number, part in parallel_or_serial(packed, groups, panels, depth // size):
        rows = Span(part * size, _depth(tiling) if is_paired else size)
        _pack(tiling, packed[group, number, :, :, Span(rows.start, size)], w, group, number, rows)


def _rows_for_a_task(rows: int, panels: int) -> int:
    """Few panels are cut up further, so that every thread has some."""
    most = ceil(rows * panels / current().target.threads)
    return max(size for size in range(1, min(rows, most) + 1) if rows % size == 0)


def _depth(tiling: Tiling) -> int:
    g = tiling.algorithm.geometry
    return g.maps if _is_transposed(tiling) else g.filter_channels


def _is_transposed(tiling: Tiling) -> bool:
    """For the gradient of the inputs, the columns are channels instead of maps."""
    return tiling.purpose.backward and not tiling.algorithm.geometry.depthwise


def _pack(tiling: Tiling, target: View, w: View, group: Index, number: Index, rows: Span) -> None:
    algorithm, g, panel = tiling.algorithm, tiling.algorithm.geometry, target.shape[3]
    w, columns = w[..., Span(group * g.maps, g.maps)], Span(number * panel, panel)
    plain = spaced(*g.size, rows.size, panel) if algorithm.transforms_filters else target
    if _is_transposed(tiling):
        for channels in clipped(columns, g.channels):
            for a, b in grid(*g.size):
                transpose(plain[a, b], w[a, b, channels, rows])
    else:
        for maps in clipped(columns, g.maps):
            copy(plain[..., Span(0, maps.size)], w[:, :, rows, maps])
    if algorithm.transforms_filters:
        algorithm.transform_filters(target, plain)


class Filters:
    """If several bands use them, a first stage packs them all.

    For one band, each panel is packed just before its only use, and never leaves the cache.
    """

    def __init__(self, tiling: Tiling, w: View) -> None:
        self.tiling, self.w, self.shape = tiling, w, packed_shape(tiling)
        self.packed = w if tiling.purpose.packed else None
        if not self.packed and tiling.bands > 1:
            self.packed = shared(*self.shape)
            pack_all(tiling, self.packed, w)

    def panels(self, group: Index, block: Span) -> Panels:
        _, count, *_, panel = self.shape
        first = block.start // panel
        for index in loop(least(ceil(block.size / panel), count - first)):
            own = self.packed[group, first + index] if self.packed else spaced(*self.shape[2:])
            if not self.packed:
                _pack(self.tiling, own, self.w, group, first + index, Span(0, _depth(self.tiling)))
            yield Span(index * panel, panel), own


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
                self._unpack(own, group, block, number, 0)

    def _panel_count(self, block: Index) -> Index:
        """The last block of a depthwise convolution may have fewer."""
        geometry, count = self.algorithm.geometry, self.shape[0]
        left = ceil(geometry.maps / self.panel) - block * count
        return least(count, left) if geometry.depthwise else count

    def finish(self) -> None:
        if not self.sums:
            return
        panels, rows = self.sums.shape[1:4], self.shape[3]
        size = _rows_for_a_task(rows, prod(panels))
        for group, block, number, part in parallel_or_serial(self.sums, *panels, rows // size):
            with when(less(number, self._panel_count(block))):
                sums = self.sums[:, group, block, number, :, :, Span(part * size, size)]
                for chunk in loop(1, sums.shape[0]):
                    add(sums[0], sums[chunk])
                self._unpack(sums[0], group, block, number, part * size)

    def _unpack(self, total: View, group: Index, block: Index, number: Index, row: Index) -> None:
        geometry = self.algorithm.geometry
        dw = self.dw[..., Span(group * geometry.maps, geometry.maps)]
        if isinstance(self.algorithm, Winograd):
            plain = spaced(*geometry.size, *total.shape[2:])
            self.algorithm.transform_filters(plain, total, back=True)
            total = plain
        rows = Span(block * self.block + row, total.shape[2])
        columns = Span(number * self.panel, self.panel)
        if geometry.depthwise:
            rows, columns = Span(0, 1), Span(rows.start + columns.start, self.panel)
        with when(less(rows.start, geometry.filter_channels)):
            for channels in clipped(rows, geometry.filter_channels):
                for maps in clipped(columns, geometry.maps):
                    filled = total[:, :, Span(0, channels.size), Span(0, maps.size)]
                    copy(dw[:, :, channels, maps], filled)

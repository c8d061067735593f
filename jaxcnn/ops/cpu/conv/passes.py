"""The forward and backward kernels of a convolution, band by band."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, prod

from jaxcnn.ops.cpu import moments
from jaxcnn.ops.cpu.codegen.emit import Index, grid, loop
from jaxcnn.ops.cpu.codegen.kernel import LINE, parallel, shared
from jaxcnn.ops.cpu.codegen.memory import Span, View, clear, clipped, round_up
from jaxcnn.ops.cpu.conv.bands import Band
from jaxcnn.ops.cpu.conv.epilogue import Epilogue
from jaxcnn.ops.cpu.conv.filters import FilterGradient, Filters
from jaxcnn.ops.cpu.conv.tiling import Tiling
from jaxcnn.ops.cpu.operation import AGAIN, Views
from jaxcnn.ops.cpu.scaling import Scaling
from jaxcnn.ops.cpu.sums import add_up, ends, subtotal


@dataclass
class Pass:
    tiling: Tiling
    prologue: Scaling | None
    epilogue: Epilogue
    views: Views

    def __post_init__(self) -> None:
        self.algorithm, self.geometry = self.tiling.algorithm, self.tiling.algorithm.geometry

    def block(self, number: Index) -> Span:
        return Span(number * self.tiling.block, self.tiling.block)

    def narrowed(self, group: Index, block: Span, count: int) -> Iterator[Views]:
        """The views with their last axis cut to a block of a group's `count` channels or maps."""
        for start, size in clipped(block, count):
            span = Span(group * count + start, size)
            yield {name: view[..., span] for name, view in self.views.items()}

    def read(self, band: Band, group: Index, channels: Span) -> View:
        multiple = self.tiling.map_panel if self.geometry.depthwise else 1
        x = band.new_inputs(round_up(channels.size, multiple))
        for own in self.narrowed(group, channels, self.geometry.channels):
            band.read(x, own, self.prologue)
        return x


class Forward(Pass):
    def write(self) -> None:
        g, tiling, y = self.geometry, self.tiling, self.views["y"]
        filters, measures = Filters(tiling, self.views["w"]), "mean" in self.views
        if measures:
            self.views["partials"] = moments.new_partials(tiling.bands, y.shape[3])
        for number, group, block in parallel(tiling.bands, g.groups, ceil(g.maps / tiling.block)):
            band, maps = Band(tiling, number), self.block(block)
            x = self.read(band, group, maps if g.depthwise else Span(0, g.channels))
            if tiling.in_place:
                z = band.within(y, group * g.maps + maps.start)
            else:
                z = band.new_outputs(round_up(tiling.block, tiling.map_panel))
            self.algorithm.forward(z, x, filters.panels(group, maps))
            for own in self.narrowed(group, maps, g.maps):
                if not tiling.in_place or self.epilogue != Epilogue():
                    self.epilogue.forward(own, band, z)
                if measures:
                    rows = own["y"].with_axes((prod(y.shape[:3]), y.shape[3]), own["y"].axes[3])
                    moments.measure(own["partials"][number], rows, *band.pixels(y.shape))
        if measures:
            moments.join(self.views, self.views["partials"], prod(y.shape[:3]))


class Backward(Pass):
    """One task makes both gradients for its channels, so that the band of dz is made only once."""

    def write(self) -> None:
        g, tiling, views = self.geometry, self.tiling, self.views
        self.blocks = ceil(g.channels / tiling.block)
        self.width = tiling.block if g.depthwise else g.maps  # of the maps that a task sees
        tasks = tiling.chunks, g.groups, self.blocks
        self.filters = Filters(tiling, views["w"]) if "dx" in views else None
        self.dw = FilterGradient(tiling, views["dw"]) if "dw" in views else None
        self.bias_sums = shared(*tasks, round_up(self.width, LINE), tasks=3)
        images = g.batch if self.prologue else 0
        self.gain_sums = shared(images, *tasks[1:], 2, round_up(tiling.block, LINE), tasks=3)

        for task in parallel(*tasks):
            clear(self.bias_sums[task])
            if self.dw:
                self.dw.begin(*task)
            start, stop = ends(task[0], tiling.chunks, tiling.bands // tiling.bands_together)
            for number in loop(start * tiling.bands_together, stop * tiling.bands_together):
                self._of_band(Band(tiling, number), *task)
        if self.dw:
            self.dw.finish()
        if views.keys() & {"db", "dgain", "doffset"}:
            for _ in parallel(1):
                self._add_up_sums()

    def _of_band(self, band: Band, chunk: Index, group: Index, block: Index) -> None:
        g, tiling, channels = self.geometry, self.tiling, self.block(block)
        band.clear_overhang(dz := band.new_outputs(round_up(self.width, tiling.map_panel)))
        with subtotal(self.bias_sums[chunk, group, block]) as bias_sums:
            for own in self.narrowed(group, channels if g.depthwise else Span(0, g.maps), g.maps):
                self.epilogue.backward(own, band, dz, bias_sums)
        dz = self.algorithm.transform_outputs(dz)
        if self.dw:
            x, sums = self.read(band, group, channels), self.dw.panels(chunk, group, block)
            self.algorithm.filter_gradient(sums, x, dz, add=tiling.bands > 1)
        if self.filters:
            if tiling.in_place:
                dx = band.within(self.views["dx"], group * g.channels + channels.start)
            else:
                dx = band.new_inputs(round_up(tiling.block, tiling.channel_panel))
            self.algorithm.input_gradient(dx, dz, self.filters.panels(group, channels))
            if not tiling.in_place or self.prologue or f"d{AGAIN}" in self.views:
                for own in self.narrowed(group, channels, g.channels):
                    band.write(own, dx, self.prologue, self.gain_sums[:, group, block])

    def _add_up_sums(self) -> None:
        g = self.geometry
        if "db" in self.views:  # Unless it is depthwise, every block has found the same sums.
            for group, block in grid(g.groups, self.blocks if g.depthwise else 1):
                for own in self.narrowed(group, Span(block * self.width, self.width), g.maps):
                    add_up(own["db"], self.bias_sums[:, group, block])
        if self.prologue:
            for group, block in grid(g.groups, self.blocks):
                for own in self.narrowed(group, self.block(block), g.channels):
                    self.prologue.finish(own, self.gain_sums[:, Span(group, 1), block])

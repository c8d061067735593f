"""The convolution's two kernels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil, prod

from jax import Array

from jaxcnn.ops import reference
from jaxcnn.ops.cpu import moments
from jaxcnn.ops.cpu.codegen.emit import Index, grid, loop
from jaxcnn.ops.cpu.codegen.kernel import LINE, parallel, shared
from jaxcnn.ops.cpu.codegen.memory import Span, View, clear, clipped, round_up
from jaxcnn.ops.cpu.codegen.target import host
from jaxcnn.ops.cpu.conv.algorithm import Geometry
from jaxcnn.ops.cpu.conv.bands import Band
from jaxcnn.ops.cpu.conv.epilogue import Epilogue
from jaxcnn.ops.cpu.conv.filters import FilterGradient, Packing
from jaxcnn.ops.cpu.conv.tiling import Purpose, Tiling
from jaxcnn.ops.cpu.conv.planning import choose
from jaxcnn.ops.cpu.operation import AGAIN, Arrays, Operation, Shapes, Views
from jaxcnn.ops.cpu.scaling import Scaling
from jaxcnn.ops.cpu.sums import add_up, ends


@dataclass(frozen=True)
class Convolution(Operation):
    """y = epilogue(conv(prologue(x), w))."""

    geometry: Geometry
    epilogue: Epilogue
    prologue: Scaling | None = None
    measures: bool = False  # whether it also gives the "mean" and "variance" of y
    forks: bool = False  # whether it also gives x again
    packed: bool = False  # whether "w" is from `pack`; then it has no derivatives

    @property
    def inputs(self) -> Shapes:
        g, y = self.geometry, self._y
        w = self.packing.shape if self.packed else (*g.size, g.filter_channels, y[3])
        before = self.prologue.inputs(self._x) if self.prologue else {}
        return {"x": self._x, "w": w} | before | self.epilogue.inputs(y)

    @property
    def outputs(self) -> Shapes:
        measured = dict.fromkeys(("mean", "variance") if self.measures else (), self._y[3:])
        return {"y": self._y} | measured | ({AGAIN: self._x} if self.forks else {})

    @property
    def saved(self) -> Shapes:
        return self.epilogue.saved(self._y)

    @property
    def _x(self) -> tuple[int, ...]:
        g = self.geometry
        return g.batch, g.window[0].length, g.window[1].length, g.groups * g.channels

    @property
    def _y(self) -> tuple[int, ...]:
        g = self.geometry
        sides = (slide.count // pool for slide, pool in zip(g.window, self.epilogue.pool))
        return g.batch, *sides, g.groups * g.maps

    def tiling(self, input_gradient: bool = False, filter_gradient: bool = False) -> Tiling:
        purpose = Purpose(self.epilogue.pool, self.packed, input_gradient, filter_gradient)
        return choose(self.geometry, host(), purpose)

    @property
    def packing(self) -> Packing:
        return Packing(self.tiling().algorithm, self.tiling().map_panel)

    def pack(self, w: Array) -> Array:
        return Pack(replace(self, packed=True))(x=w)["packed"]

    def reference(self, arrays: Arrays) -> list[Array]:
        g, x = self.geometry, self.prologue.reference(arrays) if self.prologue else arrays["x"]
        groups = g.channels if g.depthwise else g.groups
        z = reference.conv(x, arrays["w"], g.window, groups, g.dilation)
        y = self.epilogue.reference(z[:, : g.window[0].count, : g.window[1].count], arrays)
        return [y, *(moments.reference(y) if self.measures else ()), *[arrays["x"]] * self.forks]

    def forward(self, views: Views) -> None:
        g, tiling, w = self.geometry, self.tiling(), views["w"]
        packed = w if self.packed else _packed_for_all(self.packing, w, tiling)
        partials = (
            {"partials": moments.new_partials(tiling.bands, self._y[3])} if self.measures else {}
        )
        for number, group, block in parallel(tiling.bands, g.groups, ceil(g.maps / tiling.block)):
            band, maps = Band(tiling, number), Span(block * tiling.block, tiling.block)
            x = self._read(band, views, group, maps if g.depthwise else Span(0, g.channels))
            if tiling.in_place:
                z = band.within(views["y"], group, g.maps, maps)
            else:
                z = band.new_outputs(round_up(tiling.block, tiling.map_panel))
            tiling.algorithm.forward(z, x, self.packing.panels(packed, w, group, maps))
            for own in _narrowed(views | partials, group, maps, g.maps):
                if not tiling.in_place or self.epilogue != Epilogue():
                    self.epilogue.forward(own, band, z)
                if self.measures:
                    pixels = own["y"].with_axes((prod(self._y[:3]), self._y[3]), own["y"].axes[3])
                    moments.measure(own["partials"][number], pixels, *band.pixels(self._y))
        if self.measures:
            moments.join(views, partials["partials"], prod(self._y[:3]))

    def backward(self, views: Views) -> None:
        if views.keys() & {"dgain", "doffset"} and "dx" not in views:
            views["dx"] = shared(*self._x)
        g, w, wants_dx = self.geometry, views["w"], "dx" in views
        tiling = self.tiling(wants_dx, "dw" in views or not wants_dx)
        blocks = ceil(g.channels / tiling.block)
        packing = Packing(tiling.algorithm, tiling.channel_panel, transposed=not g.depthwise)
        packed = _packed_for_all(packing, w, tiling) if wants_dx else None
        dw = FilterGradient(tiling, views["dw"]) if "dw" in views else None
        width = tiling.block if g.depthwise else g.maps  # of the maps that a task sees
        bias_sums = shared(tiling.chunks, g.groups, blocks, round_up(width, LINE), tasks=3)
        gain_sums = shared(g.batch, g.groups, blocks, 2, round_up(tiling.block, LINE), tasks=3)

        for chunk, group, block in parallel(tiling.chunks, g.groups, blocks):
            channels = Span(block * tiling.block, tiling.block)
            clear(bias_sums[chunk, group, block])
            if dw:
                dw.begin(chunk, group, block)
            unit = tiling.bands_in_image if wants_dx else 1  # Bands of an image overlap in dx.
            start, stop = ends(chunk, tiling.chunks, tiling.bands // unit)
            for number in loop(start * unit, stop * unit):
                band = Band(tiling, number)
                band.clear_overhang(dz := band.new_outputs(round_up(width, tiling.map_panel)))
                for own in _narrowed(
                    views, group, channels if g.depthwise else Span(0, width), g.maps
                ):
                    self.epilogue.backward(own, band, dz, bias_sums[chunk, group, block])
                dz = tiling.algorithm.transform_outputs(dz)
                if dw:
                    x = self._read(band, views, group, channels)
                    sums = dw.panels(chunk, group, block)
                    tiling.algorithm.filter_gradient(sums, x, dz, add=tiling.bands > 1)
                if wants_dx:
                    if tiling.in_place:
                        dx = band.within(views["dx"], group, g.channels, channels)
                    else:
                        dx = band.new_inputs(round_up(tiling.block, tiling.channel_panel))
                    tiling.algorithm.input_gradient(
                        dx, dz, packing.panels(packed, w, group, channels)
                    )
                    for own in _narrowed(views, group, channels, g.channels):
                        if not tiling.in_place or self.prologue or f"d{AGAIN}" in views:
                            band.write(own, dx, self.prologue, gain_sums[:, group, block])

        if dw:
            dw.finish()
        for _ in parallel(1) if views.keys() & {"db", "dgain", "doffset"} else ():
            for group, block in (
                grid(g.groups, blocks if g.depthwise else 1) if "db" in views else ()
            ):
                for own in _narrowed(views, group, Span(block * width, width), g.maps):
                    add_up(own["db"], bias_sums[:, group, block])
            for group, block in grid(g.groups, blocks) if self.prologue else ():
                for own in _narrowed(
                    views, group, Span(block * tiling.block, tiling.block), g.channels
                ):
                    self.prologue.finish(own, gain_sums[:, Span(group, 1), block])

    def _read(self, band: Band, views: Views, group: Index, channels: Span) -> View:
        g = self.geometry
        x = band.new_inputs(round_up(channels.size, band.tiling.map_panel if g.depthwise else 1))
        for own in _narrowed(views, group, channels, g.channels):
            band.read(x, own, self.prologue)
        return x


@dataclass(frozen=True)
class Pack(Operation):
    """Packs the filters "x" of a convolution that will run many times."""

    convolution: Convolution

    @property
    def inputs(self) -> Shapes:
        return {"x": replace(self.convolution, packed=False).inputs["w"]}

    @property
    def outputs(self) -> Shapes:
        return {"packed": self.convolution.inputs["w"]}

    def forward(self, views: Views) -> None:
        self.convolution.packing.pack_all(views["packed"], views["x"])


def _narrowed(views: Views, group: Index, block: Span, count: int) -> Iterator[Views]:
    """The views with their last axis cut to a block of a group's `count` channels or maps."""
    for start, size in clipped(block, count):
        span = Span(group * count + start, size)
        yield {name: view[..., span] for name, view in views.items()}


def _packed_for_all(packing: Packing, w: View, tiling: Tiling) -> View | None:
    """The filters packed in a stage of their own, if several bands will use them."""
    if tiling.bands == 1:
        return None
    packing.pack_all(packed := shared(*packing.shape), w)
    return packed

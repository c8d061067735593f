"""The convolution's two kernels."""

from dataclasses import dataclass, replace
from math import ceil

from jax import Array

from jaxcnn.ops import reference
from jaxcnn.ops.cpu.codegen.emit import Index, grid, loop
from jaxcnn.ops.cpu.codegen.kernel import parallel, shared
from jaxcnn.ops.cpu.codegen.memory import Span, View, clear, clipped, round_up
from jaxcnn.ops.cpu.codegen.target import host
from jaxcnn.ops.cpu.conv.algorithm import Geometry
from jaxcnn.ops.cpu.conv.bands import Band
from jaxcnn.ops.cpu.conv.epilogue import Epilogue
from jaxcnn.ops.cpu.conv.filters import FilterGradient, Packing
from jaxcnn.ops.cpu.conv.tiling import Purpose, Tiling, choose
from jaxcnn.ops.cpu.operation import Operation, Shapes, Views
from jaxcnn.ops.cpu.sums import add_up


@dataclass(frozen=True)
class Convolution(Operation):
    """If the filters "w" are `packed`, by `Pack`, it has no derivatives."""

    geometry: Geometry
    epilogue: Epilogue
    packed: bool = False

    @property
    def inputs(self) -> Shapes:
        g, y = self.geometry, self.outputs["y"]
        x = g.batch, g.window[0].length, g.window[1].length, g.groups * g.channels
        w = self.packing.shape if self.packed else (*g.size, g.filter_channels, y[3])
        bias = {"b": y[3:]} if self.epilogue.bias else {}
        return {"x": x, "w": w, **bias, **({"shortcut": y} if self.epilogue.shortcut else {})}

    @property
    def outputs(self) -> Shapes:
        g = self.geometry
        sides = (slide.count // pool for slide, pool in zip(g.window, self.epilogue.pool))
        return {"y": (g.batch, *sides, g.groups * g.maps)}

    @property
    def saved(self) -> Shapes:
        return self.epilogue.saved(self.outputs["y"])

    def tiling(self, input_gradient: bool = False, filter_gradient: bool = False) -> Tiling:
        purpose = Purpose(self.epilogue.pool, self.packed, input_gradient, filter_gradient)
        return choose(self.geometry, host(), purpose)

    @property
    def packing(self) -> Packing:
        return Packing(self.tiling().algorithm, self.tiling().map_panel)

    def pack(self, w: Array) -> Array:
        return Pack(replace(self, packed=True))(x=w)[0]

    def reference(self, x: Array, w: Array, **others: Array) -> list[Array]:  # type: ignore[override]
        g = self.geometry
        z = reference.conv(x, w, g.window, g.channels if g.depthwise else g.groups, g.dilation)
        return [self.epilogue.reference(z[:, : g.window[0].count, : g.window[1].count], **others)]

    def forward(self, views: Views) -> None:
        g, tiling, (x, w) = self.geometry, self.tiling(), (views.pop(name) for name in "xw")
        packed = w if self.packed else _pack_for_all(self.packing, w, tiling)
        for number, group, block in parallel(tiling.bands, g.groups, ceil(g.maps / tiling.block)):
            band, maps = Band(tiling, number), Span(block * tiling.block, tiling.block)
            z = band.new_outputs(round_up(tiling.block, tiling.map_panel))
            inputs = self._read(band, x, group, maps if g.depthwise else Span(0, g.channels))
            tiling.algorithm.forward(z, inputs, self.packing.panels(packed, w, group, maps))
            for part in clipped(maps, g.maps):
                self.epilogue.forward(self._of_maps(views, group, part), band, z)

    def backward(self, views: Views) -> None:
        g, (x, w, dx, dw, db) = (
            self.geometry,
            (views.pop(n, None) for n in ("x", "w", "dx", "dw", "db")),
        )
        assert x and w
        tiling = self.tiling(bool(dx), bool(dw or not dx))
        algorithm, blocks = tiling.algorithm, ceil(g.channels / tiling.block)
        packing = Packing(algorithm, tiling.channel_panel, transposed=not g.depthwise)
        packed = dx and _pack_for_all(packing, w, tiling)
        chunks = tiling.chunks if tiling.bands > 1 else None
        filter_sums = dw and FilterGradient(algorithm, dw, tiling.map_panel, tiling.block, chunks)
        width = tiling.block if g.depthwise else g.maps
        padded = round_up(width, tiling.map_panel)
        bias_sums = shared(tiling.chunks, g.groups, blocks, round_up(padded, 16))

        for chunk, group, block in parallel(tiling.chunks, g.groups, blocks):
            channels = Span(block * tiling.block, tiling.block)
            if filter_sums:
                filter_sums.begin(chunk, group, block)
            clear(own_sums := bias_sums[chunk, group, block])
            unit = tiling.bands_in_image if dx else 1
            ends = [tiling.bands // unit * n // tiling.chunks * unit for n in (chunk, chunk + 1)]
            for number in loop(*ends):
                band = Band(tiling, number)
                dz = band.new_outputs(padded)
                band.clear_if_overhanging(dz)
                for part in clipped(channels if g.depthwise else Span(0, g.maps), g.maps):
                    own = self._of_maps(views, group, part) | ({"db": own_sums} if db else {})
                    self.epilogue.backward(own, band, dz)
                inputs = self._read(band, x, group, channels) if dw else x
                gradient = band.new_inputs(round_up(tiling.block, tiling.channel_panel))
                if dx:
                    clear(gradient)
                filters = packing.panels(packed, w, group, channels) if dx else ()
                sums = filter_sums.panels(chunk, group, block) if filter_sums else ()
                algorithm.backward(gradient, dz, inputs, filters, sums, add=bool(chunks))
                for part in clipped(channels, g.channels) if dx else ():
                    band.write(dx[..., Span(group * g.channels + part.start, part.size)], gradient)

        if filter_sums:
            filter_sums.finish()
        for _ in parallel(1) if db else ():
            for group, block in grid(g.groups, blocks if g.depthwise else 1):
                for part in clipped(Span(block * width, width), g.maps):
                    own = bias_sums[:, group, block, Span(0, part.size)]
                    add_up(db[Span(group * g.maps + part.start, part.size)], own)

    def _read(self, band: Band, x: View, group: Index, channels: Span) -> View:
        g = self.geometry
        size = round_up(channels.size, band.tiling.map_panel) if g.depthwise else channels.size
        inputs = band.new_inputs(size)
        for part in clipped(channels, g.channels):
            band.read(inputs, x[..., Span(group * g.channels + part.start, part.size)])
        return inputs

    def _of_maps(self, views: Views, group: Index, maps: Span) -> Views:
        maps = Span(group * self.geometry.maps + maps.start, maps.size)
        return {name: view[..., maps] for name, view in views.items()}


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


def _pack_for_all(packing: Packing, w: View, tiling: Tiling) -> View | None:
    """The filters packed in a stage of their own, if several bands will use them."""
    if tiling.bands == 1:
        return None
    packing.pack_all(packed := shared(*packing.shape), w)
    return packed

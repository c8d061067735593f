"""Convolution as an operation, with the neighbouring layers that its kernels also compute."""

from dataclasses import dataclass, replace

from jax import Array

from jaxcnn.ops import reference
from jaxcnn.ops.cpu import moments
from jaxcnn.ops.cpu.codegen.kernel import shared
from jaxcnn.ops.cpu.codegen.target import host
from jaxcnn.ops.cpu.conv.algorithm import Geometry
from jaxcnn.ops.cpu.conv.epilogue import Epilogue
from jaxcnn.ops.cpu.conv.filters import pack_all, packed_shape
from jaxcnn.ops.cpu.conv.passes import Backward, Forward
from jaxcnn.ops.cpu.conv.planning import choose
from jaxcnn.ops.cpu.conv.tiling import Purpose, Tiling
from jaxcnn.ops.cpu.operation import AGAIN, Arrays, Operation, Shapes, Views
from jaxcnn.ops.cpu.scaling import Scaling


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
        w = packed_shape(self.tiling()) if self.packed else (*g.size, g.filter_channels, y[3])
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

    def pack(self, w: Array) -> Array:
        return Pack(replace(self, packed=True))(x=w)["packed"]

    def reference(self, arrays: Arrays) -> list[Array]:
        g, x = self.geometry, self.prologue.reference(arrays) if self.prologue else arrays["x"]
        groups = g.channels if g.depthwise else g.groups
        z = reference.conv(x, arrays["w"], g.window, groups, g.dilation)
        y = self.epilogue.reference(z[:, : g.window[0].count, : g.window[1].count], arrays)
        return [y, *(moments.reference(y) if self.measures else ()), *[arrays["x"]] * self.forks]

    def forward(self, views: Views) -> None:
        Forward(self.tiling(), self.prologue, self.epilogue, views).write()

    def backward(self, views: Views) -> None:
        if views.keys() & {"dgain", "doffset"} and "dx" not in views:
            views["dx"] = shared(*self._x)  # They are found on the way to it.
        tiling = self.tiling("dx" in views, "dw" in views or "dx" not in views)
        Backward(tiling, self.prologue, self.epilogue, views).write()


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
        pack_all(self.convolution.tiling(), views["packed"], views["x"])

"""Pools with any windows. Those that follow a convolution side by side are part of its kernel."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from math import inf
from typing import ClassVar

from jax import Array

from jaxcnn.ops import reference
from jaxcnn.ops.cpu.codegen.emit import (
    Index,
    Int,
    Variable,
    Vec,
    least,
    loop,
    most,
    unravel,
    when,
    where,
)
from jaxcnn.ops.cpu.codegen.kernel import LINE, parallel, shared
from jaxcnn.ops.cpu.codegen.memory import Shape, View, blocks, clear, round_up, vectors
from jaxcnn.ops.cpu.operation import Arrays, Operation, Shapes, Views
from jaxcnn.ops.cpu.scaling import Scaling
from jaxcnn.ops.cpu.sums import chunk_count, each_chunk, subtotal, total
from jaxcnn.ops.geometry import Slide, Window


def keep_larger(best: Vec, winner: Vec, value: Vec, number: Vec) -> tuple[Vec, Vec]:
    """The first of tied values wins, and NaN beats all."""
    wins = (value > best) | value.compare("uno", 0)
    return where(wins, value, best), where(wins, number, winner)


@dataclass(frozen=True)
class SumPool(Operation):
    shape: Shape
    window: Window
    prologue: Scaling | None = None  # one that is the same for all images

    @property
    def inputs(self) -> Shapes:
        return {"x": self.shape} | (self.prologue.inputs(self.shape) if self.prologue else {})

    @property
    def outputs(self) -> Shapes:
        return {"y": (self.shape[0], *(slide.count for slide in self.window), self.shape[3])}

    def reference(self, arrays: Arrays) -> list[Array]:
        return [self._reference(self.prologue.reference(arrays) if self.prologue else arrays["x"])]

    def _reference(self, x: Array) -> Array:
        return reference.sum_pool(x, self.window)

    def forward(self, views: Views) -> None:
        (down, across), (images, _, width, channels) = self.window, self.shape
        for _, rows in each_chunk(images * down.count, down.size * width * channels):
            for row in rows:
                n, i = unravel(row, (images, down.count))
                for j in loop(across.count):
                    for part in vectors(channels):
                        self._pool(views, (n, i, j, part))

    def backward(self, views: Views) -> None:
        images, height, width, channels = self.shape
        work, dx = (images * height, 2 * width * channels), views.get("dx") or shared(*self.shape)
        sums = shared(1, chunk_count(*work), 2, round_up(channels, LINE), tasks=2)
        for chunk, rows in each_chunk(*work):
            clear(sums[0, chunk])
            for row in rows:
                n, y = unravel(row, (images, height))
                self._collect(dx[n, y], views, n, y)
                if self.prologue:
                    with subtotal(sums[0, chunk]) as own:
                        for x in loop(width):
                            for at in ((n, y, x, part) for part in vectors(channels)):
                                dx[at] = self.prologue.backward(views, at, dx[at].load(), own)
        if self.prologue:
            for _ in parallel(1):
                self.prologue.finish(views, sums)

    def _collect(self, row: View, views: Views, n: Index, y: Index) -> None:
        """The gradient of a row of inputs, from the rows of windows that cover it."""
        down, across = self.window
        clear(row)
        first = most(y + down.before - down.size + down.stride, 0) // down.stride
        for i in loop(first, least((y + down.before) // down.stride + 1, down.count)):
            for j in loop(across.count):
                for part in vectors(self.shape[3]):
                    for x in _covered(across, j):
                        row[x, part].add(self._share(views, (n, i, j, part), y, x))

    def _read(self, views: Views, at: tuple) -> Vec:
        return self.prologue.forward(views, at) if self.prologue else views["x"][at].load()

    def _pool(self, views: Views, at: tuple) -> None:
        (n, i, j, part), running = at, Variable(Vec.of(0))
        for y in _covered(self.window[0], i):
            for x in _covered(self.window[1], j):
                running.value += self._read(views, (n, y, x, part))
        views["y"][at] = running.value

    def _share(self, views: Views, at: tuple, y: Index, x: Index) -> Vec:
        """What the pixel (y, x) gets of the gradient of the window `at`."""
        return views["dy"][at].load()


class MaxPool(SumPool):
    @property
    def saved(self) -> Shapes:
        return {"winner": self.outputs["y"]}

    def _reference(self, x: Array) -> Array:
        return reference.max_pool(x, self.window)

    def _pool(self, views: Views, at: tuple) -> None:
        (n, i, j, part), (down, across) = at, self.window
        best = Variable(Vec.of(-inf))
        winner = Variable(self._number(at, most(_start(down, i), 0), most(_start(across, j), 0)))
        for y in _covered(down, i):
            for x in _covered(across, j):
                value, number = self._read(views, (n, y, x, part)), self._number(at, y, x)
                best.value, winner.value = keep_larger(best.value, winner.value, value, number)
        views["y"][at] = best.value
        if "winner" in views:
            views["winner"][at] = winner.value

    def _share(self, views: Views, at: tuple, y: Index, x: Index) -> Vec:
        has_won = views["winner"][at].load().compare("oeq", self._number(at, y, x))
        return where(has_won, views["dy"][at].load(), Vec.of(0))

    def _number(self, at: tuple, y: Index, x: Index) -> Vec:
        """Of a pixel within its window."""
        down, across = self.window
        row, column = Int.of(y - _start(down, at[1])), Int.of(x - _start(across, at[2]))
        return Vec.of(row) * across.size + Vec.of(column)


@dataclass(frozen=True)
class GlobalMean(Operation):
    """The mean of each map. Its gradient is a broadcast, which XLA fuses with what follows."""

    shape: tuple[int, int, int]  # images, pixels, maps
    has_backward: ClassVar[bool] = False

    @property
    def inputs(self) -> Shapes:
        return {"x": self.shape}

    @property
    def outputs(self) -> Shapes:
        return {"y": self.shape[::2]}

    def reference(self, arrays: Arrays) -> list[Array]:
        return [arrays["x"].mean(1)]

    def forward(self, views: Views) -> None:
        images, pixels, maps = self.shape
        for _, rows in each_chunk(images, pixels * maps):
            for n in rows:
                clear(mean := views["y"][n])
                for run in blocks(pixels, 16):  # Short sums first: they are faster and more exact.
                    for part in vectors(maps):
                        terms = [views["x"][n, run, part][i].load() for i in range(run.size)]
                        mean[part].add(total(terms) * (1 / pixels))


def _start(slide: Slide, window: Index) -> Index:
    return window * slide.stride - slide.before


def _covered(slide: Slide, window: Index) -> Iterator[Index]:
    """The pixels of a window, without its padding."""
    start = _start(slide, window)
    if slide.size > 3:
        yield from loop(most(start, 0), least(start + slide.size, slide.length))
        return
    for tap in range(slide.size):
        may_be_padding = tap < slide.before or tap >= slide.size - slide.after
        is_inside = Int.of(start + tap).compare("ult", slide.length)
        with when(is_inside) if may_be_padding else nullcontext():
            yield start + tap

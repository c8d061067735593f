"""Pools with any windows. Those that follow a convolution side by side are part of its kernel."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf, prod
from typing import ClassVar

from jax import Array

from jaxcnn.ops import reference
from jaxcnn.ops.cpu.codegen.emit import Index, Int, Variable, Vec, least, loop, most, unravel, where
from jaxcnn.ops.cpu.codegen.memory import Shape, blocks, clear, vectors
from jaxcnn.ops.cpu.operation import Arrays, Operation, Shapes, Views
from jaxcnn.ops.cpu.sums import each_chunk, total
from jaxcnn.ops.geometry import Slide, Window


def keep_larger(best: Vec, winner: Vec, value: Vec, number: Vec) -> tuple[Vec, Vec]:
    """The first of tied values wins, and NaN beats all."""
    wins = (value > best) | value.compare("uno", 0)
    return where(wins, value, best), where(wins, number, winner)


@dataclass(frozen=True)
class SumPool(Operation):
    shape: Shape
    window: Window

    @property
    def inputs(self) -> Shapes:
        return {"x": self.shape}

    @property
    def outputs(self) -> Shapes:
        return {"y": (self.shape[0], *(slide.count for slide in self.window), self.shape[3])}

    def reference(self, arrays: Arrays) -> list[Array]:
        return [reference.sum_pool(arrays["x"], self.window)]

    def forward(self, views: Views) -> None:
        down, across = self.window
        for n, i in _rows(views["y"].shape, cost=down.size * across.size):
            for j in loop(across.count):
                for part in vectors(self.shape[3]):
                    self._pool(views, (n, i, j, part))

    def backward(self, views: Views) -> None:
        """Each row of inputs collects from the rows of windows that cover it."""
        (down, across), dx = self.window, views["dx"]
        for n, y in _rows(self.shape, cost=2):
            clear(dx[n, y])
            first = most(y + down.before - down.size + down.stride, 0) // down.stride
            for i in loop(first, least((y + down.before) // down.stride + 1, down.count)):
                for j in loop(across.count):
                    for x in _covered(across, j):
                        for part in vectors(self.shape[3]):
                            dx[n, y, x, part].add(self._share(views, (n, i, j, part), y, x))

    def _pool(self, views: Views, at: tuple) -> None:
        (n, i, j, part), running = at, Variable(Vec.of(0))
        for y in _covered(self.window[0], i):
            for x in _covered(self.window[1], j):
                running.value += views["x"][n, y, x, part].load()
        views["y"][at] = running.value

    def _share(self, views: Views, at: tuple, y: Index, x: Index) -> Vec:
        """What the pixel (y, x) gets of the gradient of the window `at`."""
        return views["dy"][at].load()


class MaxPool(SumPool):
    @property
    def saved(self) -> Shapes:
        return {"winner": self.outputs["y"]}

    def reference(self, arrays: Arrays) -> list[Array]:
        return [reference.max_pool(arrays["x"], self.window)]

    def _pool(self, views: Views, at: tuple) -> None:
        (n, i, j, part), (down, across) = at, self.window
        best = Variable(Vec.of(-inf))
        winner = Variable(self._number(at, most(_start(down, i), 0), most(_start(across, j), 0)))
        for y in _nearest(down, i):
            for x in _nearest(across, j):
                value, number = views["x"][n, y, x, part].load(), self._number(at, y, x)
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
        return Vec.of(Int.of((y - _start(down, at[1])) * across.size + x - _start(across, at[2])))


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


def _rows(shape: Shape, cost: int) -> Iterator[tuple[Index, ...]]:
    for _, rows in each_chunk(shape[0] * shape[1], cost * prod(shape[2:])):
        for row in rows:
            yield unravel(row, shape[:2])


def _start(slide: Slide, window: Index) -> Index:
    return window * slide.stride - slide.before


def _covered(slide: Slide, window: Index) -> Iterator[Index]:
    start = _start(slide, window)
    return loop(most(start, 0), least(start + slide.size, slide.length))


def _nearest(slide: Slide, window: Index) -> Iterator[Index]:
    """As `_covered`, but unrolled if short. A maximum may read a pixel twice, for the padding."""
    if slide.size > 3:
        return _covered(slide, window)
    pixels = (_start(slide, window) + tap for tap in range(slide.size))
    return (least(most(pixel, 0), slide.length - 1) for pixel in pixels)

"""Pools with any windows. Those that follow a convolution side by side are part of its kernel."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf, prod
from typing import ClassVar, Literal

from jax import Array

from jaxcnn.ops import reference
from jaxcnn.ops.cpu.codegen.emit import (
    Index,
    Int,
    Variable,
    Vec,
    equal,
    least,
    loop,
    most,
    unravel,
    where,
)
from jaxcnn.ops.cpu.codegen.memory import Shape, blocks, clear, vectors
from jaxcnn.ops.cpu.operation import Arrays, Operation, Shapes, Views
from jaxcnn.ops.cpu.sums import each_chunk, total
from jaxcnn.ops.geometry import Slide, Window


def keep_larger(best: Vec, winner: Vec, value: Vec, number: Vec) -> tuple[Vec, Vec]:
    """The first of tied values wins, and NaN beats all."""
    wins = (value > best) | value.compare("uno", 0)
    return where(wins, value, best), where(wins, number, winner)


@dataclass(frozen=True)
class Pool(Operation):
    """A max pool saves which pixel of each window has won, as a float."""

    shape: Shape
    window: Window
    kind: Literal["max", "sum"]

    @property
    def inputs(self) -> Shapes:
        return {"x": self.shape}

    @property
    def outputs(self) -> Shapes:
        return {"y": (self.shape[0], *(slide.count for slide in self.window), self.shape[3])}

    @property
    def saved(self) -> Shapes:
        return {"winner": self.outputs["y"]} if self.kind == "max" else {}

    def reference(self, arrays: Arrays) -> list[Array]:
        return [
            (reference.max_pool if self.kind == "max" else reference.sum_pool)(
                arrays["x"], self.window
            )
        ]

    def forward(self, views: Views) -> None:
        down, across = self.window
        for n, i, j in _pixels(views["y"].shape, down.size * across.size):
            top, left = i * down.stride - down.before, j * across.stride - across.before
            for part in vectors(self.shape[3]):
                result = Variable(Vec.of(-inf if self.kind == "max" else 0))
                winner = Variable(
                    Vec.of(Int.of(most(-1 * top, 0) * across.size + most(-1 * left, 0)))
                )
                for a in _taps(down):
                    for b in _taps(across):
                        # A max pool may read the nearest pixel in place of the padding.
                        y, x = _nearest(top + a, down), _nearest(left + b, across)
                        value = views["x"][n, y, x, part].load()
                        if self.kind == "max":
                            number = Vec.of(Int.of((y - top) * across.size + x - left))
                            result.value, winner.value = keep_larger(
                                result.value, winner.value, value, number
                            )
                        else:
                            result.value += where(
                                equal(y, top + a) & equal(x, left + b), value, Vec.of(0)
                            )
                views["y"][n, i, j, part] = result.value
                if "winner" in views:
                    views["winner"][n, i, j, part] = winner.value

    def backward(self, views: Views) -> None:
        """Each row of inputs collects from the rows of windows that cover it."""
        (down, across), dx = self.window, views["dx"]
        for n, y in _rows(self.shape, 2):
            clear(dx[n, y])
            below = y + down.before
            for i in loop(
                most(below - down.size + down.stride, 0) // down.stride,
                least(below // down.stride + 1, down.count),
            ):
                for j in loop(across.count):
                    left = j * across.stride - across.before
                    for x in loop(most(left, 0), least(left + across.size, across.length)):
                        number = Vec.of(Int.of((below - i * down.stride) * across.size + x - left))
                        for part in vectors(self.shape[3]):
                            gradient = views["dy"][n, i, j, part].load()
                            if self.kind == "max":
                                has_won = (
                                    views["winner"][n, i, j, part].load().compare("oeq", number)
                                )
                                gradient = where(has_won, gradient, Vec.of(0))
                            dx[n, y, x, part].add(gradient)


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


def _pixels(shape: Shape, cost: int) -> Iterator[tuple[Index, ...]]:
    for n, i in _rows(shape, cost):
        for j in loop(shape[2]):
            yield n, i, j


def _taps(slide: Slide) -> Iterator[Index]:
    return iter(range(slide.size)) if slide.size <= 3 else loop(slide.size)


def _nearest(pixel: Index, slide: Slide) -> Index:
    return least(most(pixel, 0), slide.length - 1) if slide.before or slide.after > 0 else pixel

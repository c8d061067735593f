"""Each channel's mean and variance: the first half of batch norm."""

from dataclasses import dataclass
from math import ceil, prod

from jax import Array

from jaxcnn.ops.cpu.codegen.emit import Index, Int, Variable, Vec, lanes, loop
from jaxcnn.ops.cpu.codegen.kernel import LINE, parallel, parallel_or_serial, shared
from jaxcnn.ops.cpu.codegen.memory import Span, View, clipped, round_up, runs_of_vectors, vectors
from jaxcnn.ops.cpu.operation import AGAIN, Arrays, Operation, Shapes, Views
from jaxcnn.ops.cpu.sums import chunk_count, each_chunk, ends


def new_partials(count: int, channels: int) -> View:
    """For each of some sets of pixels: their number, mean and sum of squared deviations."""
    return shared(count, 3, round_up(channels, LINE))


def measure(partial: View, x: View, start: Index, stop: Index) -> None:
    """One pass over some rows of `x`, around the first: a large mean would drown the variance."""
    count = Vec.of(Int.of(stop - start))
    for parts in runs_of_vectors(x.shape[1]):
        pivots = [x[start, part].load() for part in parts]
        sums = [(Variable(Vec.of(0)), Variable(Vec.of(0))) for _ in parts]
        for row in loop(start, stop):
            for part, pivot, (first, second) in zip(parts, pivots, sums):
                deviation = x[row, part].load() - pivot
                first.value += deviation
                second.value += deviation * deviation
        for part, pivot, (first, second) in zip(parts, pivots, sums):
            step = first.value / count
            for row, value in enumerate((count, pivot + step, second.value - step * first.value)):
                partial[row, part] = value


def join(views: Views, partials: View, pixels: int) -> None:
    """A stage that writes "mean" and "variance"."""
    channels = views["mean"].shape[0]
    for (number,) in parallel_or_serial(partials, ceil(channels / lanes())):
        for part in clipped(Span(number * lanes(), lanes()), channels):
            views["mean"][part], views["variance"][part] = _joined(partials[..., part], pixels)


def _joined(partials: View, pixels: int) -> tuple[Vec, Vec]:
    pivot, shift, squares = partials[0, 1].load(), Variable(Vec.of(0)), Variable(Vec.of(0))
    for index in loop(partials.shape[0]):
        shift.value += partials[index, 0].load() * (partials[index, 1].load() - pivot)
    overall = pivot + shift.value * (1 / pixels)
    for index in loop(partials.shape[0]):
        count, mean, own = (partials[index, row].load() for row in range(3))
        squares.value += own + count * (mean - overall) * (mean - overall)
    return overall, squares.value * (1 / pixels)


def with_gradient(views: Views, name: str, at: tuple, gradient: Vec) -> Vec:
    """Add to the `gradient` of a vector of the named array what reaches it through its moments."""
    weight, part = 1 / prod(views[name].shape[:-1]), at[-1]
    if "dmean" in views:
        gradient = views["dmean"][part].load().fma(weight, gradient)
    if "dvariance" in views:
        deviation = views[name][at].load() - views["mean"][part].load()
        gradient = deviation.fma(views["dvariance"][part].load() * (2 * weight), gradient)
    return gradient


def reference(x: Array) -> list[Array]:
    axes = tuple(range(x.ndim - 1))
    return [x.mean(axes), x.var(axes)]


@dataclass(frozen=True)
class Moments(Operation):
    shape: tuple[int, int]  # pixels, channels

    @property
    def inputs(self) -> Shapes:
        return {"x": self.shape}

    @property
    def outputs(self) -> Shapes:
        return {AGAIN: self.shape, "mean": self.shape[1:], "variance": self.shape[1:]}

    def reference(self, arrays: Arrays) -> list[Array]:
        return [arrays["x"], *reference(arrays["x"])]

    def forward(self, views: Views) -> None:
        chunks = chunk_count(*self.shape, most_rows=512)
        partials = new_partials(chunks, self.shape[1])
        for (chunk,) in parallel(chunks):
            measure(partials[chunk], views["x"], *ends(chunk, chunks, self.shape[0]))
        join(views, partials, self.shape[0])

    def backward(self, views: Views) -> None:
        for _, rows in each_chunk(*self.shape):
            for row in rows:
                for part in vectors(self.shape[1]):
                    gradient = views[f"d{AGAIN}"][row, part].load()
                    views["dx"][row, part] = with_gradient(views, "x", (row, part), gradient)

"""Batch norm, layer norm and plain scaling, each with a shortcut and an activation after it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from jax import Array

from jaxcnn.ops import reference
from jaxcnn.ops.cpu.activations import ACTIVATIONS
from jaxcnn.ops.cpu.codegen.emit import Index, Variable, Vec, lanes, loop
from jaxcnn.ops.cpu.codegen.kernel import LINE, parallel, shared
from jaxcnn.ops.cpu.codegen.memory import Span, View, blocks, clear, round_up, vectors
from jaxcnn.ops.cpu.operation import Operation, Shapes, Views
from jaxcnn.ops.cpu.sums import add_up, chunk_count, ends


class Sums:
    """Some sums for each channel, over the rows of a (rows, channels) array."""

    def __init__(self, count: int, rows: int, channels: int) -> None:
        self.rows, self.chunks = rows, chunk_count(rows, channels)
        self.of_chunks = shared(self.chunks, count, round_up(channels, LINE))

    def each_chunk(self) -> Iterator[tuple[Index, Index, View]]:
        """A stage. Each task gets its first row, the row after its last, and its sums at zero."""
        for (chunk,) in parallel(self.chunks):
            clear(own := self.of_chunks[chunk])
            yield *ends(chunk, self.chunks, self.rows), own


def _whole(part: Span) -> Span:
    """Scratch rows are padded, so they need no short vectors."""
    return Span(part.start, lanes())


def _each_vector(shape: tuple[int, ...]) -> Iterator[tuple[Index, Span]]:
    chunks = chunk_count(*shape)
    for (chunk,) in parallel(chunks):
        for row in loop(*ends(chunk, chunks, shape[0])):
            for part in vectors(shape[1]):
                yield row, part


@dataclass(frozen=True)
class BatchNorm(Operation):
    """y = activation(gain · (x − mean) / √(variance + epsilon) + b + shortcut), as in training."""

    shape: tuple[int, int]  # pixels, channels
    epsilon: float
    shortcut: bool = False
    activation: str = "identity"

    @property
    def inputs(self) -> Shapes:
        shortcut = {"shortcut": self.shape} if self.shortcut else {}
        return {"x": self.shape, "gain": self.shape[1:], "b": self.shape[1:], **shortcut}

    @property
    def outputs(self) -> Shapes:
        return {"y": self.shape, "mean": self.shape[1:], "variance": self.shape[1:]}

    @property
    def saved(self) -> Shapes:
        return {"scale": self.shape[1:]}

    def reference(
        self, x: Array, gain: Array, b: Array, shortcut: Array | float = 0
    ) -> list[Array]:  # type: ignore[override]
        y, mean, variance = reference.batch_norm(x, gain, b, self.epsilon)
        return [ACTIVATIONS[self.activation].reference(y + shortcut), mean, variance]

    def forward(self, views: Views) -> None:
        x, (pixels, channels), sums = views["x"], self.shape, Sums(2, *self.shape)
        views.setdefault("scale", shared(channels))
        # One pass, around the chunk's first pixel: around zero, a large mean would drown the variance.
        for start, stop, own in sums.each_chunk():
            for rows in _runs(start, stop):
                for part in vectors(channels):
                    pivot = x[start, part].load()
                    terms = [x[row, part].load() - pivot for row in rows]
                    own[0, _whole(part)].add(_total(terms))
                    own[1, _whole(part)].add(_total([term * term for term in terms]))
        for _ in parallel(1):
            for part in vectors(channels):
                mean, squares = Variable(Vec.of(0)), Variable(Vec.of(0))
                for chunk in loop(sums.chunks):  # Chan's way to join the chunks' moments
                    start, stop = ends(chunk, sums.chunks, pixels)
                    count, seen = Vec.of(stop - start), Vec.of(stop)
                    first, second = (sums.of_chunks[chunk, n, part].load() for n in range(2))
                    step = x[start, part].load() - mean.value + first / count
                    mean.value += step * count / seen
                    squares.value += (
                        second - first * first / count + step * step * count * Vec.of(start) / seen
                    )
                views["mean"][part], views["variance"][part] = (
                    mean.value,
                    squares.value * (1 / pixels),
                )
                views["scale"][part] = views["gain"][part].load() * self._inverse_deviation(
                    views, part
                )
        for row, part in _each_vector(self.shape):
            views["y"][row, part] = self._activated(views, row, part)[0]

    def backward(self, views: Views) -> None:
        """dx = scale · g + p · (x − mean) + q, where g is the gradient before the activation."""
        (pixels, channels), sums, factors = (
            self.shape,
            Sums(2, *self.shape),
            shared(2, self.shape[1]),
        )

        def centred(row: Index, part: Span) -> Vec:
            return views["x"][row, part].load() - views["mean"][part].load()

        def gradient(row: Index, part: Span) -> Vec:
            return views["dy"][row, part].load() * self._activated(views, row, part)[1]

        for start, stop, own in sums.each_chunk():
            for row in loop(start, stop):
                for part in vectors(channels):
                    own[0, _whole(part)].add(g := gradient(row, part))
                    own[1, _whole(part)].add(g * centred(row, part))
                    if "dshortcut" in views:
                        views["dshortcut"][row, part] = g
        for _ in parallel(1):
            for n in range(2):
                add_up(factors[n], sums.of_chunks[:, n])
            for part in vectors(channels):
                db, moment = factors[0, part].load(), factors[1, part].load()
                inverse, scale = self._inverse_deviation(views, part), views["scale"][part].load()
                dmean, dvariance = (
                    views[x][part].load() if x in views else Vec.of(0)
                    for x in ("dmean", "dvariance")
                )
                factors[0, part] = (2 * dvariance - scale * inverse * inverse * moment) * (
                    1 / pixels
                )
                factors[1, part] = (dmean - scale * db) * (1 / pixels)
                for name, value in ("db", db), ("dgain", moment * inverse):
                    if name in views:
                        views[name][part] = value
        for row, part in _each_vector(self.shape) if "dx" in views else ():
            g = (
                views["dshortcut"][row, part].load()
                if "dshortcut" in views
                else gradient(row, part)
            )
            through_statistics = centred(row, part).fma(
                factors[0, part].load(), factors[1, part].load()
            )
            views["dx"][row, part] = g.fma(views["scale"][part].load(), through_statistics)

    def _inverse_deviation(self, views: Views, part: Span) -> Vec:
        return 1 / (views["variance"][part].load() + self.epsilon).intrinsic("sqrt")

    def _activated(self, views: Views, row: Index, part: Span) -> tuple[Vec, Vec]:
        mean, scale, b = (views[name][part].load() for name in ("mean", "scale", "b"))
        z = (views["x"][row, part].load() - mean).fma(scale, b)
        z += views["shortcut"][row, part].load() if self.shortcut else -0.0
        return ACTIVATIONS[self.activation].kernel(z)


def _runs(start: Index, stop: Index, length: int = 4) -> Iterator[list[Index]]:
    """Several rows at a time, so that a sum in memory is updated less often; then the rest."""
    rest = stop - (stop - start) % length
    for row in loop(start, rest, length):
        yield [row + n for n in range(length)]
    for row in loop(rest, stop):
        yield [row]


def _total(terms: list[Vec]) -> Vec:
    return sum(terms[1:], terms[0])


@dataclass(frozen=True)
class Scale(Operation):
    """y = activation(gain · x + b + shortcut), with a gain and a bias for each group and channel.

    A squeeze-and-excitation gate has a group for each image, and other layers have one in all.
    """

    shape: tuple[int, int, int]  # groups, pixels, channels
    bias: bool = False
    shortcut: bool = False
    activation: str = "identity"

    @property
    def inputs(self) -> Shapes:
        bias = {"b": self.shape[::2]} if self.bias else {}
        shortcut = {"shortcut": self.shape} if self.shortcut else {}
        return {"x": self.shape, "gain": self.shape[::2], **bias, **shortcut}

    @property
    def outputs(self) -> Shapes:
        return {"y": self.shape}

    def reference(
        self, x: Array, gain: Array, b: Array | None = None, shortcut: Array | float = 0
    ) -> list[Array]:  # type: ignore[override]
        z = x * gain[:, None] + (0 if b is None else b[:, None]) + shortcut
        return [ACTIVATIONS[self.activation].reference(z)]

    def forward(self, views: Views) -> None:
        for group, _, rows in self._tasks():
            for row in loop(*rows):
                for part in vectors(self.shape[2]):
                    views["y"][group, row, part] = self._activated(views, group, row, part)[0]

    def backward(self, views: Views) -> None:
        groups, _, channels = self.shape
        sums = shared(groups, self._chunks(), 2, round_up(channels, LINE))
        for group, chunk, rows in self._tasks():
            clear(own := sums[group, chunk])
            for row in loop(*rows):
                for part in vectors(channels):
                    at = group, row, part
                    g = views["dy"][at].load() * self._activated(views, *at)[1]
                    if "dgain" in views:
                        own[0, _whole(part)].add(g * views["x"][at].load())
                    if "db" in views:
                        own[1, _whole(part)].add(g)
                    if "dshortcut" in views:
                        views["dshortcut"][at] = g
                    if "dx" in views:
                        views["dx"][at] = g * views["gain"][group, part].load()
        for _ in parallel(1):
            for group in loop(groups):
                for n, name in enumerate(("dgain", "db")):
                    if name in views:
                        add_up(views[name][group], sums[group, :, n])

    def _chunks(self) -> int:
        """In each group."""
        groups, pixels, channels = self.shape
        return min(pixels, -(-chunk_count(groups * pixels, channels) // groups))

    def _tasks(self) -> Iterator[tuple[Index, Index, tuple[Index, Index]]]:
        for group, chunk in parallel(self.shape[0], self._chunks()):
            yield group, chunk, ends(chunk, self._chunks(), self.shape[1])

    def _activated(self, views: Views, group: Index, row: Index, part: Span) -> tuple[Vec, Vec]:
        b = views["b"][group, part].load() if self.bias else -0.0
        z = views["x"][group, row, part].load().fma(views["gain"][group, part].load(), b)
        z += views["shortcut"][group, row, part].load() if self.shortcut else -0.0
        return ACTIVATIONS[self.activation].kernel(z)


@dataclass(frozen=True)
class LayerNorm(Operation):
    shape: tuple[int, int]  # pixels, channels
    epsilon: float

    @property
    def inputs(self) -> Shapes:
        return {"x": self.shape, "gain": self.shape[1:], "b": self.shape[1:]}

    @property
    def outputs(self) -> Shapes:
        return {"y": self.shape}

    def reference(self, x: Array, gain: Array, b: Array) -> list[Array]:  # type: ignore[override]
        return [reference.layer_norm(x, gain, b, self.epsilon)]

    def forward(self, views: Views) -> None:
        chunks = chunk_count(*self.shape)
        for (chunk,) in parallel(chunks):
            for row in loop(*ends(chunk, chunks, self.shape[0])):
                normalised, _ = self._normaliser(views["x"][row])
                for part in vectors(self.shape[1]):
                    gain, b = views["gain"][part].load(), views["b"][part].load()
                    views["y"][row, part] = normalised(part).fma(gain, b)

    def backward(self, views: Views) -> None:
        sums = Sums(2, *self.shape)
        for start, stop, own in sums.each_chunk():
            for row in loop(start, stop):
                (normalised, inverse), dy = self._normaliser(views["x"][row]), views["dy"][row]

                def scaled(part: Span) -> Vec:
                    return dy[part].load() * views["gain"][part].load()

                mean, moment = self._mean(scaled), self._mean(lambda x: scaled(x) * normalised(x))
                for part in vectors(self.shape[1]):
                    own[0, _whole(part)].add(dy[part].load() * normalised(part))
                    own[1, _whole(part)].add(dy[part].load())
                    if "dx" in views:
                        views["dx"][row, part] = (
                            scaled(part) - mean - normalised(part) * moment
                        ) * inverse
        for _ in parallel(1):
            for n, name in enumerate(("dgain", "db")):
                if name in views:
                    add_up(views[name], sums.of_chunks[:, n])

    def _normaliser(self, x: View) -> tuple[Callable[[Span], Vec], Vec]:
        """A function that gives part of the pixel normalised, and 1 / its deviation."""
        mean = self._mean(lambda part: x[part].load())
        variance = self._mean(lambda part: (x[part].load() - mean) * (x[part].load() - mean))
        inverse = 1 / (variance + self.epsilon).intrinsic("sqrt")
        return lambda part: (x[part].load() - mean) * inverse, inverse

    def _mean(self, term: Callable[[Span], Vec]) -> Vec:
        total = Variable(Vec.of(0))
        for start, size in blocks(self.shape[1], 4 * lanes()):
            parts = [Span(start + at, min(lanes(), size - at)) for at in range(0, size, lanes())]
            total.value += _total([term(part).first(part.size) for part in parts])
        return total.value.sum() * (1 / self.shape[1])

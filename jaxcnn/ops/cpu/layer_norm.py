"""Normalising each pixel over its channels."""

from collections.abc import Callable
from dataclasses import dataclass

from jax import Array

from jaxcnn.ops import reference
from jaxcnn.ops.cpu.codegen.emit import Index, Variable, Vec, lanes
from jaxcnn.ops.cpu.codegen.kernel import LINE, parallel, shared
from jaxcnn.ops.cpu.codegen.memory import (
    Span,
    View,
    clear,
    round_up,
    runs_of_vectors,
    vectors,
)
from jaxcnn.ops.cpu.operation import Arrays, Operation, Shapes, Views
from jaxcnn.ops.cpu.sums import add_up, chunk_count, each_chunk, total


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

    def reference(self, arrays: Arrays) -> list[Array]:
        return [reference.layer_norm(arrays["x"], arrays["gain"], arrays["b"], self.epsilon)]

    def forward(self, views: Views) -> None:
        for _, rows in each_chunk(*self.shape):
            for row in rows:
                normalised = self._normaliser(views["x"][row])[0]
                for part in vectors(self.shape[1]):
                    gain, b = views["gain"][part].load(), views["b"][part].load()
                    views["y"][row, part] = normalised(part).fma(gain, b)

    def backward(self, views: Views) -> None:
        sums = shared(chunk_count(*self.shape), 2, round_up(self.shape[1], LINE), tasks=1)
        for chunk, rows in each_chunk(*self.shape):
            clear(sums[chunk])
            for row in rows:
                self._pixel_backward(views, row, sums[chunk])
        for _ in parallel(1):
            for index, name in enumerate(("dgain", "db")):
                if name in views:
                    add_up(views[name], sums[:, index])

    def _pixel_backward(self, views: Views, row: Index, sums: View) -> None:
        (normalised, inverse), dy = self._normaliser(views["x"][row]), views["dy"][row]

        def scaled(part: Span) -> Vec:
            return dy[part].load() * views["gain"][part].load()

        mean, moment = self._mean(scaled), self._mean(lambda part: scaled(part) * normalised(part))
        for part in vectors(self.shape[1]):
            value, gradient = normalised(part), dy[part].load()
            if "dx" in views:
                views["dx"][row, part] = (scaled(part) - mean - value * moment) * inverse
            sums[0, Span(part.start, lanes())].add(gradient * value)
            sums[1, Span(part.start, lanes())].add(gradient)

    def _normaliser(self, x: View) -> tuple[Callable[[Span], Vec], Vec]:
        """A function that gives part of the pixel normalised, and 1 / its deviation."""
        mean = self._mean(lambda part: x[part].load())
        variance = self._mean(lambda part: (x[part].load() - mean) * (x[part].load() - mean))
        inverse = 1 / (variance + self.epsilon).intrinsic("sqrt")
        return lambda part: (x[part].load() - mean) * inverse, inverse

    def _mean(self, term: Callable[[Span], Vec]) -> Vec:
        running = Variable(Vec.of(0))
        for parts in runs_of_vectors(self.shape[1]):
            running.value += total([term(part).first(part.size) for part in parts])
        return running.value.sum() * (1 / self.shape[1])

"""The layers after a convolution that are done while its band is still in the cache."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import prod

from jax import Array

from jaxcnn.ops import reference
from jaxcnn.ops.cpu.activations import ACTIVATIONS
from jaxcnn.ops.cpu.codegen.emit import Vec, lanes, least, loop, where
from jaxcnn.ops.cpu.codegen.memory import Shape, Span, View, vectors
from jaxcnn.ops.cpu.conv.bands import Band
from jaxcnn.ops.cpu.moments import with_gradient
from jaxcnn.ops.cpu.operation import Arrays, Shapes, Views
from jaxcnn.ops.cpu.pooling import keep_larger
from jaxcnn.ops.cpu.sums import total
from jaxcnn.ops.geometry import place_window


@dataclass(frozen=True)
class Epilogue:
    """y = mean_pool(activation(max_pool(z) + b + shortcut)), with one pool at most.

    A pool's windows lie side by side. The `views` hold only the maps that the band has.
    """

    bias: bool = False
    shortcut: bool = False
    activation: str = "identity"
    max_pool: tuple[int, int] = (1, 1)
    mean_pool: tuple[int, int] = (1, 1)

    @property
    def pool(self) -> tuple[int, int]:
        return max(self.max_pool, self.mean_pool)

    @property
    def _saves_slope(self) -> bool:
        """ReLU's slope can be read from its output."""
        is_in_output = self.activation == "relu" and self.mean_pool == (1, 1)
        return self.activation != "identity" and not is_in_output

    def saved(self, y: Shape) -> Shapes:
        slope = {"slope": (*y[:3], prod(self.mean_pool), y[3])} if self._saves_slope else {}
        return slope | ({"winner": y} if self.max_pool != (1, 1) else {})

    def inputs(self, y: Shape) -> Shapes:
        return ({"b": y[3:]} if self.bias else {}) | ({"shortcut": y} if self.shortcut else {})

    def reference(self, z: Array, arrays: Arrays) -> Array:
        window = place_window(z.shape, self.pool, self.pool, "valid")
        z = z if self.max_pool == (1, 1) else reference.max_pool(z, window)
        z = z + reference.per_channel(arrays["b"], z) if self.bias else z
        y = ACTIVATIONS[self.activation].reference(z + arrays["shortcut"] if self.shortcut else z)
        return y if self.mean_pool == (1, 1) else reference.sum_pool(y, window) / prod(self.pool)

    def forward(self, views: Views, band: Band, z: View) -> None:
        for at, pixels in self._windows(views["y"], band, z):
            values = [pixel.load() for pixel in pixels]
            if self.max_pool != (1, 1):
                best, winner = values[0], Vec.of(0)
                for number, value in enumerate(values[1:], start=1):
                    best, winner = keep_larger(best, winner, value, Vec.of(number))
                values = [best]
                if "winner" in views:
                    views["winner"][at] = winner
            results = []
            for number, value in enumerate(values):
                if self.bias:
                    value += views["b"][at[3]].load()
                if self.shortcut:
                    value += views["shortcut"][at].load()
                value, slope = ACTIVATIONS[self.activation].kernel(value)
                results.append(value)
                if "slope" in views:
                    views["slope"][*at[:3], number, at[3]] = slope
            views["y"][at] = total(results) * (1 / len(results))

    def backward(self, views: Views, band: Band, dz: View, bias_sums: View) -> None:
        """Fill in `dz` and the shortcut's gradient, and add to the bias's."""
        for at, pixels in self._windows(views["dy"], band, dz):
            dy = with_gradient(views, "y", at, views["dy"][at].load())
            gradients = [dy * (1 / prod(self.mean_pool))] * prod(self.mean_pool)
            if self._saves_slope:
                slopes = views["slope"][at[:3]]
                gradients = [x * slopes[number, at[3]].load() for number, x in enumerate(gradients)]
            elif self.activation == "relu":
                gradients = [where(views["y"][at].load() > 0, gradients[0], Vec.of(0))]
            if "db" in views:
                bias_sums[Span(at[3].start, lanes())].add(total(gradients))
            if "dshortcut" in views:
                views["dshortcut"][at] = gradients[0]
            if self.max_pool != (1, 1):
                winner, gradient = views["winner"][at].load(), gradients[0]
                wins = (winner.compare("oeq", number) for number in range(len(pixels)))
                gradients = [where(has_won, gradient, Vec.of(0)) for has_won in wins]
            for pixel, gradient in zip(pixels, gradients):
                pixel[...] = gradient

    def _windows(self, y: View, band: Band, z: View) -> Iterator[tuple[tuple, list[View]]]:
        """Each vector of the band's outputs: its place in `y`, and its pool's pixels in `z`."""
        (down, across), z = self.pool, z.placed_at(band.first_image, band.first_row)
        first, taps = band.first_row // down, [*product(range(down), range(across))]
        for n in band.images():
            for i in loop(first, least(first + band.tiling.rows // down, y.shape[1])):
                for j in loop(y.shape[2]):
                    window = z[n, Span(i * down, down), Span(j * across, across)]
                    for maps in vectors(y.shape[3]):
                        whole = window[..., Span(maps.start, lanes())]  # The band has room for it.
                        yield (n, i, j, maps), [whole[tap] for tap in taps]

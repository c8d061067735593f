"""Scaling each channel: the second half of batch norm, a layer scale, or a gate."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import jax.numpy as jnp
from jax import Array

from jaxcnn.ops.cpu.activations import ACTIVATIONS
from jaxcnn.ops.cpu.codegen.emit import Index, Vec, lanes, loop
from jaxcnn.ops.cpu.codegen.kernel import LINE, parallel, shared
from jaxcnn.ops.cpu.codegen.memory import Shape, Span, View, clear, round_up, vectors
from jaxcnn.ops.cpu.operation import Arrays, Operation, Shapes, Views
from jaxcnn.ops.cpu.sums import add_up, chunk_count, ends


@dataclass(frozen=True)
class Scaling:
    """activation((x − centre) · gain + offset + addend), alone or as a convolution reads `x`.

    "centre" only keeps rounding errors small, and must be a constant to the gradient.
    """

    per_image: bool = False  # whether each image has its own row of gains
    shifts: bool = False  # whether there are a centre and an offset
    adds: bool = False
    activation: str = "identity"

    def inputs(self, x: Shape) -> Shapes:
        names = ("gain", "centre", "offset") if self.shifts else ("gain",)
        rows: Shapes = dict.fromkeys(names, (x[0] if self.per_image else 1, x[-1]))
        return rows | ({"addend": x} if self.adds else {})

    def reference(self, arrays: Arrays) -> Array:
        x = arrays["x"]
        names = self.inputs(x.shape).keys() - {"addend"}
        rows = {name: jnp.expand_dims(arrays[name], range(1, x.ndim - 1)) for name in names}
        z = (x - rows.get("centre", 0)) * rows["gain"] + rows.get("offset", 0)
        return ACTIVATIONS[self.activation].reference(z + arrays["addend"] if self.adds else z)

    def forward(self, views: Views, at: tuple) -> Vec:
        """`at` is the image, the pixel and a vector's channels."""
        return self._activated(views, at)[0]

    def backward(self, views: Views, at: tuple, dy: Vec, sums: View) -> Vec:
        """Returns the gradient of "x", and adds the gain's and the offset's to the two `sums`."""
        dz, padded = dy * self._activated(views, at)[1], Span(at[-1].start, lanes())
        if "dgain" in views:
            sums[0, padded].add(dz * self._centred(views, at))
        if "doffset" in views:
            sums[1, padded].add(dz)
        if "daddend" in views:
            views["daddend"][at] = dz
        return dz * self._row(views["gain"], at)

    def finish(self, views: Views, sums: View) -> None:
        """Add up `sums` of shape (images, chunks, 2, channels)."""
        for row, name in enumerate(("dgain", "doffset")):
            for image in loop(views[name].shape[0]) if name in views else ():
                terms = sums[image, :, row] if self.per_image else sums[:, :, row]
                add_up(views[name][image], terms)

    def _row(self, rows: View, at: tuple) -> Vec:
        return rows[at[0] if self.per_image else 0, at[-1]].load()

    def _centred(self, views: Views, at: tuple) -> Vec:
        x = views["x"][at].load()
        return x - self._row(views["centre"], at) if self.shifts else x

    def _activated(self, views: Views, at: tuple) -> tuple[Vec, Vec]:
        offset = self._row(views["offset"], at) if self.shifts else -0.0
        z = self._centred(views, at).fma(self._row(views["gain"], at), offset)
        z = z + views["addend"][at].load() if self.adds else z
        return ACTIVATIONS[self.activation].kernel(z)


@dataclass(frozen=True)
class Scale(Operation):
    shape: tuple[int, int, int]  # images, pixels, channels
    scaling: Scaling

    @property
    def inputs(self) -> Shapes:
        return {"x": self.shape} | self.scaling.inputs(self.shape)

    @property
    def outputs(self) -> Shapes:
        return {"y": self.shape}

    def reference(self, arrays: Arrays) -> list[Array]:
        return [self.scaling.reference(arrays)]

    def forward(self, views: Views) -> None:
        for image, chunk in parallel(self.shape[0], self._chunks()):
            for at in self._vectors(image, chunk):
                views["y"][at] = self.scaling.forward(views, at)

    def backward(self, views: Views) -> None:
        sums = shared(self.shape[0], self._chunks(), 2, round_up(self.shape[2], LINE), tasks=2)
        for image, chunk in parallel(self.shape[0], self._chunks()):
            clear(own := sums[image, chunk])
            for at in self._vectors(image, chunk):
                dx = self.scaling.backward(views, at, views["dy"][at].load(), own)
                if "dx" in views:
                    views["dx"][at] = dx
        for _ in parallel(1):
            self.scaling.finish(views, sums)

    def _chunks(self) -> int:
        """In each image."""
        images, pixels, channels = self.shape
        return min(pixels, ceil(chunk_count(images * pixels, channels) / images))

    def _vectors(self, image: Index, chunk: Index) -> Iterator[tuple]:
        for pixel in loop(*ends(chunk, self._chunks(), self.shape[1])):
            for part in vectors(self.shape[2]):
                yield image, pixel, part

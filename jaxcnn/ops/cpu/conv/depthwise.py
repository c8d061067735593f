"""Convolution of each channel by itself. The lanes are channels, so nothing is broadcast.

A run of neighbouring outputs is computed together, and each input is loaded once for all of them.
"""

from collections import defaultdict
from collections.abc import Iterator
from math import ceil, prod

from jaxcnn.ops.cpu.codegen.emit import Variable, Vec, grid, loop
from jaxcnn.ops.cpu.codegen.memory import Span, View, clear, vectors
from jaxcnn.ops.cpu.conv.algorithm import Algorithm, Load, Panels
from jaxcnn.ops.cpu.product import even_blocks

_RUN = 8  # outputs; so many independent sums hide the latency of a multiply-add


class Depthwise(Algorithm):
    def forward(self, y: View, x: View, filters: Panels) -> None:
        for maps, w in filters:
            for outputs, inputs, taps in self._lines(y[..., maps], x[..., maps], w):
                for run in even_blocks(outputs.shape[0], _RUN):
                    sums = [Variable(Vec.of(0)) for _ in range(run.size)]
                    for a in loop(taps.shape[0]):
                        weights = [taps[a, b].load() for b in range(taps.shape[1])]
                        for pixel, readers in self._reads(inputs[a], run):
                            value = pixel.load()
                            for j, b in readers:
                                sums[j].value = value.fma(weights[b], sums[j].value)
                    for j, total in enumerate(sums):
                        outputs[run][j] = total.value

    def input_gradient(self, dx: View, dy: View, filters: Panels) -> None:
        clear(dx)
        for maps, w in filters:
            for outputs, inputs, taps in self._lines(dy[..., maps], dx[..., maps], w):
                for a in loop(taps.shape[0]):
                    weights = [taps[a, b].load() for b in range(taps.shape[1])]
                    for run in even_blocks(outputs.shape[0], _RUN):
                        values = [outputs[run][j].load() for j in range(run.size)]
                        for pixel, readers in self._reads(inputs[a], run):
                            total = pixel.load()
                            for j, b in readers:
                                total = values[j].fma(weights[b], total)
                            pixel[...] = total

    def filter_gradient(self, sums: Panels, x: View, dy: View, add: bool) -> None:
        for maps, dw in sums:
            if not add:
                clear(dw)
            for outputs, inputs, taps in self._lines(dy[..., maps], x[..., maps], dw):
                for a in loop(taps.shape[0]):
                    self._add_filter_gradient(taps[a], outputs, inputs[a])

    def _add_filter_gradient(self, taps: View, outputs: View, inputs: View) -> None:
        copies = max(1, 6 // taps.shape[0])  # of each sum, taken in turn, to hide the latency
        sums = [[Variable(Vec.of(0)) for _ in range(copies)] for _ in range(taps.shape[0])]
        for run in even_blocks(outputs.shape[0], _RUN):
            for pixel, readers in self._reads(inputs, run):
                value = pixel.load()
                for j, b in readers:
                    total = sums[b][j % copies]
                    total.value = value.fma(outputs[run][j].load(), total.value)
        for b, totals in enumerate(sums):
            taps[b].add(sum((total.value for total in totals[1:]), totals[0].value))

    def _lines(self, y: View, x: View, w: View) -> Iterator[tuple[View, View, View]]:
        """For each row of outputs and vector of channels: the row, its inputs and its filter."""
        stride, (size, _) = self.geometry.window[0].stride, self.geometry.size
        for image, row in grid(*y.shape[:2]):
            top = x[image, row * stride]
            rows = top.with_axes((size, self.geometry.dilation[0] * x.strides[1]), *top.axes)
            for lanes in vectors(y.shape[-1]):
                yield y[image, row, :, lanes], rows[..., lanes], w[:, :, 0, lanes]

    def _reads(self, inputs: View, run: Span) -> Iterator[tuple[View, list[tuple[int, int]]]]:
        """Each input pixel of a run, and the (output, tap) pairs that read it."""
        stride, readers = self.geometry.window[1].stride, defaultdict(list)
        for j in range(run.size):
            for b in range(self.geometry.size[1]):
                readers[j * stride + b * self.geometry.dilation[1]].append((j, b))
        inputs = inputs[Span(run.start * stride, max(readers) + 1)]
        return ((inputs[i], readers[i]) for i in sorted(readers))

    def forward_cycles(self, load: Load) -> float:
        panels = ceil(load.maps / (load.map_panel * self.target.lanes))
        return load.tiles * panels * load.map_panel * (0.6 * prod(self.points) + 1)

    def backward_cycles(self, load: Load, inputs: bool, filters: bool) -> float:
        return 1.3 * (inputs + filters) * self.forward_cycles(load)

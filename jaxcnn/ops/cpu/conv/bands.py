"""Moving a band between the whole batch and a thread's own memory."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

from jaxcnn.ops.cpu.codegen.emit import Index, Int, equal, grid, least, less, loop, most, when
from jaxcnn.ops.cpu.codegen.kernel import spaced
from jaxcnn.ops.cpu.codegen.memory import Shape, Span, View, clear, copy, side_by_side, vectors
from jaxcnn.ops.cpu.conv.tiling import Tiling
from jaxcnn.ops.cpu.operation import AGAIN, Views
from jaxcnn.ops.cpu.scaling import Scaling
from jaxcnn.ops.cpu.sums import subtotal, total


@dataclass(frozen=True)
class Band:
    """The last bands may reach past the batch or the image. They compute on zeros there."""

    tiling: Tiling
    number: Index

    @property
    def first_image(self) -> Index:
        return self.number // self.tiling.bands_in_image * self.tiling.images

    @property
    def first_row(self) -> Index:
        """Of the outputs."""
        count = self.tiling.bands_in_image
        return self.number % count * self.tiling.rows if count > 1 else 0

    def images(self) -> Iterator[Index]:
        """The numbers, within the batch, of the band's images."""
        batch = self.tiling.algorithm.geometry.batch
        return loop(self.first_image, least(self.first_image + self.tiling.images, batch))

    def pixels(self, y: Shape) -> tuple[Index, Index]:
        """The range of the band's pixels among all those of `y`, which may be pooled."""
        _, height, width, _ = y
        pool = self.tiling.algorithm.geometry.window[0].count // height
        last_image = least(self.first_image + self.tiling.images, y[0]) - 1
        bottom = least((self.first_row + self.tiling.rows) // pool, height)
        first = self.first_image * height + self.first_row // pool
        return first * width, (last_image * height + bottom) * width

    def within(self, array: View, channel: Index) -> View:
        """Its own block, from `channel` on, of an array that has a pixel for each output."""
        tiling = self.tiling
        images, rows = Span(self.first_image, tiling.images), Span(self.first_row, tiling.rows)
        return array[images, rows, :, Span(channel, tiling.block)]

    def new_outputs(self, maps: int) -> View:
        return spaced(self.tiling.images, self.tiling.rows, self.tiling.columns, maps)

    def clear_overhang(self, outputs: View) -> None:
        """Zero the outputs that lie past the image or the batch, and perhaps others."""
        g, tiling = self.tiling.algorithm.geometry, self.tiling
        clear(outputs[:, :, Span(g.window[1].count, tiling.columns - g.window[1].count)])
        is_low = less(g.window[0].count, self.first_row + tiling.rows)
        with when(is_low | less(g.batch, self.first_image + tiling.images)):
            clear(outputs)

    def new_inputs(self, channels: int) -> View:
        """It also has room for any last rows and columns that no window reads."""
        tiling, (down, across) = self.tiling, self.tiling.algorithm.geometry.window
        step = tiling.rows * down.stride
        rest = down.before + down.length - (tiling.bands_in_image - 1) * step
        rows = max(down.span(tiling.rows), min(step, down.before + down.length), rest)
        columns = max(across.span(tiling.columns), across.before + across.length)
        return spaced(tiling.images, rows, columns, channels)

    def read(self, band: View, views: Views, prologue: Scaling | None) -> None:
        """Copy the band from "x", with zeros around it."""
        down, across = self.tiling.algorithm.geometry.window
        x, end = views["x"], across.before + across.length
        for image, row in grid(*band.shape[:2]):
            line, n = band[image, row], self.first_image + image
            y = self.first_row * down.stride - down.before + row
            is_inside = less(n, x.shape[0]) & Int.of(y).compare("ult", down.length)
            with when(is_inside):
                clear(line[Span(0, across.before)])
                inside = line[Span(across.before, across.length), Span(0, x.shape[3])]
                if prologue is None:
                    copy(inside, x[n, y])
                else:
                    for column, part in _vectors(inside):
                        inside[column, part] = prologue.forward(views, (n, y, column, part))
                clear(line[Span(end, line.shape[0] - end)])
            with when(~is_inside):
                clear(line)

    def write(self, views: Views, band: View, prologue: Scaling | None, sums: View) -> None:
        """Store the band in "dx", adding to the rows that it shares with the band above."""
        dx, (down, across) = views["dx"], self.tiling.algorithm.geometry.window
        top, height = self.first_row * down.stride - down.before, band.shape[1]
        band = band.placed_at(self.first_image, top, -across.before)
        band = band[:, :, Span(0, across.length), Span(0, dx.shape[3])]

        def write_row(n: Index, y: Index, earlier: View | None, own_sums: View) -> None:
            if prologue is None:
                for target, *terms in side_by_side(*(x[n, y] for x in (dx, band, earlier) if x)):
                    target[...] = total([term.load() for term in terms])
                return
            for column, part in _vectors(dx[n, y]):
                at = n, y, column, part
                value = prologue.backward(views, at, band[at].load(), own_sums)
                dx[at] = value + earlier[at].load() if earlier else value

        start, stop = most(top, 0), least(top + height, down.length)
        overlap = height - self.tiling.rows * down.stride if self.tiling.bands_in_image > 1 else 0
        fresh = most(start, least(stop, top + least(self.first_row, 1) * overlap))
        for n in self.images():
            if prologue:
                with when(equal(self.first_row, 0)):
                    clear(sums[n])
            with subtotal(sums[n]) if prologue else nullcontext(sums) as own_sums:
                for y in loop(start, fresh) if overlap else ():
                    write_row(n, y, dx, own_sums)
                for y in loop(fresh, stop):
                    write_row(n, y, views.get(f"d{AGAIN}"), own_sums)


def _vectors(row: View) -> Iterator[tuple[Index, Span]]:
    return ((column, part) for column in loop(row.shape[0]) for part in vectors(row.shape[1]))

"""Strided views of a kernel's buffers, indexed much as NumPy arrays are."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from jaxcnn.ops.cpu.codegen.emit import (
    Index,
    Int,
    Vec,
    call,
    current,
    emit,
    equal,
    floats,
    function,
    grid,
    lanes,
    less,
    loop,
    shuffle,
    statement,
    when,
)

Shape = tuple[int, ...]


class Span(NamedTuple):
    """A slice whose size is known beforehand, though its start may not be."""

    start: Index
    size: int


@dataclass(frozen=True, eq=False)
class View:
    """Floats in memory. A row that is no longer than a vector can be loaded or assigned."""

    buffer: str  # the name of its pointer in the code
    shape: Shape
    strides: Shape
    offset: Index = 0
    shift: int = 0  # more offset, kept apart so that it ends up inside the load instruction

    @staticmethod
    def whole(buffer: str, shape: Sequence[int]) -> View:
        return View(buffer, tuple(shape), tuple(prod(shape[i + 1 :]) for i in range(len(shape))))

    def __getitem__(self, indices: Any) -> View:
        """Each index is a number, a `Span`, `:` or `...`. Nothing checks that it is in bounds."""
        indices = list(indices) if type(indices) is tuple else [indices]
        gap = indices.index(...) if ... in indices else len(indices)
        given = len(indices) - (... in indices)
        indices[gap : gap + 1] = [slice(None)] * (len(self.shape) - given)
        view, axes = self, []
        for index, size, stride in zip(indices, self.shape, self.strides, strict=True):
            if isinstance(index, slice | Span):
                index, size = index if isinstance(index, Span) else (0, size)
                axes.append((size, stride))
            view = view.moved(index * stride)
        return view.with_axes(*axes)

    def moved(self, distance: Index) -> View:
        if isinstance(distance, Int):
            return View(self.buffer, self.shape, self.strides, distance + self.offset, self.shift)
        return View(self.buffer, self.shape, self.strides, self.offset, self.shift + distance)

    def placed_at(self, *corner: Index) -> View:
        """The same floats, with indices that begin at `corner` instead of at zero."""
        return self.moved(sum(index * -stride for index, stride in zip(corner, self.strides)))

    @property
    def axes(self) -> list[tuple[int, int]]:
        return list(zip(self.shape, self.strides))

    def with_axes(self, *axes: tuple[int, int]) -> View:
        """The view with the same first element and any (size, stride) axes."""
        shape, strides = zip(*axes) if axes else ((), ())
        return View(self.buffer, shape, strides, self.offset, self.shift)

    def transposed(self, *order: int) -> View:
        return self.with_axes(*(self.axes[axis] for axis in order))

    def load(self, volatile: bool = False) -> Vec:
        """A row, followed by zeros; or if there are no axes, one number in every lane."""
        load = "load volatile" if volatile else "load"
        if not self.shape:
            return Vec.broadcast(emit(f"{load} float, ptr {self.pointer()}"))
        (width,) = self.shape
        row = Vec(emit(f"{load} {floats(width)}, ptr {self.pointer()}, align 4"), floats(width))
        if width == lanes():
            return row
        zeros = Vec("zeroinitializer", row.type)
        return shuffle(row, zeros, [min(lane, width) for lane in range(lanes())])

    def __setitem__(self, indices: Any, value: Vec | float) -> None:
        row, value = self[indices], Vec.of(value)
        (width,) = row.shape
        # A short row is a short vector to LLVM, which needs no masks: NEON has none.
        value = value if width == lanes() else shuffle(value, None, range(width))
        statement(f"store {value}, ptr {row.pointer()}, align 4")

    def add(self, value: Vec) -> None:
        self[...] = self.load() + value

    def pointer(self) -> str:
        pointer = self.buffer
        for distance in self.offset, self.shift:
            if distance != 0:
                pointer = emit(f"getelementptr float, ptr {pointer}, {Int.of(distance)}")
        return pointer


@contextmanager
def subroutine(*views: View) -> Iterator[list[View]]:
    """Put the block in a function of its own, where it has all the registers to itself."""
    name = f"subroutine{next(current().numbers)}"
    addresses = [Int(emit(f"ptrtoint ptr {view.pointer()} to i64")) for view in views]
    with function(name, len(views), "internal") as given:
        pointers = [emit(f"inttoptr {address} to ptr") for address in given]
        yield [View(pointer, view.shape, view.strides) for pointer, view in zip(pointers, views)]
    call(name, "i64", *addresses)


def blocks(count: int, size: int) -> Iterator[Span]:
    """Cover `count` with a loop over spans of `size`, and then a shorter one for the rest."""
    for start in loop(0, count - count % size, size):
        yield Span(start, size)
    if count % size:
        yield Span(count - count % size, count % size)


def vectors(count: int) -> Iterator[Span]:
    return blocks(count, lanes())


def runs_of_vectors(count: int, length: int = 4) -> Iterator[list[Span]]:
    """As `vectors`, but several in each pass of the loop."""
    for start, size in blocks(count, length * lanes()):
        yield [Span(start + n, min(lanes(), size - n)) for n in range(0, size, lanes())]


def clipped(block: Span, count: int) -> Iterator[Span]:
    """What lies below `count` of one in a row of equal blocks: all of it, unless it is the last."""
    whole = count - count % block.size
    if whole in (0, count):
        yield Span(block.start, min(block.size, count))
        return
    with when(less(block.start, whole)):
        yield block
    with when(equal(block.start, whole)):
        yield Span(whole, count - whole)


def side_by_side(*views: View) -> Iterator[list[View]]:
    """Walk through views of one shape, a vector at a time, in the longest runs that all allow."""
    *outer, (length, *_) = merged([*zip(views[0].shape, *(view.strides for view in views))], 1)
    for place in grid(*(size for size, *_ in outer)):
        starts = [sum(i * axis[n + 1] for i, axis in zip(place, outer)) for n in range(len(views))]
        rows = [view.moved(start).with_axes((length, 1)) for view, start in zip(views, starts)]
        for span in vectors(length):
            yield [row[span] for row in rows]


def merged(axes: Sequence[Shape], last_stride: int | None = None) -> list[Shape]:
    """Fewer axes that make the same walk. Each is a size, and then its stride in each view."""
    result = [(1, *[last_stride or 0] * (len(axes[0]) - 1))]
    for size, *strides in reversed(axes):
        inner_size, *inner = result[0]
        if size == 1:
            continue
        if strides == [inner_size * stride for stride in inner]:
            result[0] = (size * inner_size, *inner)
        elif result == [(1, *[0] * len(inner))]:
            result = [(size, *strides)]
        else:
            result.insert(0, (size, *strides))
    return result


def clear(view: View) -> None:
    if prod(view.shape):
        for (row,) in side_by_side(view):
            row[...] = 0


def copy(target: View, source: View) -> None:
    for to, row in side_by_side(target, source):
        to[...] = row.load()


def add(target: View, source: View) -> None:
    for to, row in side_by_side(target, source):
        to.add(row.load())


def transpose(target: View, source: View) -> None:
    """A square at a time, by interleaving its two halves again and again. Writes whole vectors."""
    half = lanes() // 2
    picks = [[start + n // 2 + n % 2 * lanes() for n in range(lanes())] for start in (0, half)]
    for columns in vectors(source.shape[1]):
        for rows in vectors(source.shape[0]):
            square = [source[rows, columns][i].load() for i in range(rows.size)]
            square += [Vec.of(0)] * (lanes() - rows.size)
            for _ in range(half.bit_length()):
                pairs = zip(square, square[half:])
                square = [shuffle(a, b, pick) for a, b in pairs for pick in picks]
            for i in range(columns.size):
                target[columns, Span(rows.start, lanes())][i] = square[i]


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple

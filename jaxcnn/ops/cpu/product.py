"""The one loop that does nearly all the arithmetic: a matrix product, a tile at a time.

A tile of the result stays in registers. Each step loads a few vectors from a row of the right
matrix and one number for each row of the left, and multiplies every pair. A 6×2 tile so does
12 multiply-adds for 8 loads, which is enough to keep the core's multipliers busy.
"""

from collections.abc import Callable, Iterator, Sequence
from math import ceil, prod

from jaxcnn.ops.cpu.codegen.emit import Index, Variable, Vec, current, grid, lanes, unravel
from jaxcnn.ops.cpu.codegen.memory import Shape, Span, View, blocks, merged, subroutine
from jaxcnn.ops.cpu.codegen.target import Target

_MOST_ROWS = 10  # Each may need one of x86's 15 integer registers for its address.
_MOST_STEPS = 5  # in one pass of the innermost loop


def multiply(out: View, left: View, right: View, add: bool = False, paired: bool = False) -> None:
    """out[rows, :] = Σ left[rows, depth] · right[depth, :], for a few whole vectors of columns.

    `rows` and `depth` may each be several axes, so an image's patches need not be copied out.
    If the factors are `paired`, each of their floats is two bfloat16 numbers.
    """
    with subroutine(out, left, right) as (out, left, right):
        _multiply(out, left, right, add, Vec.dot_pairs if paired else Vec.fma)


def _multiply(out: View, left: View, right: View, add: bool, multiply_add: Callable) -> None:
    split, width = len(out.shape) - 1, out.shape[-1]
    rows = merged([*zip(out.shape[:-1], left.strides, out.strides)])
    depth = merged([*zip(right.shape[:-1], left.strides[split:], right.strides)])
    columns = [Span(start, lanes()) for start in range(0, width, lanes())]
    left, right, out = left.with_axes(), right.with_axes((width, 1)), out.with_axes((width, 1))

    for tile in _tiles(rows, tile_height(current().target, len(columns))):
        sums = [[Variable(Vec.of(0)) for _ in columns] for _ in tile]
        for (left_step, right_step), unrolled in _steps(depth):
            lefts = [left.moved(start).moved(left_step) for start, _ in tile]
            rights = right.moved(right_step)
            # The loads are volatile, or LLVM would gather them early and run out of registers.
            for left_shift, right_shift in unrolled:
                line = rights.moved(right_shift)
                factors = [line[column].load(volatile=True) for column in columns]
                for row, totals in zip(lefts, sums):
                    number = row.moved(left_shift).load(volatile=True)
                    for factor, total in zip(factors, totals):
                        total.value = multiply_add(number, factor, total.value)
        for (_, start), totals in zip(tile, sums):
            for column, total in zip(columns, totals):
                place = out.moved(start)[column]
                place[...] = place.load() + total.value if add else total.value


def tile_height(target: Target, vectors: int) -> int:
    """The rows that fit, beside registers for the right matrix's vectors and for one number."""
    return min((target.registers - vectors - 1) // vectors, _MOST_ROWS)


def cycles(target: Target, rows: int, depth: int, columns: int, vectors: int) -> float:
    """An estimate for a core that starts two multiply-adds, of four cycles each, in a cycle."""
    tiles = ceil(rows / tile_height(target, vectors))
    height, panel = rows / tiles, vectors * target.lanes
    step = max(height * vectors / 2, 4, (height + vectors) * 0.6)
    if depth * panel > 2500:  # The right matrix no longer stays in the first cache.
        step *= 1.06
    return ceil(columns / panel) * tiles * (depth * step + height * (vectors + 1) + 10)


def best_panel(target: Target, columns: int) -> int:
    """How many of the columns to multiply at a time. Of equally good panels, a narrow one."""

    def cost(vectors: int) -> float:
        return cycles(target, 360, 20, columns, vectors) * (1 + vectors * target.lanes / 240)

    return target.lanes * min(range(1, target.registers // 8 + 2), key=cost)


def _tiles(rows: Sequence[Shape], most: int) -> Iterator[list[list[Index]]]:
    """For each tile, where each of its rows starts in the left matrix and in the result."""
    counts = [count for count, *_ in rows]
    *outer, line = counts
    # Tiles that keep to one line need one address, not one for each row; but they may be too short.
    if not outer or line / ceil(line / most) >= 0.8 * most:
        for place in grid(*outer):
            for start, height in even_blocks(line, most):
                first = _offsets((*place, start), rows)
                yield [[a + r * b for a, b in zip(first, rows[-1][1:])] for r in range(height)]
    else:
        for start, height in even_blocks(prod(counts), most):
            yield [_offsets(unravel(start + row, counts), rows) for row in range(height)]


def even_blocks(count: int, most: int) -> Iterator[Span]:
    """As few blocks as can be, whose sizes differ by one at most."""
    number = ceil(count / most)
    size, larger = divmod(count, number)
    yield from blocks(larger * (size + 1), size + 1)
    for start, _ in blocks((number - larger) * size, size):
        yield Span(start + larger * (size + 1), size)


def _steps(depth: Sequence[Shape]) -> Iterator[tuple[list[Index], list[list[int]]]]:
    """Loop over the depth. Gives the offsets of each pass, and those of the steps within it."""
    *outer, (count, *strides) = depth
    unrolled = max(n for n in range(1, _MOST_STEPS + 1) if count % n == 0)
    axes = [*outer, (count // unrolled, *(unrolled * stride for stride in strides))]
    for place in grid(*(size for size, *_ in axes)):
        yield _offsets(place, axes), [[n * stride for stride in strides] for n in range(unrolled)]


def _offsets(place: Sequence[Index], axes: Sequence[Shape]) -> list[Index]:
    return [sum(index * axis[side] for index, axis in zip(place, axes)) for side in (1, 2)]

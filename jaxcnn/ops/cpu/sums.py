"""Sums over many pixels. Each task has a row of its own, and the rows are added in order."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil

from jaxcnn.ops.cpu.codegen.emit import Index, Variable, Vec, current, grid, loop
from jaxcnn.ops.cpu.codegen.kernel import GRAIN, parallel, private
from jaxcnn.ops.cpu.codegen.memory import View, add, clear, vectors


def add_up(target: View, rows: View) -> None:
    for part in vectors(target.shape[0]):
        own = Variable(Vec.of(0))
        for row in grid(*rows.shape[:-1]):
            own.value += rows[*row, part].load()
        target[part] = own.value


@contextmanager
def subtotal(sums: View) -> Iterator[View]:
    """Gives zeros to add to, and then adds them to `sums`. One long sum would lose digits."""
    clear(own := private(*sums.shape))
    yield own
    add(sums, own)


def chunk_count(rows: int, width: int, most_rows: int = 2048) -> int:
    """How many tasks to make of so many rows of `width` floats."""
    threads = current().target.threads
    wanted = max(min(rows * width // GRAIN, 4 * threads), ceil(rows / most_rows))
    return min(rows, 1 if wanted <= 1 else ceil(wanted / threads) * threads)


def ends(chunk: Index, chunks: int, rows: int) -> tuple[Index, Index]:
    return rows * chunk // chunks, rows * (chunk + 1) // chunks


def each_chunk(rows: int, width: int) -> Iterator[tuple[Index, Iterator[Index]]]:
    """A stage. Each task gets its number and a loop over its rows."""
    chunks = chunk_count(rows, width)
    for (chunk,) in parallel(chunks):
        yield chunk, loop(*ends(chunk, chunks, rows))


def total(terms: list[Vec]) -> Vec:
    return sum(terms[1:], terms[0])

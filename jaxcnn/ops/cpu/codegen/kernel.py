"""A kernel: stages that run one after another, each made of tasks that run in parallel."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod
from typing import cast

from jaxcnn.ops.cpu.codegen.emit import (
    Index,
    Int,
    Module,
    current,
    emit,
    function,
    grid,
    statement,
    unravel,
)
from jaxcnn.ops.cpu.codegen.memory import View, round_up

LINE = 16  # floats in a cache line
# Floats between what two threads write. A core reads ahead, and would take the other's lines away.
_APART = 1024
GRAIN = 8192  # floats; a pass over fewer is not worth a task


@dataclass
class Kernel(Module):
    """A stage is a function of (address of the list of buffers, task's number, thread's number)."""

    buffers: list[str] = field(default_factory=list)
    stages: list[tuple[str, int]] = field(default_factory=list)  # each one's name and task count
    shared_size: int = 0  # floats
    private_size: int = 0

    @property
    def scratch_size(self) -> int:
        """Of a last buffer, which holds the shared memory and then each thread's."""
        return self.shared_size + self.target.threads * (_APART + self.private_size)

    def __str__(self) -> str:
        sizes = {"start": self.shared_size + _APART, "step": self.private_size + _APART}
        constants = (f"@private_{name} = internal constant i64 {n}" for name, n in sizes.items())
        return "\n".join([super().__str__(), *constants])


def shared(*shape: int, tasks: int = 0) -> View:
    """Scratch memory that all threads see. Its first `tasks` axes say which task writes there."""
    kernel, own = cast(Kernel, current()), View.whole("%scratch", shape[tasks:])
    size = _room(own.shape) + (_APART // 4 if tasks else 0)
    outer = View.whole("%scratch", (*shape[:tasks], size))
    start, kernel.shared_size = kernel.shared_size, kernel.shared_size + prod(outer.shape)
    return own.with_axes(*outer.axes[:-1], *own.axes).moved(start)


def private(*shape: int) -> View:
    """Scratch memory of which each thread has its own."""
    kernel = cast(Kernel, current())
    start, kernel.private_size = kernel.private_size, kernel.private_size + _room(shape)
    return View.whole("%private", shape).moved(start)


def _room(shape: tuple[int, ...]) -> int:
    """The spare line lets a whole vector be read from the last float on."""
    return round_up(prod(shape), LINE) + LINE


def spaced(*shape: int, planes: int = 0) -> View:
    """Private memory whose rows and planes are no large power of two apart.

    Addresses that are would compete for the same few places in the cache. The first `planes` axes
    count the planes.
    """
    axes = [(shape[-1], 1)]
    for size in reversed(shape[:-1]):
        stride = prod(axes[0])
        is_row_or_plane = len(axes) in (1, len(shape) - planes)
        is_crowded = is_row_or_plane and size > 1 and stride % (4 * LINE) == 0
        axes.insert(0, (size, stride + LINE * is_crowded))
    return private(prod(axes[0])).with_axes(*axes)


def parallel(*counts: int) -> Iterator[tuple[Index, ...]]:
    """As `grid`, but the body is a stage, and each point of the grid is a task of it.

    A task may depend neither on the others nor on the thread that runs it.
    """
    kernel = cast(Kernel, current())
    kernel.stages.append((name := f"stage{len(kernel.stages)}", prod(counts)))
    with function(name, 3, "internal") as (buffers, task, thread):
        for index, buffer in enumerate([*kernel.buffers, "scratch"]):
            slot = emit(f"inttoptr {buffers + 8 * index} to ptr")
            statement(f"%{buffer} = load ptr, ptr {slot}")
        # How much scratch memory there is will be known only at the end.
        start, step = (Int(emit(f"load i64, ptr @private_{name}")) for name in ("start", "step"))
        statement(f"%private = getelementptr float, ptr %scratch, {start + thread * step}")
        yield unravel(task, counts)


def parallel_or_serial(array: View, *counts: int) -> Iterator[tuple[Index, ...]]:
    """A stage that passes over an array, as one task if that is small."""
    if prod(array.shape) >= 2 * GRAIN:
        yield from parallel(*counts)
        return
    for _ in parallel(1):
        yield from grid(*counts)

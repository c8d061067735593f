"""A kernel: stages that run one after another, each made of tasks that run in parallel."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod
from typing import cast

from jaxcnn.ops.cpu.codegen.emit import Index, Module, current, function, grid, unravel
from jaxcnn.ops.cpu.codegen.memory import View, round_up

LINE = 16  # floats in a cache line
GRAIN = 8192  # floats; a pass over fewer is not worth a task


@dataclass
class Kernel(Module):
    """A stage is a function of (address of the list of buffers, task's number, thread's number)."""

    buffers: list[str] = field(default_factory=list)
    stages: list[tuple[str, int]] = field(default_factory=list)  # each one's name and task count
    scratch: dict[str, tuple[int, int]] = field(default_factory=dict)  # (start, floats a thread)
    scratch_size: int = 0  # of the last buffer, which holds them all


def shared(*shape: int) -> View:
    """Scratch memory that all stages and threads see."""
    return _allocate(shape, private=False)


def private(*shape: int) -> View:
    """Scratch memory of which each thread has its own."""
    return _allocate(shape, private=True)


def spaced(*shape: int, planes: int = 0) -> View:
    """Private memory whose rows and planes are no large power of two apart.

    Addresses that are would compete for the same few places in the cache.
    """
    axes = [(shape[-1], 1)]
    for size in reversed(shape[:-1]):
        stride = prod(axes[0])
        is_crowded = (
            size > 1
            and stride % (4 * LINE) == 0
            and (len(axes) == 1 or len(axes) == len(shape) - planes)
        )
        axes.insert(0, (size, stride + LINE * is_crowded))
    return private(prod(axes[0])).with_axes(*axes)


def _allocate(shape: tuple[int, ...], private: bool) -> View:
    kernel = cast(Kernel, current())
    # The spare line lets a whole vector be read from the last float on.
    name, size = f"%scratch{len(kernel.scratch)}", round_up(prod(shape), LINE) + LINE
    kernel.scratch[name] = kernel.scratch_size, size if private else 0
    kernel.scratch_size += size * (kernel.target.threads if private else 1)
    return View.whole(name, shape)


def parallel(*counts: int) -> Iterator[tuple[Index, ...]]:
    """As `grid`, but the body is a stage, and each point of the grid is a task of it.

    No two tasks may write to one place, and none may depend on the thread that runs it.
    """
    kernel = cast(Kernel, current())
    kernel.stages.append((name := f"stage{len(kernel.stages)}", prod(counts)))
    with function(name, 3, "internal") as (buffers, task, thread):
        yield unravel(task, counts)
        # The body may have asked for scratch memory, so the pointers are known only now.
        head = [f"%list = inttoptr {buffers} to ptr"]
        for index, buffer in enumerate([*kernel.buffers, "scratch"]):
            head += [f"%{buffer}.at = getelementptr ptr, ptr %list, i64 {index}"]
            head += [f"%{buffer} = load ptr, ptr %{buffer}.at"]
        for part, (start, size) in kernel.scratch.items():
            head += [f"{part}.0 = getelementptr float, ptr %scratch, i64 {start}"]
            head += [f"{part} = getelementptr [{size} x float], ptr {part}.0, {thread}"]
        kernel.lines[:0] = head


def parallel_or_serial(array: View, *counts: int) -> Iterator[tuple[Index, ...]]:
    """A stage that passes over an array, as one task if that is small."""
    if prod(array.shape) >= 2 * GRAIN:
        yield from parallel(*counts)
        return
    for _ in parallel(1):
        yield from grid(*counts)

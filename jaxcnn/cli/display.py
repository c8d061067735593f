"""Tables on stdout and progress on stderr."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from jaxcnn.training.fit import Progress


def print_table(rows: Sequence[Sequence[str]], alignment: str) -> None:
    """Plain aligned columns, never cut short; `alignment` has a < or > for each."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        cells = (f"{cell:{side}{width}}" for cell, side, width in zip(row, alignment, widths))
        print("  ".join(cells).rstrip())


@contextmanager
def showing_progress() -> Iterator[Callable[[Progress], None]]:
    """A callback for `fit`: a live bar on a terminal, and otherwise a line for each tenth."""
    if not sys.stderr.isatty():
        yield _line_printer()
        return
    from rich import console, progress

    columns = "{task.description}", progress.BarColumn(), progress.TimeRemainingColumn()
    with progress.Progress(*columns, console=console.Console(stderr=True)) as bar:
        task = bar.add_task("compiling", total=None)
        yield lambda now: bar.update(
            task, description=_describe(now), completed=now.step, total=now.steps
        )


def _line_printer() -> Callable[[Progress], None]:
    shown = -1

    def show(now: Progress) -> None:
        nonlocal shown
        if (tenths := 10 * now.step // now.steps) > shown:
            shown = tenths
            print(f"step {now.step}/{now.steps}  {_describe(now)}", file=sys.stderr, flush=True)

    return show


def _describe(now: Progress) -> str:
    return f"epoch {now.epoch:.2f}  loss {now.loss:.4f}  right {now.accuracy:.1%}"

"""Messages and progress, on stderr."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from jaxcnn.tables import printable
from jaxcnn.training.fit import Progress


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


@contextmanager
def messages_on_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("jaxcnn"), logging.StreamHandler()
    handler.setFormatter(_Printable())
    before = logger.level, logger.propagate
    logger.setLevel(logging.INFO)
    logger.propagate = False  # absl, which JAX uses, may have given the root a handler.
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(before[0])
        logger.propagate = before[1]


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

"""Messages on stderr, and the callbacks that show a training's progress."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import jax

import jaxcnn as jc
from jaxcnn.errors import needing, printable

Callback = Callable[[jc.Progress], None]


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


@contextmanager
def messages_on_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("jaxcnn"), logging.StreamHandler()
    handler.setFormatter(_Printable())
    level, propagates = logger.level, logger.propagate
    logger.setLevel(logging.INFO)
    logger.propagate = False  # absl, which JAX uses, may have given the root a handler.
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagates


def callbacks(cleanup: ExitStack, tensorboard: Path | None) -> list[Callback]:
    """A live bar on a terminal, and otherwise lines. Of several hosts, only the first shows any."""
    if jax.process_index():
        return []
    shown = _progress_bar(cleanup) if sys.stderr.isatty() else _progress_lines()
    return [shown, _tensorboard_writer(tensorboard, cleanup)] if tensorboard else [shown]


def _progress_lines() -> Callback:
    """Print a line for each tenth of the steps."""
    shown = set()

    def show(now: jc.Progress) -> None:
        if (tenth := 10 * now.step // now.steps) not in shown:
            shown.add(tenth)
            print(f"step {now.step}/{now.steps}  {_describe(now)}", file=sys.stderr, flush=True)

    return show


def _progress_bar(cleanup: ExitStack) -> Callback:
    from rich import console, progress

    columns = "{task.description}", progress.BarColumn(), progress.TimeRemainingColumn()
    bar = progress.Progress(*columns, console=console.Console(stderr=True))
    task = bar.add_task("")
    cleanup.callback(bar.stop)

    def show(now: jc.Progress) -> None:
        bar.update(task, description=_describe(now), completed=now.step, total=now.steps)
        bar.start()

    return show


def _tensorboard_writer(folder: Path, cleanup: ExitStack) -> Callback:
    with needing("tensorboardX"):
        from tensorboardX import SummaryWriter
    writer, written = None, 0

    def write(now: jc.Progress) -> None:
        nonlocal writer, written
        # A resumed run writes its whole history again, in place of what was there.
        writer = writer or cleanup.enter_context(SummaryWriter(str(folder), purge_step=0))
        for record in (record for record in now.history if record.step > written):
            for name in "loss", "accuracy", "validation_accuracy":
                if (value := getattr(record, name)) is not None:
                    writer.add_scalar(name, value, record.step)
        written = now.step

    return write


def _describe(now: jc.Progress) -> str:
    return f"epoch {now.epoch:.2f}  loss {now.loss:.4f}  accuracy {now.accuracy:.1%}"

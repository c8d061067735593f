"""A run's loss and accuracy, written for TensorBoard as it trains."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxcnn.errors import needing
from jaxcnn.training.fit import Progress


@contextmanager
def writing_scalars(folder: Path) -> Iterator[Callable[[Progress], None]]:
    """A callback for `fit`."""
    with needing("tensorboardX"):
        from tensorboardX import SummaryWriter
    writer, written = None, 0

    def write(now: Progress) -> None:
        nonlocal writer, written
        # A resumed run writes its whole history again, in place of what was there.
        writer = writer or SummaryWriter(str(folder), purge_step=0)
        for record in (record for record in now.history if record.step > written):
            for name in "loss", "accuracy", "validation_accuracy":
                if (value := getattr(record, name)) is not None:
                    writer.add_scalar(name, value, record.step)
        written = now.step

    try:
        yield write
    finally:
        if writer:
            writer.close()

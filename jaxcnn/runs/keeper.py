"""The folder of a run in training: its lock, its checkpoint, and what is left after a mishap."""

import json
import logging
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

import jax
from safetensors import SafetensorError, safe_open

from jaxcnn.data.dataset import IMAGES
from jaxcnn.errors import DataError, DivergenceError, Error, ModelError, RunError
from jaxcnn.inference.flag_lines import flag_values
from jaxcnn.inference.run import Run
from jaxcnn.runs import saving
from jaxcnn.runs.container import as_tree, pack, unpack
from jaxcnn.runs.files import naming, read_lines, write_atomically, write_lines
from jaxcnn.training.fit import Progress
from jaxcnn.training.trainer import Snapshot

log = logging.getLogger(__name__)

CHECKPOINT, _LOCK = "checkpoint.safetensors", ".lock"
CHECKPOINT_SECONDS = 30.0


class Keeper:
    """Use it in a `with`. Of several hosts, all read, but only the first writes."""

    def __init__(
        self, folder: Path, flags: tuple[str, ...], resume: bool, interval: float | None = None
    ) -> None:
        self.folder, self.flags, self.resume = folder, flags, resume
        self.interval, self._due = interval, time.monotonic() + self._pause(interval, 0)
        self._writes, self._writing = jax.process_index() == 0, threading.Lock()
        self._unsaved: Progress | None = None
        self._has_trained = False
        self._arrays: dict | None = None

    def __enter__(self) -> Self:
        from filelock import FileLock, Timeout

        self._lock = FileLock(self.folder / _LOCK, timeout=0, thread_local=False)
        self._made = not self.folder.exists()
        with naming(self.folder):
            try:
                if self._writes:
                    self.folder.mkdir(parents=True, exist_ok=True)
                    self._lock.acquire()
                self._open()
            except Timeout:
                raise RunError("Another training is using it. Stop that first.") from None
            except BaseException:
                self._release()
                raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        # A mistake in the settings would only come again, so there is nothing to resume.
        hopeless = (DataError | ModelError) if self._has_trained else Error
        try:
            if isinstance(error, hopeless) and self._is_new and self._writes:
                for name in *saving.FILES, CHECKPOINT:
                    (self.folder / name).unlink(missing_ok=True)
            elif isinstance(error, DivergenceError) or (error and not isinstance(error, Error)):
                self._write_checkpoint()
        finally:
            self._writes = False  # Training may go on a moment longer in another thread.
            self._release()

    @property
    def is_finished(self) -> bool:
        return self.resume and (self.folder / saving.WEIGHTS).exists()

    def latest(self, start: Snapshot) -> Snapshot:
        """The checkpoint, or `start` if there is none."""
        if self._arrays is None:
            return start
        with naming(self.folder):
            saved = as_tree(self._arrays, start)
        log.info(f"Resuming after step {saved.step:,}.")
        numbers = ("step", "seconds", "best_accuracy", "waited")
        return saved._replace(**{name: getattr(saved, name).item() for name in numbers})

    def watch(self, progress: Progress) -> None:
        """A callback that writes a checkpoint when one is due."""
        self._unsaved, self._has_trained = progress, True
        if (started := time.monotonic()) >= self._due and progress.step < progress.steps:
            self._write_checkpoint()
            self._due = time.monotonic() + self._pause(self.interval, time.monotonic() - started)

    def finish(self, run: Run) -> None:
        self._write_checkpoint()  # so that a disk too full for the rest costs no training
        with self._writing, naming(self.folder):
            if self._writes:
                saving.write_run(run, self.folder)
                (self.folder / CHECKPOINT).unlink(missing_ok=True)

    @staticmethod
    def _pause(interval: float | None, writing: float) -> float:
        """By default, a slow disk gets checkpoints so rarely that they take 1% of the time."""
        return max(CHECKPOINT_SECONDS, 100 * writing) if interval is None else interval

    def _open(self) -> None:
        saved = read_lines(self.folder / saving.FLAGS) if self.resume else ()
        if self.resume and not self.is_finished and (self.folder / CHECKPOINT).exists():
            remedy = "Delete it, and --resume starts again from the first step."
            self._arrays, metadata = unpack(self.folder / CHECKPOINT, remedy)
            saved = tuple(json.loads(metadata["flags"]))
        self._is_new = not saved
        if saved:
            _refuse_changes(saved, self.flags)
        elif self._writes:
            saving.refuse_used(self.folder)
            write_lines(self.folder / saving.FLAGS, self.flags)

    def _write_checkpoint(self) -> None:
        with self._writing:
            if not self._writes or (now := self._unsaved) is None:
                return
            content = pack(now.snapshot, {"flags": json.dumps(self.flags)})
            try:
                write_atomically(self.folder / CHECKPOINT, content)
                saving.write_history(self.folder, now.history)
            except OSError as error:
                raise RunError(
                    f"{self.folder}: Cannot write a checkpoint ({error.strerror}); any earlier one "
                    f"is intact. {saving.how_to_resume(self.folder)}"
                ) from None
            self._unsaved = None

    def _release(self) -> None:
        if self._lock.is_locked:
            with suppress(OSError):
                (self.folder / _LOCK).unlink()
            self._lock.release()
            if self._made:
                with suppress(OSError):
                    self.folder.rmdir()


def has_legacy_checkpoint(folder: Path) -> bool:
    """Whether training there began under format version 2, which divided the data differently."""
    with suppress(OSError, SafetensorError), safe_open(folder / CHECKPOINT, "numpy") as file:
        return (file.metadata() or {}).get("format_version") == "2"
    return False


def _refuse_changes(saved: tuple[str, ...], wanted: tuple[str, ...]) -> None:
    def as_number(text: str | None) -> object:
        try:
            return float(text or "")
        except ValueError:
            return text

    before, now = flag_values(saved), flag_values(wanted)
    changes = [
        f"--{name} was {before.get(name)} and is now {now.get(name)}"
        for name in sorted(before.keys() | now.keys())
        if name not in ("data", "labels")
        and as_number(before.get(name)) != as_number(now.get(name))
    ]
    # The data may have moved; it is known by its content.
    if {line for line in saved if line.startswith(IMAGES)} - {*wanted}:
        changes.insert(0, f"the images or labels of --data={now.get('data')} have changed")
    if changes:
        raise RunError(f"Cannot resume: {'; '.join(changes)}. Undo that, or train a new run.")

"""The folder of a run in training: its lock, its checkpoint, and what is left after a mishap."""

import json
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Self

import jax

from jaxcnn.config import DEFAULTS
from jaxcnn.errors import Error, RunError
from jaxcnn.files import naming, write_atomically
from jaxcnn.model.core import Tree
from jaxcnn.run import legacy, saving
from jaxcnn.run.container import as_tree, by_path, pack, unpack
from jaxcnn.run.run import Metrics, Run, Settings
from jaxcnn.training.history import History
from jaxcnn.training.step import TrainState

log = logging.getLogger(__name__)

CHECKPOINT, _LOCK = "checkpoint.safetensors", ".lock"
CHECKPOINT_SECONDS = 30.0


class Checkpoint(NamedTuple):
    """All that training needs to go on. Random draws need no state: they follow from the step."""

    train_state: TrainState
    history: History
    best: tuple[Tree, Tree] | None  # the weights of the best epoch, if there is validation
    best_accuracy: float = -1.0
    waited: int = 0  # epochs since the best
    seconds: float = 0.0

    @property
    def step(self) -> int:
        return int(self.train_state.step)

    @property
    def records(self) -> tuple[Metrics, ...]:
        return self.history.records(self.step)

    def after(self, seconds: float) -> Checkpoint:
        return self._replace(seconds=self.seconds + seconds)


class CheckpointManager:
    """Use it in a `with`. Of several hosts only the first writes, and with no folder none does."""

    def __init__(self, out: Path | None, settings: Settings, resume: bool, interval: float | None):
        if resume and not out:
            raise Error("Give the folder to resume from as out.")
        self.out, self.folder, self.settings, self._resume = out, out or Path(), settings, resume
        self._writes, self._writing = bool(out) and jax.process_index() == 0, threading.Lock()
        self._interval, self._written, self._write_seconds = interval, time.monotonic(), 0.0
        self._unsaved: Checkpoint | None = None
        self._saved: tuple[dict, dict] | None = None

    def __enter__(self) -> Self:
        with naming(self.folder), ExitStack() as cleanup:
            if self._writes:
                cleanup.enter_context(_locked(self.folder))
            self.is_finished = self._resume and (self.folder / saving.WEIGHTS).exists()
            saved = saving.load_settings(self.folder) if self._resume else {}
            if self._resume and not self.is_finished and (self.folder / CHECKPOINT).exists():
                remedy = "Delete it, and --resume starts again from the first step."
                _, metadata = self._saved = unpack(self.folder / CHECKPOINT, remedy)
                saved = legacy.checkpoint_settings(metadata)
            self._is_untouched = not saved
            if saved:
                refuse_changes(saved, self.settings)
            elif self._writes:
                saving.refuse_used(self.folder)
                saving.write_settings(self.folder, self.settings)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with self._cleanup:
            # A mistake in the options would only come again, so there is nothing to resume.
            if isinstance(error, Error) and self._is_untouched and self._writes:
                for name in saving.SETTINGS, saving.FLAGS:
                    (self.folder / name).unlink(missing_ok=True)
            self.save()

    def restore(self, initial: Checkpoint) -> Checkpoint:
        """The folder's checkpoint, or `initial` if there is none."""
        if self._saved is None:
            return initial
        (arrays, metadata), self._saved = self._saved, None
        with naming(self.folder):
            saved = as_tree(legacy.checkpoint_arrays(arrays, metadata, by_path(initial)), initial)
        log.info(f"Resuming after step {saved.step:,}.")
        return saved

    def update(self, checkpoint: Checkpoint) -> None:
        """Take note of the latest checkpoint, and write it if one is due."""
        self._unsaved, self._is_untouched = checkpoint, False
        # By default, a slow disk gets checkpoints so rarely that they take 1% of the time.
        usual, started = max(CHECKPOINT_SECONDS, 100 * self._write_seconds), time.monotonic()
        if started - self._written >= (usual if self._interval is None else self._interval):
            self.save()
            self._written, self._write_seconds = time.monotonic(), time.monotonic() - started

    def save(self) -> None:
        """Write the latest checkpoint now. Any thread may call this."""
        with self._writing:
            now, self._unsaved = self._unsaved, None
            if not (self._writes and now):
                return
            content = pack(now, {"settings": json.dumps(self.settings)})
            try:
                write_atomically(self.folder / CHECKPOINT, content)
                saving.write_history(self.folder, now.records)
            except OSError as error:
                raise RunError(
                    f"{self.folder}: Cannot write a checkpoint ({error.strerror}); any earlier one "
                    f"is intact. {saving.how_to_resume(self.folder)}"
                ) from None

    def finish(self, run: Run) -> None:
        self.save()  # so that a disk too full for the rest costs no training
        if self._writes:
            with self._writing, naming(self.folder):
                saving.write_run(run, self.folder)
                (self.folder / CHECKPOINT).unlink(missing_ok=True)


def refuse_changes(saved: Settings, wanted: Settings) -> None:
    """An option that did not exist when the run began counts as having had its default."""
    saved, wanted = (json.loads(json.dumps(DEFAULTS | own)) for own in (saved, wanted))
    # The data may have moved; it is known by its content.
    changes = [
        f"--{name} was {saved.get(name)} and is now {wanted.get(name)}"
        for name in saved | wanted
        if name not in ("data", "labels", "fingerprints") and saved.get(name) != wanted.get(name)
    ]
    if saved.get("fingerprints") not in (None, wanted["fingerprints"]):
        changes.insert(0, f"the images or labels of --data={wanted['data']} have changed")
    if changes:
        raise RunError(f"Cannot resume: {'; '.join(changes)}. Undo that, or train a new run.")


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Make the folder and keep other trainings out. A new folder is not left empty."""
    from filelock import FileLock, Timeout

    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        (lock := FileLock(folder / _LOCK, timeout=0)).acquire()
    except Timeout:
        raise RunError("Another training is using it. Stop that first.") from None
    try:
        yield
    finally:
        with suppress(OSError):
            (folder / _LOCK).unlink()
        lock.release()
        if is_new and not any(folder.iterdir()):
            folder.rmdir()

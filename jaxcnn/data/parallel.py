"""Working through many picture files, on every core if that pays."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from typing import Any

from jaxcnn.data.files import File
from jaxcnn.data.progress import Progress
from jaxcnn.errors import DataError, unreadable

_WORTH_PROCESSES = 1.0  # seconds of work; threads would only wait for Python's lock
_GROUP_SECONDS, _LARGEST_GROUP = 0.05, 1000


def each_picture(
    files: Sequence[File],
    work: Callable[[bytes], Any],
    join: Callable[[list], Any] = list,
    failures: dict[int, str] | None = None,
) -> Generator[Any]:
    """`work` on each file's content, with the results joined in groups.

    Bad files are all named in one error; or else left out, and noted in `failures` by position.
    """
    progress = Progress("Reading pictures", len(files), "files", patience=2)
    complaints = {} if failures is None else failures
    for count, results, own in _in_groups(files, partial(_attempt, work, join)):
        complaints |= {progress.done + position: text for position, text in own.items()}
        progress.update(count)
        if len(own) < count and (failures is not None or not complaints):
            yield results
    if complaints and failures is None:
        raise unreadable(list(complaints.values()))


def _in_groups(files: Sequence[File], attempt: Callable) -> Iterator[Any]:
    """Begin here, with growing groups whose pace shows whether the rest is worth sharing out."""
    done, size, pace = 0, 1, float("inf")
    while done < len(files):
        # The first files also pay for imports.
        if done > 2 and 8 * size > _group(pace) and pace * (len(files) - done) > _WORTH_PROCESSES:
            yield from _in_processes(files[done:], attempt, _group(pace))
            return
        started, result = time.perf_counter(), attempt(files[done : done + size])
        pace = (time.perf_counter() - started) / size
        yield result
        done, size = done + size, min(2 * size, _group(pace))


def _in_processes(files: Sequence[File], attempt: Callable, size: int) -> Iterator[Any]:
    import loky  # Unlike multiprocessing, it neither forks JAX nor runs the user's script again.

    groups = [files[start : start + size] for start in range(0, len(files), size)]
    workers = min(loky.cpu_count(), len(groups), 16)
    one_thread = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    with loky.ProcessPoolExecutor(
        workers, initializer=_serve, initargs=(os.getpid(),), env=one_thread
    ) as pool:
        yield from pool.map(attempt, groups)


def _serve(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


def _group(pace: float) -> int:
    return max(1, min(int(_GROUP_SECONDS / max(pace, 1e-9)), _LARGEST_GROUP))


def _attempt(work: Callable, join: Callable, files: Sequence[File]) -> tuple[int, Any, dict]:
    results, complaints = [], {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")  # such as about a camera's odd EXIF data
        for position, file in enumerate(files):
            try:
                with file.open(buffering=0) as source:
                    results.append(work(source.read()))
            except OSError as error:
                complaints[position] = f"{file}: {error.strerror}."
            except DataError as error:
                complaints[position] = f"{file}: {error}"
    return len(files), join(results) if results else None, complaints

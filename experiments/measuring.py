"""What the experiments share: separate processes, their memory, and Markdown tables."""

import ctypes
import multiprocessing
import os
import platform
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from statistics import mean, stdev
from tempfile import TemporaryDirectory
from typing import Any

JAXCNN = (sys.executable, "-m", "jaxcnn")


def new_process() -> ProcessPoolExecutor:
    """A worker with memory and threads of its own."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The workers share one GPU.
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def timed(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def cores() -> int:
    """How many this process may use, which `taskset` limits."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def wait_until_idle() -> None:
    """Wait up to two seconds for this process's threads, which spin in hope of more work."""
    for _ in range(100):
        start = time.process_time()
        time.sleep(0.02)
        if time.process_time() - start < 0.002:
            return


def whole_process(command: Sequence[str], **environment: str) -> tuple[float, float]:
    """Its seconds and its peak megabytes. It runs in an empty folder, which is thrown away."""
    with TemporaryDirectory() as folder:
        start, quiet = time.perf_counter(), subprocess.DEVNULL
        variables = os.environ | environment
        process = subprocess.Popen(command, cwd=folder, env=variables, stdout=quiet, stderr=quiet)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"{' '.join(command)} failed.")
        return time.perf_counter() - start, peak_megabytes(usage)


def keep_freed_memory() -> None:
    """Have glibc reuse freed memory, as the caching allocators recommended for PyTorch do.

    Otherwise a peer may spend half of its time in page faults. jaxcnn is timed without this.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


def peak_megabytes(usage: resource.struct_rusage | None = None) -> float:
    """The most main memory that a process has held; by default this one."""
    usage = usage or resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def print_table_head(*names: str) -> None:
    print_row(*names)
    print("|---" * len(names) + "|")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def mean_and_spread(values: list[float]) -> str:
    """The mean, and the standard deviation if there is one."""
    return f"{mean(values):.2f}" + (f" ± {stdev(values):.2f}" if len(values) > 1 else "")

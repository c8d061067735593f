"""What the experiments share: separate processes, their memory, and Markdown tables."""

import multiprocessing
import os
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from statistics import mean, stdev


def new_process() -> ProcessPoolExecutor:
    """A worker with memory and threads of its own."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The workers share one GPU.
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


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

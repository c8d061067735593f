"""Time jaxcnn beside PyTorch, Keras and textbook JAX, and print Markdown tables.

    python experiments/benchmark.py [--workloads=main,varied,held-out,NAME] [--tasks=train,predict]

Each contestant lives in a process of its own, and they take turns, so that a noisy moment hits
them all. Ratios compare like with like: float32 with float32, bfloat16 with bfloat16.
"""

import importlib
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import geometric_mean, median
from typing import Any

import numpy as np
from absl import app, flags
from measuring import (
    keep_freed_memory,
    new_process,
    peak_megabytes,
    print_row,
    print_table_head,
    timed,
)
from workloads import HELD_OUT, MAIN, VARIED, WORKLOADS, Workload

MODULES = {"jaxcnn": "jaxcnn", "torch": "torch", "keras": "keras", "jax": "textbook_jax"}
GROUPS = {"main": list(MAIN), "varied": list(VARIED), "held-out": list(HELD_OUT)}
_EVERYONE = "jaxcnn,torch,torch-compiled,keras,jax,torch-bfloat16"

CHOSEN = flags.DEFINE_list("workloads", "main", f"Any of {', '.join([*GROUPS, *WORKLOADS])}.")
TASKS = flags.DEFINE_list("tasks", "train", "train, predict or both.")
NAMES = flags.DEFINE_list("contestants", _EVERYONE, "Each may end in -compiled, -bfloat16 or both.")
ROUNDS = flags.DEFINE_integer("rounds", 5, "Timed turns of each contestant.")
SECONDS = flags.DEFINE_float("seconds", 1.0, "About how long a turn lasts.")


@dataclass
class Player:
    """One contestant on one workload. The one instance of a worker process is `_player`."""

    contestant: Any = None
    shape: tuple[int, ...] = ()
    work: Callable[[], Any] = field(default=lambda: None)
    images_per_turn: int = 0

    def random_images(self, count: int) -> np.ndarray:
        return np.random.default_rng(0).integers(0, 256, (count, *self.shape), np.uint8)


_player = Player()


def join(name: str, workload: Workload, specs: list) -> None:
    if not name.startswith("jaxcnn"):
        keep_freed_memory()
    module = importlib.import_module(f"contestants.with_{MODULES[name.split('-')[0]]}")
    _player.contestant, _player.shape = module.prepare(workload, specs, name), workload.shape


def warm_up_training(batch: int, seconds: float) -> tuple[float, float]:
    """Find how many steps fill a turn. Gives the seconds of compiling and the peak memory."""

    def load(steps: int) -> None:
        _player.images_per_turn = count = steps * batch
        labels = np.arange(count, dtype=np.int32) % 10
        _player.work = _player.contestant.trainer(_player.random_images(count), labels)

    first = timed(lambda: (load(2), _player.work()))  # type: ignore[func-returns-value]
    steps, taken = 2, timed(_player.work)
    compiling, memory = first - taken, peak_megabytes()
    most = max(2, 250_000_000 // (batch * int(np.prod(_player.shape))))
    while taken < seconds / 2 and steps < most:
        steps = min(most, 30 * steps, int(steps * seconds / taken) + 1)
        load(steps)
        _player.work()
        taken = timed(_player.work)
    return compiling, memory


def warm_up_prediction(count: int, seconds: float) -> tuple[float, float]:
    predict, images = _player.contestant.predictor(), _player.random_images(count)
    first, taken = (timed(lambda: predict(images)) for _ in range(2))
    calls = max(1, int(seconds / 2 / taken))
    _player.images_per_turn = count * calls
    _player.work = lambda: [predict(images) for _ in range(calls)]
    return first - taken, peak_megabytes()


def take_turn() -> float:
    return _player.images_per_turn / timed(_player.work)


def describe(workload: Workload) -> tuple[list, int]:
    """The model for the peers, and the multiply-adds of training on one image, done plainly."""
    from contestants.with_jaxcnn import describe

    import jaxcnn as jc

    model = jc.parse_model(workload.model)
    costs = [row.multiply_adds for row in jc.summarize(model, workload.shape)]
    return describe(model, workload.shape), 3 * sum(costs) - costs[0]


def product_rate() -> tuple[str, float]:
    """The device, and its multiply-adds a second in a large float32 matrix product."""
    import jax

    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = jax.random.normal(jax.random.key(0), (size, size))
    seconds = min(timed(lambda: (matrix @ matrix).block_until_ready()) for _ in range(8))
    return f"JAX {jax.__version__} on {jax.devices()[0].device_kind}", size**3 / seconds


def _contest(
    players: dict[str, ProcessPoolExecutor], warm_up: Callable, size: int
) -> dict[str, tuple[list[float], float, float]]:
    """For each contestant: images a second in each round, seconds of compiling, megabytes."""
    costs = {name: p.submit(warm_up, size, SECONDS.value).result() for name, p in players.items()}
    rates: dict[str, list[float]] = {name: [] for name in players}
    for _ in range(ROUNDS.value):
        for name, player in players.items():
            rates[name].append(player.submit(take_turn).result())
    return {name: (rates[name], compiling, memory) for name, (compiling, memory) in costs.items()}


def _lead(name: str, rates: dict[str, float]) -> float | None:
    """A jaxcnn contestant's rate over that of the fastest peer of the same precision."""
    alike = [other for other in rates if ("bfloat16" in other) == ("bfloat16" in name)]
    peers = [rates[other] for other in alike if not other.startswith("jaxcnn")]
    return rates[name] / max(peers) if name.startswith("jaxcnn") and peers else None


def main(_: list[str]) -> None:
    chosen = [name for item in CHOSEN.value for name in GROUPS.get(item, [item])]
    unknown = {*chosen} - {*WORKLOADS} | {name.split("-")[0] for name in NAMES.value} - {*MODULES}
    if unknown:
        raise app.UsageError(f"Unknown: {', '.join(unknown)}.")
    with new_process() as helper:
        device, peak_rate = helper.submit(product_rate).result()
        models = {name: helper.submit(describe, WORKLOADS[name]).result() for name in chosen}
    print(f"{device}, {os.cpu_count()} cores; matrix product {2e-9 * peak_rate:,.0f} GFLOP/s\n")
    print_table_head(
        "workload", "task", "contestant", "images/s", "spread", "lead",
        "compile s", "peak MB", "of product rate",
    )  # fmt: skip
    leads: dict[str, list[float]] = {}
    for title, (specs, multiply_adds) in models.items():
        workload = WORKLOADS[title]
        tasks: list[tuple[str, Callable, int]] = [("train", warm_up_training, workload.batch)]
        tasks += [(f"predict {count}", warm_up_prediction, count) for count in (1, 10_000)]
        with ExitStack() as stack:
            players = {name: stack.enter_context(new_process()) for name in NAMES.value}
            for joining in [p.submit(join, name, workload, specs) for name, p in players.items()]:
                joining.result()
            for task, warm_up, size in (t for t in tasks if t[0].split()[0] in TASKS.value):
                results = _contest(players, warm_up, size)
                medians = {name: median(rates) for name, (rates, _, _) in results.items()}
                for name, (rates, compiling, memory) in results.items():
                    rate, lead = medians[name], _lead(name, medians)
                    if lead:
                        leads.setdefault(f"{name}, {task}", []).append(lead)
                    print_row(
                        title, task, name, f"{rate:,.0f}", f"±{np.ptp(rates) / 2 / rate:.0%}",
                        f"{lead:.2f}×" if lead else "", f"{max(compiling, 0):.1f}", f"{memory:.0f}",
                        f"{rate * multiply_adds / peak_rate:.0%}" if task == "train" else "",
                    )  # fmt: skip
    print()
    for title, ratios in leads.items():
        print(f"{title}: geometric mean {geometric_mean(ratios):.2f}×, least {min(ratios):.2f}×")


if __name__ == "__main__":
    app.run(main)

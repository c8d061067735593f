"""Time jaxcnn beside PyTorch, Keras, textbook JAX, ONNX Runtime and OpenVINO, in Markdown tables.

    python experiments/benchmark.py [--workloads=main,varied,held-out,backbones,NAME]
        [--tasks=train,predict] [--baseline=FOLDER]

Each contestant lives in a process of its own, and they take turns, so that a noisy moment hits
them all. Ratios compare like with like: float32 with float32, bfloat16 with bfloat16. In
prediction, a peer's compile time and memory include its trial of batch sizes. Under `taskset`,
each has a thread for every core that it may use.
"""

import importlib
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from absl import app, flags
from contestants import Network, Spec
from measuring import (
    cores,
    keep_freed_memory,
    new_process,
    peak_megabytes,
    print_row,
    print_table_head,
    timed,
    wait_until_idle,
)
from workloads import CLASSES, GROUPS, WORKLOADS, Workload

MODULES = {name: name for name in ("jaxcnn", "torch", "keras", "onnxruntime", "openvino")}
MODULES["jax"] = "textbook_jax"
_ONLY_PREDICT = ("onnxruntime", "openvino")  # from the ONNX file
_NO_BACKBONES = ("keras", "jax")
_EVERYONE = "jaxcnn,torch,torch-compiled,keras,jax,onnxruntime,openvino"
_BASELINE = "jaxcnn-baseline"

CHOSEN = flags.DEFINE_list("workloads", "main", f"Any of {', '.join([*GROUPS, *WORKLOADS])}.")
TASKS = flags.DEFINE_list("tasks", "train", "train, predict or both.")
NAMES = flags.DEFINE_list("contestants", _EVERYONE, "Each may end in -compiled, -bfloat16 or both.")
BASELINE = flags.DEFINE_string("baseline", None, f"Another checkout, to time as {_BASELINE}.")
ROUNDS = flags.DEFINE_integer("rounds", 5, "Timed turns of each contestant.")
SECONDS = flags.DEFINE_float("seconds", 1.0, "About how long a turn lasts.")

# For each contestant: images a second in each round, seconds of compiling, megabytes.
Results = dict[str, tuple[list[float], float, float]]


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


def _library(name: str) -> str:
    return name.split("-")[0]


def join(name: str, workload: Workload, network: Network, baseline: str | None) -> None:
    if baseline and name.startswith(_BASELINE):
        sys.path.insert(0, baseline)
    if _library(name) != "jaxcnn":
        keep_freed_memory()
    module = importlib.import_module(f"contestants.with_{MODULES[_library(name)]}")
    _player.contestant, _player.shape = module.prepare(workload, network, name), workload.shape


def warm_up_training(batch: int, seconds: float) -> tuple[float, float]:
    """Find how many steps fill a turn. Gives the seconds of compiling and the peak memory."""

    def load(steps: int) -> None:
        _player.images_per_turn = count = steps * batch
        labels = np.arange(count, dtype=np.int32) % CLASSES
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
    images, start = _player.random_images(count), time.perf_counter()
    predict = _player.contestant.predictor(images)
    choosing = time.perf_counter() - start
    first, taken = (timed(lambda: predict(images)) for _ in range(2))
    calls = max(1, int(seconds / 2 / taken))
    _player.images_per_turn = count * calls
    _player.work = lambda: [predict(images) for _ in range(calls)]
    return choosing + first - taken, peak_megabytes()


def take_turn() -> float:
    return _player.images_per_turn / timed(_player.work)


def describe(workload: Workload) -> tuple[list[Spec], int]:
    """The model for the peers, and the multiply-adds of training on one image, done plainly."""
    from contestants.with_jaxcnn import build, describe

    import jaxcnn as jc

    model = build(workload)
    costs = [row.multiply_adds for row in jc.summarize(model, workload.shape)]
    specs = [] if workload.is_backbone else describe(model, workload.shape)
    return specs, 3 * sum(costs) - costs[0]


def export(workload: Workload, network: Network) -> None:
    from contestants.with_torch import export

    export(workload, network)


def product_rate() -> tuple[str, float]:
    """The device, and its multiply-adds a second in a large float32 matrix product."""
    import jax

    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = jax.random.normal(jax.random.key(0), (size, size))
    seconds = min(timed(lambda: (matrix @ matrix).block_until_ready()) for _ in range(8))
    return f"JAX {jax.__version__} on {jax.devices()[0].device_kind}", size**3 / seconds


def _alone(player: ProcessPoolExecutor, function: Callable, *arguments: Any) -> Any:
    """Run a function, and leave the cores free for the next player."""
    result = player.submit(function, *arguments).result()
    player.submit(wait_until_idle).result()
    return result


def _contest(players: dict[str, ProcessPoolExecutor], warm_up: Callable, size: int) -> Results:
    costs = {name: _alone(p, warm_up, size, SECONDS.value) for name, p in players.items()}
    rates: dict[str, list[float]] = {name: [] for name in players}
    for _ in range(ROUNDS.value):
        for name, player in players.items():
            rates[name].append(_alone(player, take_turn))
    return {name: (rates[name], compiling, memory) for name, (compiling, memory) in costs.items()}


def _lead(name: str, rates: dict[str, float]) -> float | None:
    """A jaxcnn contestant's rate over that of the fastest peer of the same precision."""
    alike = [other for other in rates if ("bfloat16" in other) == ("bfloat16" in name)]
    peers = [rates[other] for other in alike if not other.startswith("jaxcnn")]
    return rates[name] / max(peers) if name.startswith("jaxcnn") and peers else None


def _takes_part(name: str, workload: Workload, task: str) -> bool:
    absent = _NO_BACKBONES if workload.is_backbone else ()
    return _library(name) not in (*absent, *(_ONLY_PREDICT if task == "train" else ()))


def _contestants() -> list[str]:
    names, wanted = NAMES.value, any(name.startswith(_BASELINE) for name in NAMES.value)
    if not (wanted or BASELINE.value):
        return names
    # Without this check, the import would fall back on the present version.
    if not (BASELINE.value and Path(BASELINE.value, "jaxcnn", "__init__.py").is_file()):
        raise app.UsageError(f"{_BASELINE} needs --baseline=FOLDER, a checkout of jaxcnn.")
    return names if wanted else [*names, _BASELINE]


def _contests(
    workload: Workload, network: Network, names: list[str], exporter: ProcessPoolExecutor
) -> Iterator[tuple[str, Results]]:
    """Each chosen task, and its results."""
    names = [name for name in names if any(_takes_part(name, workload, t) for t in TASKS.value)]
    if any(_library(name) in _ONLY_PREDICT for name in names):
        _alone(exporter, export, workload, network)
    tasks: list[tuple[str, Callable, int]] = [("train", warm_up_training, workload.batch)]
    tasks += [(f"predict {n}", warm_up_prediction, n) for n in (1, workload.many_images)]
    with ExitStack() as stack:
        players = {name: stack.enter_context(new_process()) for name in names}
        given = workload, network, BASELINE.value
        for joining in [player.submit(join, name, *given) for name, player in players.items()]:
            joining.result()
        for task, warm_up, size in (t for t in tasks if t[0].split()[0] in TASKS.value):
            able = {name: p for name, p in players.items() if _takes_part(name, workload, task)}
            yield task, _contest(able, warm_up, size)


def main(_: list[str]) -> None:
    chosen = [name for item in CHOSEN.value for name in GROUPS.get(item, [item])]
    names = _contestants()
    if unknown := {*chosen} - {*WORKLOADS} | {*map(_library, names)} - {*MODULES}:
        raise app.UsageError(f"Unknown: {', '.join(unknown)}.")
    with new_process() as helper:
        device, peak_rate = helper.submit(product_rate).result()
        models = {name: helper.submit(describe, WORKLOADS[name]).result() for name in chosen}
    print(f"{device}, {cores()} cores; matrix product {2e-9 * peak_rate:,.0f} GFLOP/s\n")
    print_table_head(
        "workload", "task", "contestant", "images/s", "spread", "lead",
        "compile s", "peak MB", "of product rate",
    )  # fmt: skip
    leads: dict[str, list[float]] = {}
    # The export has a process of its own, which keeps PyTorch out of those that read it.
    with new_process() as exporter, TemporaryDirectory() as folder:
        for title, (specs, multiply_adds) in models.items():
            network = Network(specs, str(Path(folder, f"{title}.onnx")))
            for task, results in _contests(WORKLOADS[title], network, names, exporter):
                medians = {name: median(rates) for name, (rates, _, _) in results.items()}
                if {"jaxcnn", _BASELINE} <= {*medians}:
                    gain = medians["jaxcnn"] / medians[_BASELINE]
                    leads.setdefault(f"jaxcnn over its baseline, {task}", []).append(gain)
                for name, (rates, compiling, memory) in results.items():
                    rate, lead = medians[name], _lead(name, medians)
                    if lead:
                        leads.setdefault(f"{name}, {task}", []).append(lead)
                    print_row(
                        title, task, name, f"{rate:,.{int(rate < 100)}f}",
                        f"±{np.ptp(rates) / 2 / rate:.0%}",
                        f"{lead:.2f}×" if lead else "", f"{max(compiling, 0):.1f}", f"{memory:.0f}",
                        f"{rate * multiply_adds / peak_rate:.0%}" if task == "train" else "",
                    )  # fmt: skip
    print()
    for title, ratios in leads.items():
        print(f"{title}: geometric mean {geometric_mean(ratios):.2f}×, least {min(ratios):.2f}×")


if __name__ == "__main__":
    app.run(main)

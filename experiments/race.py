"""Time to accuracy: a recipe over several seeds, optionally in turns with PyTorch's record recipe.

python experiments/race.py --recipe=fast --data=mnist --torch --processes
python experiments/race.py --recipe=accurate --data=fashion-mnist
"""

import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from absl import app, flags
from measuring import (
    JAXCNN,
    mean_and_spread,
    new_process,
    print_row,
    print_table_head,
    whole_process,
)

RECIPE = flags.DEFINE_string("recipe", "fast", "One of `jaxcnn recipes`.")
DATA = flags.DEFINE_string("data", "mnist", "A name or a path, as for `jaxcnn train`.")
SEEDS = flags.DEFINE_integer("seeds", None, "Default: 10 for fast and otherwise 3.")
TORCH = flags.DEFINE_boolean("torch", False, "Race the record recipe for MNIST in PyTorch.")
PROCESSES = flags.DEFINE_boolean("processes", False, "Also time both as whole processes.")
VALIDATION = flags.DEFINE_float("validation", 0, "Score on this fraction of the training images.")


def export(source: str, validation: float, path: str) -> None:
    """The same file for every runner."""
    import jaxcnn as jc

    try:
        data = jc.load_data(source)
    except jc.Error as error:
        raise SystemExit(error) from None
    data = data.for_validation(validation) if validation else data
    train, test = data.train, data.test
    np.savez(
        path, x_train=train.images, y_train=train.labels, x_test=test.images, y_test=test.labels
    )


def with_jaxcnn(recipe: str, path: str, seed: int) -> tuple[float, float, float]:
    """The accuracy, the seconds of training, and the seconds before it, mostly compiling."""
    import jaxcnn as jc

    data = jc.load_data(path)
    start = time.perf_counter()
    run = jc.train(jc.recipe(recipe, data, seed=seed), data)
    before = time.perf_counter() - start - run.seconds
    return jc.evaluate(run, data.test).accuracy, run.seconds, before


def with_torch(_: str, path: str, seed: int) -> tuple[float, float, float]:
    from record_in_torch import train_and_test

    return *train_and_test(path, seed), 0


def race(path: str) -> None:
    runners = {f"`{RECIPE.value}`": with_jaxcnn} | ({"PyTorch": with_torch} if TORCH.value else {})
    seeds = SEEDS.value or (10 if RECIPE.value == "fast" else 3)
    results: dict[str, list] = {name: [] for name in runners}
    with ExitStack() as stack:
        processes = {name: stack.enter_context(new_process()) for name in runners}
        for seed in range(seeds):
            for name, runner in runners.items():
                results[name].append(
                    processes[name].submit(runner, RECIPE.value, path, seed).result()
                )
                accuracy, seconds, _ = results[name][-1]
                print(f"{name}, seed {seed}: {accuracy:.2%} in {seconds:.2f} s", file=sys.stderr)
    print_table_head("recipe", "seeds", "accuracy, %", "seconds", "median", "compile s")
    for name, rows in results.items():
        accuracies, times, before = zip(*rows)
        print_row(
            name, seeds, mean_and_spread([100 * accuracy for accuracy in accuracies]),
            mean_and_spread(list(times)), f"{median(times):.2f}", f"{before[0]:.1f}",
        )  # fmt: skip


def race_processes(path: str) -> None:
    ours = [*JAXCNN, "train", f"--recipe={RECIPE.value}", f"--data={path}", "--noreport"]
    theirs = [sys.executable, str(Path(__file__).resolve().with_name("record_in_torch.py")), path]
    commands = {"jaxcnn, first time": ours, "jaxcnn, again": ours, "PyTorch": theirs}
    rounds = []
    for number in range(3):
        cache = Path(path).with_name(f"cache-{number}")
        rounds.append(
            [whole_process(command, JAXCNN_CACHE=str(cache)) for command in commands.values()]
        )
    print()
    print_table_head("whole process", "seconds", "peak MB")
    for name, (seconds, memory) in zip(commands, np.median(rounds, axis=0)):
        print_row(name, f"{seconds:.1f}", f"{memory:.0f}")


def main(_: list[str]) -> None:
    with TemporaryDirectory() as folder:
        path = str(Path(folder, "data.npz"))
        with new_process() as process:
            process.submit(export, DATA.value, VALIDATION.value, path).result()
        race(path)
        if PROCESSES.value:
            race_processes(path)


if __name__ == "__main__":
    app.run(main)

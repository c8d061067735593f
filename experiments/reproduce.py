"""Train the classic networks and print our accuracy beside the published one.

python experiments/reproduce.py [--mnist=NAME|PATH] [--only=lenet5,toolbox]
"""

from dataclasses import dataclass, field
from statistics import mean
from typing import Any

from absl import app, flags
from measuring import mean_and_spread, print_row, print_table_head

import jaxcnn as jc

MNIST = flags.DEFINE_string("mnist", "mnist", "MNIST by name, or a folder of its IDX files.")
ONLY = flags.DEFINE_list("only", [], "Just these recipes.")


@dataclass(frozen=True)
class Entry:
    recipe: str
    data: str
    published: str
    seeds: int = 1
    changes: dict[str, Any] = field(default_factory=dict)


ENTRIES = [
    Entry("digits5x5", "digits5x5", "5 of 5 (the original, in Octave)", seeds=5),
    Entry("conv9x9", "mnist-mini", "94.2 (the original, in Octave)", seeds=5),
    Entry(
        "toolbox",
        "mnist",
        "about 89 (DeepLearnToolbox's example)",
        seeds=5,
        changes={"learning_rate": 1.0, "batch_size": 50, "epochs": 1},
    ),
    Entry("toolbox", "mnist", "about 98.8 (DeepLearnToolbox, after 100 epochs)"),
    Entry("lenet5", "mnist", "99.05 (LeCun et al., 1998)"),
    Entry("twoconv", "mnist", "99.25 (Keras's example, with 64 maps in the second layer)"),
    Entry("multires", "mnist", ""),
    Entry("fast", "mnist-mini", "", seeds=5),
]


def main(_: list[str]) -> None:
    print_table_head("recipe", "data", "seeds", "test accuracy, %", "seconds", "published, %")
    for entry in ENTRIES:
        if ONLY.value and entry.recipe not in ONLY.value:
            continue
        data = jc.load_data(MNIST.value if entry.data == "mnist" else entry.data)
        configs = (
            jc.recipe(entry.recipe, data, seed=s, **entry.changes) for s in range(entry.seeds)
        )
        runs = [jc.train(config, data) for config in configs]
        accuracies = [100 * jc.evaluate(run, data.test).accuracy for run in runs]
        changes = "".join(f" --{name}={value:g}" for name, value in entry.changes.items())
        print_row(
            f"`{entry.recipe}{changes}`", entry.data, entry.seeds, mean_and_spread(accuracies),
            f"{mean(run.seconds for run in runs):.2f}", entry.published,
        )  # fmt: skip


if __name__ == "__main__":
    try:
        app.run(main)
    except jc.Error as error:
        raise SystemExit(error) from None

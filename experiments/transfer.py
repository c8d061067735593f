"""ResNet-18's accuracy from few images.

python experiments/transfer.py --data=cifar10 [--per_class=50] [--draws=3] [--finetune]
"""

from statistics import mean

import numpy as np
from absl import app, flags
from measuring import mean_and_spread, print_row, print_table_head

DATA = flags.DEFINE_string("data", None, "Photographs with a test split.", required=True)
PER_CLASS = flags.DEFINE_integer("per_class", 50, "Training images of each class.")
DRAWS = flags.DEFINE_integer("draws", 3, "Different choices of those images.")
FINETUNE = flags.DEFINE_boolean("finetune", False, "Also fine-tune, on the first draw.")


def accuracy(source: str) -> None:
    import jaxcnn as jc

    whole = jc.load_data(source, image_size=224)
    classes = [np.flatnonzero(whole.train.labels == label) for label in range(len(whole.classes))]
    ways = [("general", False, DRAWS.value), ("resnet18", False, DRAWS.value)]
    print_table_head("recipe", "draws", "test accuracy, %", "seconds")
    for name, finetune, draws in ways + [("resnet18", True, 1)] * FINETUNE.value:
        runs = []
        for random in map(np.random.default_rng, range(draws)):
            chosen = np.concatenate([random.choice(own, PER_CLASS.value, False) for own in classes])
            data = jc.Dataset(whole.train[chosen], whole.test)
            runs.append(jc.train(jc.recipe(name, data, finetune=finetune), data))
        scores = mean_and_spread([100 * jc.evaluate(run, whole.test).accuracy for run in runs])
        title = f"`{name}{' --finetune' * finetune}`"
        print_row(title, draws, scores, f"{mean(run.seconds for run in runs):.1f}")


def main(_: list[str]) -> None:
    accuracy(DATA.value)


if __name__ == "__main__":
    app.run(main)

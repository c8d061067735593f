"""ResNet-18: its logits and speed beside PyTorch's, and its accuracy from few images.

python experiments/transfer.py --data=cifar10 [--per_class=50] [--draws=3] [--finetune]
"""

from collections.abc import Callable
from functools import cache
from statistics import mean, median
from typing import Any

import numpy as np
from absl import app, flags
from measuring import (
    keep_freed_memory,
    mean_and_spread,
    new_process,
    print_row,
    print_table_head,
    timed,
)

DATA = flags.DEFINE_string("data", None, "Photographs with a test split. Without, only the speed.")
PER_CLASS = flags.DEFINE_integer("per_class", 50, "Training images of each class.")
DRAWS = flags.DEFINE_integer("draws", 3, "Different choices of those images.")
FINETUNE = flags.DEFINE_boolean("finetune", False, "Also fine-tune, on the first draw.")
IMAGES = (
    np.random.default_rng(0).integers(0, 256, (96, 14, 14, 3), np.uint8).repeat(16, 1).repeat(16, 2)
)


@cache
def in_jaxcnn() -> Callable[[np.ndarray], np.ndarray]:
    from dataclasses import replace

    import jaxcnn as jc

    run = replace(jc.pretrained(), loss="")  # With no loss, `predict` gives the logits.
    return lambda images: jc.predict(run, images)


@cache
def in_torch(batch: int) -> Callable[[np.ndarray], np.ndarray]:
    """Channels-last, with batch norm folded in and ReLU in place."""
    keep_freed_memory()
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from torch.nn import functional

    arrays = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))

    @cache
    def folded(conv: str, norm: str) -> tuple[Any, Any]:
        scale = arrays[f"{norm}.weight"] / (arrays[f"{norm}.running_var"] + 1e-5).sqrt()
        w = arrays[f"{conv}.weight"] * scale[:, None, None, None]
        w = w.to(memory_format=torch.channels_last)
        return w, arrays[f"{norm}.bias"] - arrays[f"{norm}.running_mean"] * scale

    def normed(x: Any, conv: str, norm: str, stride: int = 1) -> Any:
        w, bias = folded(conv, norm)
        return functional.conv2d(x, w, bias, stride, w.shape[-1] // 2)

    @torch.inference_mode()
    def logits(images: np.ndarray) -> Any:
        centre, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
        x = ((torch.from_numpy(images) / 255 - centre) / deviation).permute(0, 3, 1, 2)
        x = functional.max_pool2d(normed(x, "conv1", "bn1", 2), 3, 2, 1).relu_()
        for block in (f"layer{stage}.{index}." for stage in (1, 2, 3, 4) for index in (0, 1)):
            halves = f"{block}downsample.0.weight" in arrays
            y = normed(x, f"{block}conv1", f"{block}bn1", 1 + halves).relu_()
            x = normed(x, f"{block}downsample.0", f"{block}downsample.1", 2) if halves else x
            x = normed(y, f"{block}conv2", f"{block}bn2").add_(x).relu_()
        return functional.linear(x.mean((2, 3)), arrays["fc.weight"], arrays["fc.bias"])

    return lambda images: np.concatenate(
        [logits(part) for part in np.split(images, len(images) // batch)]
    )


def take_turn(batch: int | None) -> tuple[float, np.ndarray]:
    network, results = in_torch(batch) if batch else in_jaxcnn(), []
    return len(IMAGES) / timed(lambda: results.append(network(IMAGES))), results[0]


def compare() -> None:
    with new_process() as ours, new_process() as theirs:
        peers = {f"PyTorch, batch {n}": (theirs, n) for n in (4, 16, 48)}
        players = {"jaxcnn": (ours, None)} | peers
        turns = [
            [own.submit(take_turn, batch).result() for own, batch in players.values()]
            for _ in range(4)
        ]
    print_table_head("224×224", "images/s", "largest difference from jaxcnn's logits")
    for name, own in zip(players, zip(*turns[1:])):
        difference = np.abs(own[0][1] - turns[0][0][1]).max()
        print_row(name, f"{median(rate for rate, _ in own):.1f}", f"{difference:.1e}")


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
    compare()
    if DATA.value:
        print()
        accuracy(DATA.value)


if __name__ == "__main__":
    app.run(main)

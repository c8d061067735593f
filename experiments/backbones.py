"""Each backbone beside timm's: how far the logits differ on photos, and images a second."""

from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import timm
import torch
from absl import app, flags
from measuring import keep_freed_memory, timed
from PIL import Image

import jaxcnn as jc

PICTURES = flags.DEFINE_string("pictures", None, "A folder with JPEG files.", required=True)
COUNT = flags.DEFINE_integer("count", 48, "How many of them to take.")


@torch.inference_mode()
def in_batches(model: Any, images: torch.Tensor, size: int) -> np.ndarray:
    return np.concatenate([model(batch).numpy() for batch in images.split(size)])


def compare(name: str, files: list[Path]) -> str:
    model = timm.create_model(jc.BACKBONES[name].hub_name.removeprefix("timm/"), pretrained=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    tensors = torch.stack([transform(Image.open(file).convert("RGB")) for file in files])
    model, tensors = (x.to(memory_format=torch.channels_last) for x in (model.eval(), tensors))
    run = jc.pretrained(name)
    images = jc.read_images(run, *files).images
    logits, _ = jc.apply(run.model, run.params, run.state, run.preprocess.scale(images))
    difference = np.abs(logits - in_batches(model, tensors, 8)).max()

    ours = partial(jc.predict, run, images)
    first = timed(ours)
    frozen = torch.jit.freeze(torch.jit.trace(model, tensors[:4]))  # This folds batch norm in.
    turns = [ours, *(partial(in_batches, frozen, tensors, size) for size in (1, 4, 16))]
    times = np.array([[timed(turn) for turn in turns] for _ in range(3)])
    rate, *peers = (len(files) / median(column) for column in times.T)
    cells = (
        f"{difference:.0e}",
        f"{rate:.0f}",
        f"{max(peers):.0f}",
        f"{first - len(files) / rate:.1f}",
    )
    return f"| `{name}` | {' | '.join(cells)} |"


def main(_: list[str]) -> None:
    files = sorted(Path(PICTURES.value).rglob("*.jpg"))
    keep_freed_memory()
    for name in jc.BACKBONES:
        print(compare(name, files[:: len(files) // COUNT.value][: COUNT.value]), flush=True)


if __name__ == "__main__":
    app.run(main)

"""Each backbone beside timm's: how far the logits differ on photos."""

from pathlib import Path

import numpy as np
import timm
import torch
from absl import app, flags
from measuring import print_row
from PIL import Image

import jaxcnn as jc

PICTURES = flags.DEFINE_string("pictures", None, "A folder with JPEG files.", required=True)
COUNT = flags.DEFINE_integer("count", 48, "How many of them to take.")


@torch.inference_mode()
def compare(name: str, files: list[Path]) -> float:
    model = timm.create_model(jc.BACKBONES[name].hub_name.removeprefix("timm/"), pretrained=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    tensors = torch.stack([transform(Image.open(file).convert("RGB")) for file in files])
    expected = np.concatenate([model.eval()(batch).numpy() for batch in tensors.split(8)])
    run = jc.pretrained(name)
    images = jc.read_images(run, *files).images
    logits, _ = jc.apply(run.model, run.params, run.state, run.preprocess.scale(images))
    return float(np.abs(logits - expected).max())


def main(_: list[str]) -> None:
    files = sorted(Path(PICTURES.value).rglob("*.jpg"))
    chosen = files[:: len(files) // COUNT.value][: COUNT.value]
    for name in jc.BACKBONES:
        print_row(f"`{name}`", f"{compare(name, chosen):.0e}")


if __name__ == "__main__":
    app.run(main)

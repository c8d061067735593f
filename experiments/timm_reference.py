"""Write what timm and PyTorch compute, for the tests to compare with. It needs no jaxcnn.

python experiments/timm_reference.py tests/reference/timm
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from torch import nn

BACKBONES = (
    "resnet18.a1_in1k", "resnet50.a1_in1k", "mobilenetv3_large_100.ra_in1k",
    "efficientnet_b0.ra_in1k", "convnext_tiny.in12k_ft_in1k",
)  # fmt: skip


def logits(name: str, photos: list[Path]) -> Any:
    model = timm.create_model(name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        return model(torch.stack([transform(Image.open(x).convert("RGB")) for x in photos])).numpy()


class Stages(nn.Sequential):
    def forward(self, x: Any) -> Any:
        pooled: list[Any] = []
        for stage in self:
            x = stage(x)
            pooled += x.mean((2, 3)), (x.var((2, 3), correction=0) + 1e-6).sqrt()
        return torch.cat(pooled, 1)


def layers() -> dict[str, nn.Module]:
    """By their notation in jaxcnn. Each takes 4 maps."""
    return {
        "Conv(6, 3, groups=2)": nn.Conv2d(4, 6, 3, groups=2),
        "Conv(8, 3, stride=2, padding=1, groups=4)": nn.Conv2d(4, 8, 3, 2, 1, groups=4),
        "Conv(2, 3, padding='same', dilation=(2, 3))": nn.Conv2d(4, 2, 3, 1, "same", (2, 3)),
        "Conv(4, 2, stride=2, groups=4, dilation=3)": nn.Conv2d(4, 4, 2, 2, 0, 3, groups=4),
        "LayerNorm()": timm.layers.LayerNorm2d(4, eps=1e-5),
        "LayerScale()": timm.layers.LayerScale2d(4),
        "Silu()": nn.SiLU(),
        "HardSwish()": nn.Hardswish(),
        "HardSigmoid()": nn.Hardsigmoid(),
        "Gelu(exact=True)": nn.GELU(),
        "Gelu()": nn.GELU("tanh"),
        "Gate(GlobalMeanPool(), Dense(2), Relu(), Dense(4), Sigmoid())": timm.layers.SEModule(
            4, rd_channels=2
        ),
        "PoolStages(Conv(3, 3), Conv(2, 3, stride=2), deviations=True)": Stages(
            nn.Conv2d(4, 3, 3), nn.Conv2d(3, 2, 3, 2)
        ),
    }


def outputs_and_gradients(module: nn.Module) -> dict[str, Any]:
    """In PyTorch's layouts. The gradients are those of the sum of the outputs' sines."""
    for parameter in module.parameters():
        nn.init.normal_(parameter, std=0.5)
    x = (2.5 * torch.randn(2, 4, 6, 7)).requires_grad_()
    (y := module(x)).sin().sum().backward()
    arrays = [x, y, x.grad, *(a for own in module.parameters() for a in (own, own.grad))]
    return {f"{index}": array.detach().numpy() for index, array in enumerate(arrays)}


def main(folder: Path) -> None:
    photos = sorted(folder.glob("*.jpg"))
    np.savez(folder / "logits.npz", **{x.split(".")[0]: logits(x, photos) for x in BACKBONES})
    torch.manual_seed(0)
    cases = {text: outputs_and_gradients(module) for text, module in layers().items()}
    arrays = {f"{text}|{n}": x for text, own in cases.items() for n, x in own.items()}
    np.savez_compressed(folder / "layers.npz", **arrays)
    print(json.dumps({"timm": timm.__version__, "torch": torch.__version__}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Backbones that were trained on ImageNet, with the weights of Ross Wightman's timm."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from safetensors import SafetensorError, safe_open

from jaxcnn.errors import require_one_of
from jaxcnn.files import PathLike
from jaxcnn.zoo.backbone import Backbone, weights_file
from jaxcnn.zoo.networks import convnext, efficientnet, mobilenetv3_large, resnet

# fmt: off
BACKBONES = {
    "resnet18": Backbone(
        "timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        partial(resnet, depths=(2, 2, 2, 2), bottleneck=False), "fc", crop=0.95,
        stage_ends=range(2, 8),
    ),
    "resnet50": Backbone(
        "timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef",
        partial(resnet, depths=(3, 4, 6, 3), bottleneck=True), "fc", crop=0.95,
        stage_ends=(3, 7, 10, 13),
    ),
    "mobilenetv3_large_100": Backbone(
        "timm/mobilenetv3_large_100.ra_in1k", "96f46a1c52932f27492dff66c72378eb99b443a7",
        mobilenetv3_large, "classifier", crop=0.875, stage_ends=range(3, 16),
    ),
    "efficientnet_b0": Backbone(
        "timm/efficientnet_b0.ra_in1k", "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
        partial(efficientnet, widths=(16, 24, 40, 80, 112, 192, 320), depths=(1, 2, 2, 3, 3, 4, 1)),
        "classifier", crop=0.875, stage_ends=range(3, 17),
    ),
    "convnext_tiny": Backbone(
        "timm/convnext_tiny.in12k_ft_in1k", "aa096f03029c7f0ec052013f64c819b34f8ad790",
        partial(convnext, widths=(96, 192, 384, 768), depths=(3, 3, 9, 3)), "head.fc", crop=0.95,
        stage_ends=(3, 6, 9, 12, 15),
    ),
}
# fmt: on


def find_backbone(name: str) -> Backbone:
    require_one_of(name, BACKBONES, "backbone")
    return BACKBONES[name]


def backbone_at(source: PathLike) -> Backbone | None:
    """The backbone that has this name on the hub, or is most like the PyTorch weights at this path.

    None means that `source` may be a saved run.
    """
    if by_name := {own.hub_name: own for own in BACKBONES.values()}.get(str(source)):
        return by_name
    found = set()
    with suppress(OSError, SafetensorError), safe_open(weights_file(source), "numpy") as file:
        names = file.keys()
        found = {name.removesuffix(".weight") for name in names if name.endswith(".weight")}
    if not found:
        return None
    return min(BACKBONES.values(), key=lambda own: len(found ^ {*own.torch_names.values()}))


def imagenet_classes() -> tuple[str, ...]:
    return tuple((Path(__file__).parent / "imagenet.txt").read_text("utf-8").splitlines())

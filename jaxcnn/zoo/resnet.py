"""ResNet-18 (He, Zhang, Ren and Sun) from our layers, with timm's ImageNet weights."""

from math import sqrt

import jax
import numpy as np

from jaxcnn.layers import (
    BatchNorm,
    Conv,
    Dense,
    GlobalMeanPool,
    Layer,
    MaxPool,
    Relu,
    Residual,
    Resize,
    Sequential,
    Standardize,
)
from jaxcnn.layers.base import Shape
from jaxcnn.model.core import Tree

_LEAST_SIDE = 128  # Enlarging further only costs time.
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_STAGES = (64, 128, 256, 512)
_NORM_PARAMS = {"gain": "weight", "b": "bias"}
_NORM_STATE = {"mean": "running_mean", "variance": "running_var", "count": "num_batches_tracked"}


def network(shape: Shape, classes: int) -> Layer:
    """Smaller images are enlarged inside the model, so that they stay small in memory."""

    def normed(maps: int, size: int, stride: int = 1) -> tuple[Layer, Layer]:
        return Conv(maps, size, stride, padding=size // 2, bias=False), BatchNorm()

    def block(maps: int, stride: int) -> tuple[Layer, Layer]:
        shortcut = Sequential(*normed(maps, 1, stride)) if stride > 1 else None
        body = *normed(maps, 3, stride), Relu(), *normed(maps, 3)
        return Residual(*body, shortcut=shortcut), Relu()

    scale = _LEAST_SIDE / sqrt(shape[0] * shape[1])
    resize = [Resize((round(scale * shape[0]), round(scale * shape[1])))] if scale > 1.1 else []
    stem = *normed(64, 7, stride=2), Relu(), MaxPool(3, stride=2, padding=1)
    strides = [(maps, stride) for maps in _STAGES for stride in (1 if maps == 64 else 2, 1)]
    blocks = [layer for maps, stride in strides for layer in block(maps, stride)]
    return Sequential(Standardize(), *resize, *stem, *blocks, GlobalMeanPool(), Dense(classes))


def from_torch(arrays: dict[str, np.ndarray], channels: int) -> tuple[Tree, Tree]:
    """timm's arrays under our names and in our layouts."""
    pairs = [("conv1", "bn1")]
    for block in (f"layer{stage}.{index}." for stage in (1, 2, 3, 4) for index in (0, 1)):
        pairs += [(f"{block}conv1", f"{block}bn1"), (f"{block}conv2", f"{block}bn2")]
        if f"{block}downsample.0.weight" in arrays:
            pairs.append((f"{block}downsample.0", f"{block}downsample.1"))
    params: Tree = {"dense1": {"w": arrays["fc.weight"].T, "b": arrays["fc.bias"]}}
    state: Tree = {"standardize1": {"mean": _MEAN, "deviation": _DEVIATION}}
    for number, (conv, norm) in enumerate(pairs, start=1):
        params[f"conv{number}"] = {"w": arrays[f"{conv}.weight"].transpose(2, 3, 1, 0)}
        for tree, names in (params, _NORM_PARAMS), (state, _NORM_STATE):
            tree[f"batchnorm{number}"] = {ours: arrays[f"{norm}.{names[ours]}"] for ours in names}
    if channels == 1:  # Grey is the same value in all three colours.
        params["conv1"]["w"] = params["conv1"]["w"].sum(2, keepdims=True)
        state["standardize1"] = {"mean": (np.mean(_MEAN),), "deviation": (np.mean(_DEVIATION),)}
    return jax.tree.map(
        lambda array: np.array(array, np.float32, order="C"), [params, state],
        is_leaf=lambda value: isinstance(value, tuple),
    )  # fmt: skip

"""Well-known networks up to their classifier, as lists of ordinary layers.

Each function takes `named`, which notes under what name timm keeps a layer's weights.
"""

from collections.abc import Callable, Iterator, Sequence

from jaxcnn.layers import (
    BatchNorm,
    Conv,
    Dense,
    Gate,
    Gelu,
    GlobalMeanPool,
    HardSigmoid,
    HardSwish,
    Layer,
    LayerNorm,
    LayerScale,
    MaxPool,
    Relu,
    Residual,
    Sequential,
    Sigmoid,
    Silu,
)

Named = Callable[[str, Layer], Layer]

# fmt: off


def resnet(named: Named, depths: Sequence[int], bottleneck: bool) -> Iterator[Layer]:
    """He, Zhang, Ren and Sun, 2015. A bottleneck block has its stride in the 3×3 convolution."""
    yield from _normed(named, "conv1", "bn1", 64, 7, stride=2)
    yield from (Relu(), MaxPool(3, stride=2, padding=1))
    inputs = 64
    for stage, depth in enumerate(depths):
        for index in range(depth):
            at, maps = f"layer{stage + 1}.{index}.", 64 << stage
            stride = 2 if stage and not index else 1
            convs = [(maps, 3, stride), (maps, 3, 1)]
            if bottleneck:
                convs = [(maps, 1, 1), (maps, 3, stride), (4 * maps, 1, 1)]
            body: list[Layer] = []
            for n, conv in enumerate(convs, start=1):
                body += *_normed(named, f"{at}conv{n}", f"{at}bn{n}", *conv), Relu()
            outputs = convs[-1][0]
            names, shortcut = (f"{at}downsample.0", f"{at}downsample.1"), None
            if outputs != inputs:
                shortcut = Sequential(*_normed(named, *names, outputs, 1, stride))
            yield Sequential(Residual(*body[:-1], shortcut=shortcut), Relu())
            inputs = outputs
    yield GlobalMeanPool()


def mobilenetv3_large(named: Named) -> Iterator[Layer]:
    """Howard and others, 2019."""
    # Each block's kernel size, expanded maps, output maps and squeezed units.
    stages = [
        [(3, 16, 16, 0)],
        [(3, 64, 24, 0), (3, 72, 24, 0)],
        [(5, 72, 40, 24), (5, 120, 40, 32), (5, 120, 40, 32)],
        [(3, 240, 80, 0), (3, 200, 80, 0), (3, 184, 80, 0), (3, 184, 80, 0)],
        [(3, 480, 112, 120), (3, 672, 112, 168)],
        [(5, 672, 160, 168), (5, 960, 160, 240), (5, 960, 160, 240)],
    ]
    yield from (*_normed(named, "conv_stem", "bn1", 16, 3, stride=2), HardSwish())
    inputs = 16
    for stage, (blocks, stride) in enumerate(zip(stages, (1, 2, 2, 2, 1, 2))):
        activations = Relu() if stage < 3 else HardSwish(), Relu(), HardSigmoid()
        for index, (size, expanded, outputs, squeezed) in enumerate(blocks):
            yield _inverted_residual(
                named, f"blocks.{stage}.{index}.", (inputs, expanded, squeezed, outputs), size,
                1 if index else stride, activations,
            )
            inputs = outputs
    yield from (*_normed(named, "blocks.6.0.conv", "blocks.6.0.bn1", 960, 1), HardSwish())
    yield from (GlobalMeanPool(), named("conv_head", Dense(1280)), HardSwish())


def efficientnet(named: Named, widths: Sequence[int], depths: Sequence[int]) -> Iterator[Layer]:
    """Tan and Le, 2019."""
    sizes, strides, inputs = (3, 3, 5, 3, 5, 5, 3), (1, 2, 2, 2, 1, 2, 1), 32
    yield from (*_normed(named, "conv_stem", "bn1", inputs, 3, stride=2), Silu())
    for stage, (outputs, depth) in enumerate(zip(widths, depths)):
        for index in range(depth):
            maps = inputs, 6 * inputs if stage else inputs, inputs // 4, outputs
            yield _inverted_residual(
                named, f"blocks.{stage}.{index}.", maps, sizes[stage],
                1 if index else strides[stage], (Silu(), Silu(), Sigmoid()),
            )
            inputs = outputs
    yield from (*_normed(named, "conv_head", "bn2", 4 * inputs, 1), Silu(), GlobalMeanPool())


def convnext(named: Named, widths: Sequence[int], depths: Sequence[int]) -> Iterator[Layer]:
    """Liu and others, 2022."""
    yield from (named("stem.0", Conv(widths[0], 4, stride=4)), named("stem.1", LayerNorm(1e-6)))
    for stage, (maps, depth) in enumerate(zip(widths, depths)):
        if stage:
            yield named(f"stages.{stage}.downsample.0", LayerNorm(1e-6))
            yield named(f"stages.{stage}.downsample.1", Conv(maps, 2, stride=2))
        for at in (f"stages.{stage}.blocks.{index}" for index in range(depth)):
            yield Residual(
                named(f"{at}.conv_dw", Conv(maps, 7, padding=3, groups=maps)),
                named(f"{at}.norm", LayerNorm(1e-6)),
                named(f"{at}.mlp.fc1", Conv(4 * maps, 1)), Gelu(exact=True),
                named(f"{at}.mlp.fc2", Conv(maps, 1)), named(at, LayerScale(1e-6)),
            )
    yield from (GlobalMeanPool(), named("head.norm", LayerNorm(1e-6)))


def _normed(
    named: Named, conv: str, norm: str, maps: int, size: int, stride: int = 1, groups: int = 1
) -> list[Layer]:
    layer = Conv(maps, size, stride, padding=size // 2, bias=False, groups=groups)
    return [named(conv, layer), named(norm, BatchNorm())]


def _inverted_residual(
    named: Named, at: str, maps: Sequence[int], size: int, stride: int, activations: Sequence[Layer]
) -> Layer:
    """Expand, convolve each map by itself, squeeze and excite, and project."""
    (inputs, expanded, squeezed, outputs), (activation, in_gate, of_gate) = maps, activations
    expands, layers = expanded != inputs, []
    if expands:
        layers += [*_normed(named, f"{at}conv_pw", f"{at}bn1", expanded, 1), activation]
    depthwise = f"{at}conv_dw", f"{at}bn{1 + expands}", expanded, size, stride, expanded
    layers += [*_normed(named, *depthwise), activation]
    if squeezed:
        layers.append(Gate(
            GlobalMeanPool(), named(f"{at}se.conv_reduce", Dense(squeezed)), in_gate,
            named(f"{at}se.conv_expand", Dense(expanded)), of_gate,
        ))
    layers += _normed(named, f"{at}conv_pw{'l' * expands}", f"{at}bn{2 + expands}", outputs, 1)
    return (Residual if (stride, inputs) == (1, outputs) else Sequential)(*layers)

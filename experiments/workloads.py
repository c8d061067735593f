"""The networks that the benchmark times."""

from dataclasses import dataclass

CLASSES = 10


@dataclass(frozen=True)
class Workload:
    shape: tuple[int, int, int]
    batch: int
    model: str  # in jaxcnn's notation, or the name of a backbone

    @property
    def is_backbone(self) -> bool:
        return self.model in BACKBONES

    @property
    def many_images(self) -> int:
        """How many to predict in one call."""
        return 64 if self.is_backbone else 10_000


def _same(maps: int, size: int = 3, stride: int = 1) -> str:
    return f"Conv({maps}, {size}, stride={stride}, padding={size // 2})"


def _normed(maps: int, size: int = 3, stride: int = 1, groups: int = 1, dilation: int = 1) -> str:
    window = f"{size}, stride={stride}, padding={size // 2 * dilation}, dilation={dilation}"
    return f"Conv({maps}, {window}, groups={groups}, bias=False), BatchNorm()"


def _separable(inputs: int, maps: int, stride: int = 1) -> str:
    return f"{_normed(inputs, 3, stride, groups=inputs)}, Silu(), {_normed(maps, 1)}, Silu()"


def _grouped(maps: int, inner: int, groups: int) -> str:
    body = f"{_normed(inner, 1)}, Relu(), {_normed(inner, groups=groups)}, Relu()"
    return f"Residual({body}, {_normed(maps, 1)}), Relu()"


def _pooled(*widths: int) -> str:
    return ", ".join(f"{_same(maps)}, Relu(), MaxPool(2)" for maps in widths)


_TOOLBOX = "Conv(6, 5), Sigmoid(), MeanPool(2), Conv(12, 5), Sigmoid(), MeanPool(2), Dense(10)"
_GREY = (28, 28, 1)

# jaxcnn's lowerings were developed on these.
MAIN = {
    "conv9x9": Workload(
        _GREY, 100, "Conv(20, 9), Relu(), MeanPool(2), Dense(100), Relu(), Dense(10)"
    ),
    "toolbox-2": Workload(_GREY, 2, _TOOLBOX),
    "toolbox-50": Workload(_GREY, 50, _TOOLBOX),
    "small": Workload(
        _GREY,
        64,
        "Conv(32, 3), Relu(), MaxPool(2), Conv(32, 3), Relu(), MaxPool(2), "
        "Dense(100), Relu(), Dense(10)",
    ),
    "colour": Workload((32, 32, 3), 64, f"{_pooled(32, 64, 128)}, Dense(10)"),
}

# The cost rules were not fitted to these, but some were profiled and prompted changes.
VARIED = {
    "back-to-back": Workload(
        _GREY,
        128,
        "Conv(24, 3), Relu(), Conv(48, 3), Relu(), MaxPool(2), Dense(64), Relu(), Dense(10)",
    ),
    "residual": Workload(
        (32, 32, 3),
        48,
        f"{_normed(24)}, Relu(), Residual({_normed(24)}, Relu(), {_normed(24)}), Relu(), "
        f"Residual({_normed(48, 3, 2)}, Relu(), {_normed(48)}, shortcut={_same(48, 1, 2)}), "
        "Relu(), GlobalMeanPool(), Dense(10)",
    ),
    "strided-64": Workload(
        (64, 64, 3),
        32,
        f"{_same(24, 5, 2)}, Relu(), {_same(48, 3, 2)}, Relu(), {_same(96, 3, 2)}, Relu(), "
        "GlobalMeanPool(), Dense(10)",
    ),
    "stem-128": Workload(
        (128, 128, 3),
        16,
        f"{_normed(32, 7, 2)}, Relu(), MaxPool(3, stride=2, padding=1), Conv(24, 1), Relu(), "
        f"{_normed(64)}, Relu(), MaxPool(2), {_same(64)}, Relu(), GlobalMeanPool(), Dense(10)",
    ),
    "odd-45x31": Workload(
        (45, 31, 3),
        37,
        "Conv(10, 4), Relu(), MaxPool(3), Conv(21, (3, 2)), Tanh(), MeanPool(2), Dense(10)",
    ),
    "batch-1": Workload((40, 40, 1), 1, f"{_pooled(16, 48)}, Dense(32), Relu(), Dense(10)"),
    "batch-1024": Workload((24, 24, 3), 1024, f"{_pooled(24, 40)}, Dense(10)"),
    "vgg-48": Workload(
        (48, 48, 1),
        40,
        f"{_same(20)}, Relu(), {_pooled(20)}, {_same(40)}, Relu(), {_pooled(40)}, Dense(10)",
    ),
    "bottleneck": Workload(
        (32, 32, 3),
        56,
        f"{_normed(40)}, Relu(), MaxPool(2), Residual({_normed(20, 1)}, Relu(), {_normed(20)}, "
        f"Relu(), {_normed(40, 1)}), Relu(), {_normed(80, 3, 2)}, Relu(), GlobalMeanPool(), "
        "Dense(10)",
    ),
    "alex-64": Workload(
        (64, 64, 3),
        24,
        f"{_same(32, 7, 2)}, Relu(), MaxPool(3, stride=2), {_same(64, 5)}, Relu(), "
        f"MaxPool(3, stride=2), {_same(96)}, Relu(), Dense(10)",
    ),
    "deep-128": Workload(
        (128, 128, 3), 8, f"{_pooled(12, 24, 48, 96)}, Conv(32, 1), Relu(), Dense(10)"
    ),
    "wide-27x59": Workload(
        (27, 59, 1),
        75,
        "Conv(14, (3, 7)), Relu(), MaxPool(3), Conv(28, 3, stride=2), Relu(), Dense(50), Relu(), "
        "Dense(10)",
    ),
    "single": Workload((32, 32, 3), 1, f"{_same(16, 5)}, Relu(), {_pooled(32, 32)}, Dense(10)"),
    "thousand": Workload(
        _GREY, 1024, "Conv(12, 7), Tanh(), MeanPool(2), Conv(36, 4), Relu(), MaxPool(2), Dense(10)"
    ),
}

# These are only ever timed. Whoever tunes on one moves it to VARIED.
HELD_OUT = {
    "normed-42": Workload(
        (42, 42, 3),
        44,
        f"{_normed(18)}, Relu(), {_normed(18)}, Relu(), MaxPool(2), {_normed(38)}, Relu(), "
        f"{_normed(38)}, Relu(), MaxPool(2), {_normed(76)}, Relu(), GlobalMeanPool(), Dense(10)",
    ),
    "resnet-57": Workload(
        (57, 57, 3),
        27,
        f"{_normed(22, 3, 2)}, Relu(), Residual({_normed(22)}, Relu(), {_normed(22)}), Relu(), "
        f"Residual({_normed(44, 3, 2)}, Relu(), {_normed(44)}, shortcut={_same(44, 1, 2)}), "
        f"Relu(), Residual({_normed(88, 3, 2)}, Relu(), {_normed(88)}, "
        f"shortcut={_same(88, 1, 2)}), Relu(), GlobalMeanPool(), Dense(10)",
    ),
    "separable-90": Workload(
        (90, 90, 3),
        21,
        f"{_normed(18, 3, 2)}, Silu(), {_separable(18, 36)}, {_separable(36, 72, 2)}, "
        f"{_separable(72, 72)}, {_separable(72, 140, 2)}, GlobalMeanPool(), Dense(10)",
    ),
    "grouped-38": Workload(
        (38, 38, 3),
        35,
        f"{_normed(52)}, Relu(), MaxPool(2), {_grouped(52, 36, 3)}, {_normed(104, 3, 2, 4)}, "
        f"Relu(), {_grouped(104, 72, 6)}, GlobalMeanPool(), Dense(10)",
    ),
    "dilated-51x77": Workload(
        (51, 77, 1),
        19,
        f"{_normed(26, 5, 2)}, Relu(), {_normed(26, dilation=2)}, Relu(), "
        f"{_normed(26, dilation=4)}, Relu(), {_normed(54, 3, 2)}, Relu(), GlobalMeanPool(), "
        "Dense(10)",
    ),
    "gelu-5x5": Workload(
        (36, 36, 3),
        70,
        f"{_same(22, 5)}, Gelu(), MaxPool(2), {_same(46, 5)}, Gelu(), MaxPool(2), "
        "Dense(90), Gelu(), Dense(10)",
    ),
    "plain-75x50": Workload(
        (75, 50, 3),
        30,
        "Conv(15, 3), Relu(), MaxPool(2), Conv(30, 3), Relu(), MaxPool(2), Conv(60, 3), Relu(), "
        "MaxPool(2), Dense(120), Relu(), Dense(10)",
    ),
}

# With random weights, all of which are trained. jaxcnn and timm have the same names for them.
BACKBONES = {
    name: Workload((224, 224, 3), 16, name)
    for name in (
        "resnet18",
        "resnet50",
        "mobilenetv3_large_100",
        "efficientnet_b0",
        "convnext_tiny",
    )
}

GROUPS = {"main": MAIN, "varied": VARIED, "held-out": HELD_OUT, "backbones": BACKBONES}
WORKLOADS = MAIN | VARIED | HELD_OUT | BACKBONES

"""The networks that the benchmark times."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    shape: tuple[int, int, int]
    batch: int
    model: str


def _same(maps: int, size: int = 3, stride: int = 1) -> str:
    return f"Conv({maps}, {size}, stride={stride}, padding={size // 2})"


def _normed(maps: int, size: int = 3, stride: int = 1) -> str:
    return f"Conv({maps}, {size}, stride={stride}, padding={size // 2}, bias=False), BatchNorm()"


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
}

# These are only ever timed. Whoever tunes on one moves it to VARIED.
HELD_OUT = {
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

WORKLOADS = MAIN | VARIED | HELD_OUT

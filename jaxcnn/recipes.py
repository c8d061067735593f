"""Named settings: the classic networks as they were published, and tuned ones of our own."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from jaxcnn.data.dataset import Dataset
from jaxcnn.data.traits import Traits
from jaxcnn.errors import Error
from jaxcnn.layers import (
    BatchNorm,
    Conv,
    Crop,
    Dense,
    Dropout,
    Gelu,
    GlobalMeanPool,
    Layer,
    MaxPool,
    MeanPool,
    Parallel,
    Relu,
    Sequential,
    Sigmoid,
    Standardize,
    Subsample,
    Tanh,
    Whiten,
)
from jaxcnn.ops.geometry import Padding
from jaxcnn.training.config import Config

# fmt: off


def digits5x5(data: Traits) -> Config:
    """The tutorial's dense network for five 5×5 glyphs."""
    def dense(units: int) -> Dense:
        return Dense(units, bias=False, initializer="uniform")

    model = Sequential(dense(20), Relu(), dense(20), Relu(), dense(20), Relu(), dense(data.classes))
    return Config(
        model, epochs=10_000, batch_size=1, shuffle=False,
        optimizer="sgd", learning_rate=0.01, momentum=0.0,
    )


def conv9x9(data: Traits) -> Config:
    """Phil Kim's MnistConv: twenty 9×9 filters and no biases."""
    model = Sequential(
        Conv(20, 9, bias=False, initializer="normal", init_scale=0.01), Relu(), MeanPool(2),
        Dense(100, bias=False), Relu(), Dense(data.classes, bias=False),
    )
    return Config(
        model, epochs=3, batch_size=100, shuffle=False,
        optimizer="sgd", learning_rate=0.01, momentum=0.95,
    )


def toolbox(data: Traits) -> Config:
    """Rasmus Berg Palm's DeepLearnToolbox network: sigmoids and squared error."""
    model = Sequential(
        Conv(6, 5), Sigmoid(), MeanPool(2), Conv(12, 5), Sigmoid(), MeanPool(2),
        Dense(data.classes), Sigmoid(),
    )
    return Config(
        model, epochs=50, batch_size=2, loss="squared_error",
        optimizer="sgd", learning_rate=0.1, momentum=0.0,
    )


def lenet5(data: Traits) -> Config:
    """LeCun's LeNet-5, with its connection table and a softmax output."""
    def around(*offsets: int, count: int = 6) -> list[tuple[int, ...]]:
        return [tuple(sorted((first + i) % 6 for i in offsets)) for first in range(count)]

    table = (*around(0, 1, 2), *around(0, 1, 2, 3), *around(0, 1, 3, 4, count=3), tuple(range(6)))
    model = Sequential(
        Conv(6, 5, padding=2), Tanh(), Subsample(2), Tanh(),
        Conv(16, 5, connections=table), Tanh(), Subsample(2), Tanh(),
        Conv(120, 5), Tanh(), Dense(84), Tanh(), Dense(data.classes),
    )
    return Config(
        model, epochs=20, batch_size=64, learning_rate=0.003, schedule="cosine", warmup=0.05,
        label_smoothing=0.1, shift=1,
    )


def twoconv(data: Traits) -> Config:
    """Two 3×3 convolutions, a max pool and dropout."""
    model = Sequential(
        Conv(32, 3), Relu(), Conv(32, 3), Relu(), MaxPool(2), Dropout(0.25),
        Dense(128), Relu(), Dropout(0.5), Dense(data.classes),
    )
    return Config(
        model, epochs=6, batch_size=128, learning_rate=0.003, schedule="cosine", warmup=0.05,
        label_smoothing=0.1, shift=1,
    )


def multires(data: Traits) -> Config:
    """Two streams: the centre at full resolution, and the whole image at half."""
    stream = Conv(16, 3), Relu(), Conv(32, 3), Relu(), MaxPool(2)
    centre = Crop((max(1, data.shape[0] // 2), max(1, data.shape[1] // 2)))
    model = Sequential(
        Parallel(Sequential(centre, *stream), Sequential(MeanPool(2), *stream)),
        Dense(128), Relu(), Dense(data.classes),
    )
    return Config(
        model, epochs=6, batch_size=128, learning_rate=0.003, schedule="cosine", warmup=0.05,
        label_smoothing=0.1, shift=1,
    )


def fast(data: Traits) -> Config:
    """A good classifier of small images in about a second."""
    # About 42,000 images in all, however many different ones there are.
    epochs = round(min(max(42_000 / data.count, 0.7), 100), 2)
    model = Sequential(
        Standardize(), Conv(8, 5), Relu(), MaxPool(2), Conv(32, 5), Relu(), MaxPool(2),
        Conv(64, 3), Relu(), Dense(data.classes),
    )
    return Config(
        model, epochs=epochs, batch_size=128, label_smoothing=0.1, weight_decay=0.03,
        optimizer="muon", learning_rate=0.1, momentum=0.8, schedule="linear", warmup=0.1,
    )


def accurate(data: Traits) -> Config:
    """The best that a few minutes on a CPU give, with batch norm and augmentation."""
    if data.handwriting:
        body = _block(32, 5, "valid", pool=True), _block(32), _block(64, pool=True), _block(64)
        schedule: dict[str, Any] = {
            "learning_rate": 0.03, "epochs": _epochs(19, data),
            "rotation": 12.0, "scale": 0.12, "elastic": 1.0,
        }
    else:
        body = _block(32, pool=True), _block(64), _block(64, pool=True), _block(128)
        schedule = {"learning_rate": 0.06, "epochs": _epochs(12, data)}
    model = Sequential(
        Standardize(), *body, _block(128, pool=True), GlobalMeanPool(), Dense(data.classes)
    )
    return Config(model, batch_size=128, shift=1, **schedule, **_MUON)


def cifar(data: Traits) -> Config:
    """For small colour photographs that may be mirrored, after Keller Jordan's airbench."""
    blocks = [
        _block(maps, pool=pool, initializer="identity")
        for maps in (32, 64, 128) for pool in (True, False)
    ]
    model = Sequential(Whiten(2), Gelu(), *blocks, GlobalMeanPool(), Dense(data.classes))
    return Config(
        model, epochs=_epochs(11, data), batch_size=256, learning_rate=0.07, shift=2, flip=True,
        **_MUON,
    )


_MUON: dict[str, Any] = {
    "optimizer": "muon", "momentum": 0.8, "weight_decay": 0.03, "schedule": "linear",
    "warmup": 0.05, "label_smoothing": 0.1, "tta": True,
}


def _block(
    maps: int, size: int = 3, padding: Padding = "same", pool: bool = False, **options: Any
) -> Layer:
    """The pool comes first, which leaves batch norm a quarter of the work."""
    conv = Conv(maps, size, padding=padding, bias=False, **options)
    return Sequential(conv, *([MaxPool(2)] if pool else []), BatchNorm(), Gelu())


def _epochs(usual: int, data: Traits) -> int:
    """Fewer images than the usual 50,000 get more epochs, but less time in all."""
    return round(usual * min(max(50_000 / data.count, 1) ** 0.5, 10))


# fmt: on


@dataclass(frozen=True)
class Recipe:
    """How to build the settings, the data used if none is named, and the data it was made for."""

    build: Callable[[Traits], Config]
    data: str | None = "mnist-mini"
    made_for: Traits = field(default_factory=Traits)


RECIPES = {
    "fast": Recipe(fast),
    "accurate": Recipe(accurate),
    "cifar": Recipe(cifar, None, Traits(50_000, (32, 32, 3), handwriting=False)),
    "digits5x5": Recipe(digits5x5, "digits5x5", Traits(5, (5, 5, 1), 5)),
    "conv9x9": Recipe(conv9x9),
    "toolbox": Recipe(toolbox),
    "lenet5": Recipe(lenet5),
    "twoconv": Recipe(twoconv),
    "multires": Recipe(multires),
}


def find_recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise Error(f"There is no recipe {name!r}; there are {', '.join(RECIPES)}.")
    return RECIPES[name]


def recipe(name: str, data: Dataset | None = None, **settings: Any) -> Config:
    """A recipe's settings, fitted to `data` and then overridden by `settings`.

    >>> config = recipe("conv9x9", epochs=1)
    >>> config.epochs, config.momentum
    (1, 0.95)
    """
    found = find_recipe(name)
    return found.build(found.made_for if data is None else Traits.of(data)).override(**settings)

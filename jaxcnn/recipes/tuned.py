"""Networks and schedules of our own, tuned on held-out training images."""

from math import ceil
from typing import Any

from jaxcnn.config import Config
from jaxcnn.data.info import DatasetInfo
from jaxcnn.layers import (
    BatchNorm,
    Conv,
    Dense,
    Gelu,
    GlobalMeanPool,
    Layer,
    MaxPool,
    Relu,
    Sequential,
    Standardize,
    Whiten,
)
from jaxcnn.model.summary import summarize
from jaxcnn.ops.geometry import Padding, Size

# fmt: off


def fast(data: DatasetInfo) -> Config:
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
        shift=int(epochs > 1), calibrate=True,
    )


def general(data: DatasetInfo) -> Config:
    """A network and a schedule to suit any images, from nothing, in up to a minute."""
    # Without padding, the first layer leaves maps of 15, 7 and 3 pixels in place of 16, 8 and 4.
    is_large = min(data.shape[:2]) >= 16
    sides, pools = [side - 2 * is_large for side in data.shape[:2]], []
    while max(sides) > 5:
        pools.append(pool := (min(2, sides[0]), min(2, sides[1])))
        sides = [sides[0] // pool[0], sides[1] // pool[1]]
    layers: list[Layer] = [Standardize()]
    for place, pool in enumerate(pools):
        # The maps double as they shrink. The two smallest sizes are cheap, and get two blocks each.
        maps, is_late = max(16, 128 >> (len(pools) - 1 - place)), place >= len(pools) - 2
        first: dict[str, Any] = {"padding": "valid"} if is_large else {}
        options = {"initializer": "identity"} if place else first
        layers.append(_block(maps, pool=2 if pool == (2, 2) else pool, **options))
        layers += [_block(maps, initializer="identity")] * is_late
    model = Sequential(*layers, *[_block(32)] * (not pools), GlobalMeanPool(), Dense(data.classes))
    batch_size = 256 if data.count > 20_000 else 128 if data.count > 5000 else 32
    # At least 300 steps if they are cheap, and two looks at each image whatever that takes.
    wanted = max(40, 300 / ceil(data.count / batch_size))
    affordable = _GENERAL_WORK / (summarize(model, data.shape).work * data.count)
    return Config(
        model, epochs=max(2, round(min(wanted, affordable), 1)), batch_size=batch_size,
        learning_rate=round(0.09 * (batch_size / 256) ** 0.5, 3), shift=min(data.shape[:2]) // 20,
        class_weights=data.class_weights, **_MUON,
    )


def accurate(data: DatasetInfo) -> Config:
    """The best that a few minutes on a CPU give, with batch norm and augmentation."""
    if data.handwriting:
        body = _block(32, 5, "valid", pool=2), _block(32), _block(64, pool=2), _block(64)
        schedule: dict[str, Any] = {
            "learning_rate": 0.03, "epochs": _epochs(19, data),
            "rotation": 12.0, "scale": 0.12, "elastic": 1.0,
        }
    else:
        body = _block(32, pool=2), _block(64), _block(64, pool=2), _block(128)
        schedule = {"learning_rate": 0.06, "epochs": _epochs(12, data)}
    model = Sequential(
        Standardize(), *body, _block(128, pool=2), GlobalMeanPool(), Dense(data.classes)
    )
    return Config(model, batch_size=128, shift=1, **schedule, **_MUON)


def cifar(data: DatasetInfo) -> Config:
    """For small colour photographs that may be mirrored, after Keller Jordan's airbench."""
    blocks = [
        _block(maps, pool=pool, initializer="identity")
        for maps in (32, 64, 128) for pool in (2, None)
    ]
    model = Sequential(Whiten(2), Gelu(), *blocks, GlobalMeanPool(), Dense(data.classes))
    return Config(
        model, epochs=_epochs(11, data), batch_size=256, learning_rate=0.07, shift=2, flip=True,
        **_MUON,
    )


_GENERAL_WORK = 3.8e12  # multiply-adds in all forward passes
_MUON: dict[str, Any] = {
    "optimizer": "muon", "momentum": 0.8, "weight_decay": 0.03, "schedule": "linear",
    "warmup": 0.05, "label_smoothing": 0.1, "tta": True, "calibrate": True,
}


def _block(
    maps: int, size: int = 3, padding: Padding = "same", pool: Size | None = None, **options: Any
) -> Layer:
    """The pool comes first, which leaves batch norm a quarter of the work."""
    conv = Conv(maps, size, padding=padding, bias=False, **options)
    return Sequential(conv, *([MaxPool(pool)] if pool else []), BatchNorm(), Gelu())


def _epochs(usual: int, data: DatasetInfo) -> int:
    """Fewer images than the usual 50,000 get more epochs, but less time in all."""
    return round(usual * min(max(50_000 / data.count, 1) ** 0.5, 10))

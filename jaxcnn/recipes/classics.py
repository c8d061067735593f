"""The classic networks, as they were published."""

from typing import Any

from jaxcnn.config import Config
from jaxcnn.data.info import DatasetInfo
from jaxcnn.layers import (
    Conv,
    Crop,
    Dense,
    Dropout,
    MaxPool,
    MeanPool,
    Parallel,
    Relu,
    Sequential,
    Sigmoid,
    Subsample,
    Tanh,
)

# fmt: off

_WITH_ADAM: dict[str, Any] = {
    "learning_rate": 0.003, "schedule": "cosine", "warmup": 0.05, "label_smoothing": 0.1, "shift": 1
}


def digits5x5(data: DatasetInfo) -> Config:
    """The tutorial's dense network for five 5×5 glyphs."""
    def dense(units: int) -> Dense:
        return Dense(units, bias=False, initializer="uniform")

    model = Sequential(dense(20), Relu(), dense(20), Relu(), dense(20), Relu(), dense(data.classes))
    return Config(
        model, epochs=10_000, batch_size=1, shuffle=False,
        optimizer="sgd", learning_rate=0.01, momentum=0.0,
    )


def conv9x9(data: DatasetInfo) -> Config:
    """Phil Kim's MnistConv: twenty 9×9 filters and no biases."""
    model = Sequential(
        Conv(20, 9, bias=False, initializer="normal", init_scale=0.01), Relu(), MeanPool(2),
        Dense(100, bias=False), Relu(), Dense(data.classes, bias=False),
    )
    return Config(
        model, epochs=3, batch_size=100, shuffle=False,
        optimizer="sgd", learning_rate=0.01, momentum=0.95,
    )


def toolbox(data: DatasetInfo) -> Config:
    """Rasmus Berg Palm's DeepLearnToolbox network: sigmoids and squared error."""
    model = Sequential(
        Conv(6, 5), Sigmoid(), MeanPool(2), Conv(12, 5), Sigmoid(), MeanPool(2),
        Dense(data.classes), Sigmoid(),
    )
    return Config(
        model, epochs=50, batch_size=2, loss="squared_error",
        optimizer="sgd", learning_rate=0.1, momentum=0.0,
    )


def lenet5(data: DatasetInfo) -> Config:
    """LeCun's LeNet-5, with its connection table and a softmax output."""
    def around(*offsets: int, count: int = 6) -> list[tuple[int, ...]]:
        return [tuple(sorted((first + i) % 6 for i in offsets)) for first in range(count)]

    table = (*around(0, 1, 2), *around(0, 1, 2, 3), *around(0, 1, 3, 4, count=3), tuple(range(6)))
    model = Sequential(
        Conv(6, 5, padding=2), Tanh(), Subsample(2), Tanh(),
        Conv(16, 5, connections=table), Tanh(), Subsample(2), Tanh(),
        Conv(120, 5), Tanh(), Dense(84), Tanh(), Dense(data.classes),
    )
    return Config(model, epochs=20, batch_size=64, **_WITH_ADAM)


def twoconv(data: DatasetInfo) -> Config:
    """Two 3×3 convolutions, a max pool and dropout."""
    model = Sequential(
        Conv(32, 3), Relu(), Conv(32, 3), Relu(), MaxPool(2), Dropout(0.25),
        Dense(128), Relu(), Dropout(0.5), Dense(data.classes),
    )
    return Config(model, epochs=6, batch_size=128, **_WITH_ADAM)


def multires(data: DatasetInfo) -> Config:
    """Two streams: the centre at full resolution, and the whole image at half."""
    stream = Conv(16, 3), Relu(), Conv(32, 3), Relu(), MaxPool(2)
    centre = Crop((max(1, data.shape[0] // 2), max(1, data.shape[1] // 2)))
    model = Sequential(
        Parallel(Sequential(centre, *stream), Sequential(MeanPool(2), *stream)),
        Dense(128), Relu(), Dense(data.classes),
    )
    return Config(model, epochs=6, batch_size=128, **_WITH_ADAM)

"""Every setting of a training run as plain values, and training from them."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any

from jaxcnn.data.dataset import Dataset
from jaxcnn.errors import Error
from jaxcnn.layers import Layer
from jaxcnn.model.shapes import summarize
from jaxcnn.training.augment import Augment
from jaxcnn.training.batches import count_steps
from jaxcnn.training.fit import FIT_RULES, Progress, Rules, check, fit
from jaxcnn.training.optimizers import OPTIMIZERS, SCHEDULES, make_optimizer, make_schedule
from jaxcnn.training.run import Run, flag_lines

_RULES: Rules = FIT_RULES | {
    "optimizer": (OPTIMIZERS.__contains__, " or ".join(OPTIMIZERS)),
    "learning_rate": (lambda value: 0 < value < float("inf"), "above 0"),
    "momentum": (lambda value: 0 <= value < 1, "from 0 to below 1"),
    "weight_decay": (lambda value: 0 <= value < float("inf"), "0 or more"),
    "schedule": (SCHEDULES.__contains__, " or ".join(SCHEDULES)),
    "warmup": (lambda value: 0 <= value <= 1, "from 0 to 1"),
}


def _setting(default: Any, description: str) -> Any:
    return field(default=default, metadata={"help": description})


@dataclass(frozen=True)
class Config:
    """Each field is also a flag of `jaxcnn train`."""

    model: Layer = field(metadata={"help": 'The network, as in "Conv(8, 3), Relu(), Dense(10)".'})
    epochs: float = _setting(1.0, "Passes over the training images; may be a fraction.")
    batch_size: int = _setting(100, "Images in each step.")
    seed: int = _setting(0, "Decides the first weights, the order of images and every draw.")
    shuffle: bool = _setting(True, "Show the images in a new order each epoch.")
    loss: str = _setting("cross_entropy", "cross_entropy or squared_error.")
    label_smoothing: float = _setting(0.0, "Share of each target spread over all classes.")
    optimizer: str = _setting("adam", "sgd, adam or muon.")
    learning_rate: float = _setting(OPTIMIZERS["adam"], "The peak of the schedule.")
    momentum: float = _setting(0.9, "Momentum, or Adam's first beta.")
    weight_decay: float = _setting(0.0, "Each step shrinks weights by this times the rate.")
    schedule: str = _setting("constant", "After the warm-up: constant, linear or cosine.")
    warmup: float = _setting(0.0, "Share of the steps over which the rate rises.")
    shift: int = _setting(0, "Shift training images by up to this many pixels.")
    rotation: float = _setting(0.0, "Rotate them by up to this many degrees.")
    scale: float = _setting(0.0, "Stretch or shrink them by up to this share.")
    elastic: float = _setting(0.0, "Warp them smoothly by up to about this many pixels.")
    flip: bool = _setting(False, "Mirror half of them.")
    cutout: int = _setting(0, "Blank out a square of this side in each.")
    average: float = _setting(0.0, "Keep a moving average of the weights with this decay.")
    tta: bool = _setting(False, "Predict from several shifts and mirrors, if trained with them.")
    dtype: str = _setting("float32", "What layers compute in: float32 or bfloat16.")

    def __post_init__(self) -> None:
        check(vars(self), _RULES)
        self.augment()

    def augment(self) -> Augment:
        return Augment(**{setting.name: getattr(self, setting.name) for setting in fields(Augment)})

    def override(self, **settings: Any) -> "Config":
        """A copy with other settings. Another optimiser comes with its own usual rate."""
        if unknown := settings.keys() - vars(self).keys():
            raise Error(f"There is no setting {min(unknown)}; there are {', '.join(vars(self))}.")
        optimizer = settings.get("optimizer", self.optimizer)
        if optimizer != self.optimizer and optimizer in OPTIMIZERS:
            usual = {"learning_rate": OPTIMIZERS[optimizer], "momentum": 0.9, "weight_decay": 0.0}
            settings = usual | settings
        return replace(self, **settings)


def train(config: Config, data: Dataset, callback: Callable[[Progress], Any] | None = None) -> Run:
    """`fit` with the optimiser, schedule and augmentation that `config` names."""
    steps = count_steps(len(data.train), config.batch_size, config.epochs)
    rate = make_schedule(config.schedule, config.learning_rate, config.warmup, steps)
    weighted = [row.node.name for row in summarize(config.model, data.shape) if row.multiply_adds]
    optimizer = make_optimizer(
        config.optimizer, rate, config.momentum, config.weight_decay, hidden=set(weighted[1:-1])
    )
    settings = {name: getattr(config, name) for name in (*FIT_RULES, "shuffle", "tta")}
    run = fit(
        config.model, data, optimizer, augment=config.augment(), callback=callback, **settings
    )
    return replace(run, flags=flag_lines(data.flags() | vars(config)))

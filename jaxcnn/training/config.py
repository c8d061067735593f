"""Every setting of a training run as plain values."""

from dataclasses import dataclass, field, fields
from math import inf
from typing import Any, Self

from jaxcnn.layers import Layer
from jaxcnn.training.augment import Augment
from jaxcnn.training.settings import POSITIVE, SHARE, Rule, Settings, one_of, setting

# Each optimiser's usual learning rate.
OPTIMIZERS = {"sgd": 0.01, "adam": 0.001, "muon": 0.02}
_SCHEDULE = one_of("constant", "linear", "cosine")
_DECAY: Rule = (lambda value: 0 <= value < inf, "0 or more")
_WARMUP: Rule = (lambda value: 0 <= value <= 1, "from 0 to 1")


@dataclass(frozen=True)
class Config(Settings):
    """Each field is also a flag of `jaxcnn train`."""

    model: Layer = field(metadata={"help": 'The network, as in "Conv(8, 3), Relu(), Dense(10)".'})
    optimizer: str = setting("adam", "sgd, adam or muon.", one_of(*OPTIMIZERS))
    learning_rate: float = setting(OPTIMIZERS["adam"], "The peak of the schedule.", POSITIVE)
    momentum: float = setting(0.9, "Momentum, or Adam's first beta.", SHARE)
    weight_decay: float = setting(0.0, "Each step shrinks weights by this times the rate.", _DECAY)
    schedule: str = setting("constant", "After the warm-up: constant, linear or cosine.", _SCHEDULE)
    warmup: float = setting(0.0, "Share of the steps over which the rate rises.", _WARMUP)
    shift: int = setting(0, "Shift training images by up to this many pixels.")
    rotation: float = setting(0.0, "Rotate them by up to this many degrees.")
    scale: float = setting(0.0, "Stretch or shrink them by up to this share.")
    elastic: float = setting(0.0, "Warp them smoothly by up to about this many pixels.")
    flip: bool = setting(False, "Mirror half of them.")
    cutout: int = setting(0, "Blank out a square of this side in each.")
    init_from: str | None = setting(
        None, "Start from this saved run, or folder of timm's ResNet-18."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.augment()

    def augment(self) -> Augment:
        return Augment(**{own.name: getattr(self, own.name) for own in fields(Augment)})

    def override(self, **settings: Any) -> Self:
        """A copy with other settings. Another optimiser comes with its own usual rate."""
        optimizer = settings.get("optimizer", self.optimizer)
        if optimizer != self.optimizer and optimizer in OPTIMIZERS:
            usual = {"learning_rate": OPTIMIZERS[optimizer], "momentum": 0.9, "weight_decay": 0.0}
            settings = usual | settings
        return super().override(**settings)

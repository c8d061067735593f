"""The settings that `fit` and a `Config` have in common, each with its rule and its help."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from math import inf
from typing import Any, Self

import numpy as np

from jaxcnn.errors import Error, require_one_of
from jaxcnn.ops.losses import LOSSES

Rule = tuple[Callable[[Any], object], str]  # a test, and what it expects in words

POSITIVE: Rule = (lambda value: 0 < value < inf, "above 0")
SHARE: Rule = (lambda value: 0 <= value < 1, "from 0 to below 1")


def whole(least: int, most: float = inf) -> Rule:
    expected = f"{least} or more" if most == inf else f"{least} to {most:,}"
    return lambda value: isinstance(value, int | np.integer) and least <= value <= most, expected


def one_of(*names: str) -> Rule:
    return names.__contains__, " or ".join(names)


def setting(default: Any, description: str, rule: Rule | None = None) -> Any:
    return field(default=default, metadata={"help": description, "rule": rule})


@dataclass(frozen=True, kw_only=True)
class Settings:
    epochs: float = setting(1.0, "Passes over the training images; may be a fraction.", POSITIVE)
    batch_size: int = setting(100, "Images in each step.", whole(1))
    seed: int = setting(
        0, "Decides the first weights, the order and every draw.", whole(0, 2**32 - 1)
    )
    shuffle: bool = setting(True, "Show the images in a new order each epoch.")
    loss: str = setting("cross_entropy", "cross_entropy or squared_error.", one_of(*LOSSES))
    label_smoothing: float = setting(0.0, "Share of each target spread over all classes.", SHARE)
    average: float = setting(0.0, "Keep a moving average of the weights with this decay.", SHARE)
    tta: bool = setting(False, "Predict from several shifts and mirrors, if trained with them.")
    dtype: str = setting("float32", "What layers compute in.", one_of("float32", "bfloat16"))
    freeze: str | None = setting(
        None, "Hold layers still: conv1,conv2, or body for all but the last."
    )
    keep_best: bool = setting(False, "End with the weights of the best epoch on validation images.")
    patience: int = setting(
        0, "As keep_best, and stop after so many epochs without gain.", whole(0)
    )

    def __post_init__(self) -> None:
        if isinstance(self.freeze, list | tuple):
            object.__setattr__(self, "freeze", ",".join(self.freeze))
        for own in fields(self):
            holds, expected = own.metadata.get("rule") or (None, None)
            if holds and not holds(value := getattr(self, own.name)):
                raise Error(f"{own.name} must be {expected}, not {value!r}.")

    def override(self, **settings: Any) -> Self:
        """A copy with other settings."""
        for name in settings:
            require_one_of(name, vars(self), "setting")
        return replace(self, **settings)

    @property
    def validates(self) -> bool:
        return self.keep_best or self.patience > 0

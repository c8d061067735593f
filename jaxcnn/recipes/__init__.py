"""Named settings, fitted to the data: the classic networks, tuned ones, and transfer learning."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from jaxcnn.data.dataset import Dataset
from jaxcnn.data.traits import Traits
from jaxcnn.errors import Error, require_one_of
from jaxcnn.recipes import classics, transfer, tuned
from jaxcnn.training.config import Config


@dataclass(frozen=True)
class Recipe:
    """How to build the settings, the data used if none is named, and the data it was made for."""

    build: Callable[[Traits], Config]
    data: str | None = "mnist-mini"
    made_for: Traits = field(default_factory=Traits)

    @property
    def init_from(self) -> str | None:
        return self.build(self.made_for).init_from

    @property
    def description(self) -> str:
        return str(self.build.__doc__).splitlines()[0]


_PHOTOS = Traits(50_000, (32, 32, 3), handwriting=False)
RECIPES = {
    "fast": Recipe(tuned.fast),
    "general": Recipe(tuned.general, made_for=_PHOTOS),
    "accurate": Recipe(tuned.accurate),
    "cifar": Recipe(tuned.cifar, "cifar10", _PHOTOS),
    "resnet18": Recipe(transfer.resnet18, None, replace(_PHOTOS, count=500, shape=(224, 224, 3))),
    "digits5x5": Recipe(classics.digits5x5, "digits5x5", Traits(5, (5, 5, 1), 5)),
    "conv9x9": Recipe(classics.conv9x9),
    "toolbox": Recipe(classics.toolbox),
    "lenet5": Recipe(classics.lenet5),
    "twoconv": Recipe(classics.twoconv),
    "multires": Recipe(classics.multires),
}


def find_recipe(name: str | None) -> Recipe:
    require_one_of(name := name or "fast", RECIPES, "recipe")
    return RECIPES[name]


def choose_recipe(data: Traits) -> str:
    """`fast` for digits like MNIST's, on which it was tuned, and otherwise `general`."""
    is_small = all(24 <= side <= 32 for side in data.shape[:2])
    return "fast" if data.handwriting and is_small and data.classes <= 10 else "general"


def recipe(
    name: str | None, data: Dataset | None = None, *, finetune: bool = False, **settings: Any
) -> Config:
    """A recipe's settings, fitted to `data` and then overridden by `settings`.

    With no `name`, it is chosen to suit the data, or to continue from `init_from`. `finetune`
    trains all the layers that the recipe would freeze.

    >>> config = recipe("conv9x9", epochs=1)
    >>> config.epochs, config.momentum
    (1, 0.95)
    """
    traits = find_recipe(name).made_for if data is None else Traits.of(data)
    config = find_recipe(name or choose_recipe(traits)).build(traits)
    source = settings.pop("init_from", None) or config.init_from
    if not source:
        if finetune:
            raise Error("There is nothing to fine-tune; add --init_from=RUN or --recipe=resnet18.")
        return config.override(**settings)
    source = transfer.absolute(source)
    model = settings.get("model") or transfer.model_from(source, traits)
    if name and not config.init_from:  # The recipe was named for its schedule.
        return replace(config, model=model, init_from=source).override(**settings)
    freeze = settings.get("freeze", None if finetune else config.freeze)
    freeze = ",".join(freeze) if isinstance(freeze, list | tuple) else freeze
    return transfer.continuing(model, source, traits, freeze).override(**settings)

"""Recipes: pure functions from what the data is like to a `Config`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from jaxcnn.config import Config
from jaxcnn.data.dataset import Dataset
from jaxcnn.data.info import DatasetInfo
from jaxcnn.errors import require_one_of
from jaxcnn.recipes import classics, transfer, tuned


@dataclass(frozen=True)
class Recipe:
    """How to build the config, the data used if none is named, and the data it was made for."""

    build: Callable[[DatasetInfo], Config]
    data: str | None = "mnist-mini"
    made_for: DatasetInfo = field(default_factory=DatasetInfo)

    @property
    def description(self) -> str:
        return str(self.build.__doc__).splitlines()[0]


_PHOTOS = DatasetInfo(50_000, (32, 32, 3), handwriting=False)
RECIPES = {
    "fast": Recipe(tuned.fast),
    "general": Recipe(tuned.general, made_for=_PHOTOS),
    "accurate": Recipe(tuned.accurate),
    "cifar": Recipe(tuned.cifar, "cifar10", _PHOTOS),
    "resnet18": Recipe(transfer.resnet18, None, replace(_PHOTOS, count=500, shape=(224, 224, 3))),
    "digits5x5": Recipe(classics.digits5x5, "digits5x5", DatasetInfo(5, (5, 5, 1), 5)),
    "conv9x9": Recipe(classics.conv9x9),
    "toolbox": Recipe(classics.toolbox),
    "lenet5": Recipe(classics.lenet5),
    "twoconv": Recipe(classics.twoconv),
    "multires": Recipe(classics.multires),
}


def find_recipe(name: str | None) -> Recipe:
    require_one_of(name := name or "fast", RECIPES, "recipe")
    return RECIPES[name]


def choose_recipe(data: Dataset | DatasetInfo) -> str:
    """The recipe that suits the `data`: `fast` for digits like MNIST's, and otherwise `general`."""
    data = data if isinstance(data, DatasetInfo) else DatasetInfo.of(data)
    is_small = all(24 <= side <= 32 for side in data.shape[:2])
    return "fast" if data.handwriting and is_small and data.classes <= 10 else "general"

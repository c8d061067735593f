"""Recipes: pure functions from what the data is like to a `Config`."""

from collections.abc import Callable
from dataclasses import dataclass, field

from jaxcnn.config import Config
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


_TINY = DatasetInfo(50_000, (32, 32, 3), handwriting=False)
_PHOTOS = DatasetInfo(500, (224, 224, 3), handwriting=False)
RECIPES = {
    "fast": Recipe(tuned.fast),
    "general": Recipe(tuned.general, made_for=_TINY),
    "photos": Recipe(transfer.photos, None, _PHOTOS),
    "accurate": Recipe(tuned.accurate),
    "cifar": Recipe(tuned.cifar, "cifar10", _TINY),
    "resnet18": Recipe(transfer.resnet18, None, _PHOTOS),
    "digits5x5": Recipe(classics.digits5x5, "digits5x5", DatasetInfo(5, (5, 5, 1), 5)),
    "conv9x9": Recipe(classics.conv9x9),
    "toolbox": Recipe(classics.toolbox),
    "lenet5": Recipe(classics.lenet5),
    "twoconv": Recipe(classics.twoconv),
    "multires": Recipe(classics.multires),
}
_LEAST_SIDE, _TINY_SIDE, _MOST_TINY = 24, 64, 5000


def find_recipe(name: str | None) -> Recipe:
    require_one_of(name := name or "fast", RECIPES, "recipe")
    return RECIPES[name]


def best_recipe(data: DatasetInfo, may_be_pretrained: bool = True) -> tuple[str, str]:
    """The name of the recipe that suits the data, and the reason."""
    height, width, channels = data.shape
    if data.handwriting:
        is_like_mnist = 24 <= min(height, width) <= max(height, width) <= 32 and data.classes <= 10
        return "fast" if is_like_mnist else "general", "the images are handwriting"
    if height * width < _LEAST_SIDE**2 or channels not in (1, 3):
        return "general", f"images of {height}×{width}×{channels} are no photographs"
    if height * width <= _TINY_SIDE**2 and data.count > _MOST_TINY:
        return "general", f"{data.count:,} tiny images are enough to learn from nothing, quickly"
    if not may_be_pretrained:
        return "general", "the options that you gave are for training from nothing"
    return "photos", f"pretrained features do best on {data.count:,} images of this size"

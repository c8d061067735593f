"""A recipe's data and `Config`. The recipes are pure; whatever they need is read here."""

from dataclasses import replace
from typing import Any

from jaxcnn.api.transfer import data_to_resume
from jaxcnn.config import Config
from jaxcnn.data.dataset import Dataset
from jaxcnn.data.info import DatasetInfo
from jaxcnn.data.load import load_data
from jaxcnn.data.preprocess import BILINEAR
from jaxcnn.data.storage import chunks
from jaxcnn.errors import DataError, Error
from jaxcnn.files import PathLike, as_path
from jaxcnn.recipes import choose_recipe, find_recipe, transfer
from jaxcnn.run.saving import load
from jaxcnn.zoo import backbone_at


def recipe(
    name: str | None, data: Dataset | None = None, *, finetune: bool = False, **options: Any
) -> Config:
    """The `Config` of a recipe.

    Args:
        name: One of `RECIPES`. With None, it is chosen to suit the data or `init_from`.
        data: What the recipe is fitted to. Default: the data that it was made for.
        finetune: Whether to train all the layers that the recipe would freeze.
        **options: Any fields of `Config`, which override the recipe's.

    >>> config = recipe("conv9x9", epochs=1)
    >>> config.epochs, config.momentum
    (1, 0.95)
    """
    info = find_recipe(name).made_for if data is None else DatasetInfo.of(data)
    config = find_recipe(name or choose_recipe(info)).build(info)
    source = options.pop("init_from", None) or config.init_from
    if not source:
        if finetune:
            raise Error("There is nothing to fine-tune; add --init_from=RUN or --recipe=resnet18.")
        return config.override(**options)
    # An absolute path, so that a run's flags repeat it from any folder.
    backbone = backbone_at(source)
    source = str(source if backbone and source == backbone.hub_name else as_path(source).resolve())
    model = options.get("model")
    if model is None and backbone:
        model = transfer.with_new_head(backbone.build(info.shape, 1000), info.classes)
    elif model is None:
        origin = load(source)
        fits = len(origin.classes) == info.classes
        model = origin.model if fits else transfer.with_new_head(origin.model, info.classes)
    if name and not config.init_from:  # The recipe was named for its schedule.
        return replace(config, model=model, init_from=source).override(**options)
    freeze = None if finetune else config.freeze
    freeze = replace(config, freeze=options.get("freeze", freeze)).freeze
    return transfer.continuing(model, source, info, freeze).override(**options)


def load_data_for(
    recipe: str | None,
    source: PathLike | None = None,
    *,
    init_from: PathLike | None = None,
    validation: float = 0.0,
    resume_from: PathLike | None = None,
    **options: Any,
) -> Dataset:
    """Load data as `jaxcnn train` does, with pictures prepared as any initial weights expect.

    Args:
        recipe: One of `RECIPES`, or None.
        source: As for `load_data`. Default: the recipe's own data.
        init_from: The run whose weights training starts from. Default: the recipe's.
        validation: A fraction of the training images to hold out in place of the test images.
        resume_from: The folder of an unfinished run, whose split is to be kept.
        **options: The keywords of `load_data`.
    """
    chosen = find_recipe(recipe)
    if (source := chosen.data if source is None else source) is None:
        raise DataError(f"The recipe {recipe} has no data of its own; pass --data.")
    origin = init_from or chosen.build(chosen.made_for).init_from
    if origin and options.get("image_size") is None:
        if backbone := backbone_at(origin):
            options["image_size"] = backbone.side
        else:
            options["like"] = replace(load(origin).preprocess, resampling=BILINEAR)
    data = load_data(source, **options)
    if all((part == data.train.images[0]).all() for part in chunks(data.train.images)):
        raise DataError(
            f"{source}: The pictures all look alike: each has the same pixels at "
            f"{data.shape[0]}×{data.shape[1]}, so there is nothing to learn. Check the files."
        )
    data = data.for_validation(validation) if validation else data
    return data_to_resume(as_path(resume_from), data) if resume_from else data

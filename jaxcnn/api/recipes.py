"""A recipe's data and `Config`. The recipes are pure; whatever they need is read here."""

from dataclasses import replace
from typing import Any

from jaxcnn.api.transfer import data_to_resume
from jaxcnn.config import Config
from jaxcnn.data.dataset import Dataset
from jaxcnn.data.info import DatasetInfo
from jaxcnn.data.load import load_data
from jaxcnn.data.preprocess import BILINEAR, JPEG_DRAFT
from jaxcnn.data.storage import chunks
from jaxcnn.errors import DataError, Error
from jaxcnn.files import PathLike, as_path
from jaxcnn.recipes import choose_recipe, find_recipe, transfer
from jaxcnn.run.saving import load
from jaxcnn.zoo import backbone_at, find_backbone


def recipe(
    name: str | None,
    data: Dataset | None = None,
    *,
    backbone: str | None = None,
    finetune: bool = False,
    **options: Any,
) -> Config:
    """The `Config` of a recipe.

    Args:
        name: One of `RECIPES`. With None, it is chosen to suit the data or `init_from`.
        data: What the recipe is fitted to. Default: the data that it was made for.
        backbone: One of `BACKBONES`, to put a new head on. With no `name`, it is frozen.
        finetune: Whether to train all the layers that the recipe would freeze.
        **options: Any fields of `Config`, which override the recipe's.

    >>> config = recipe("conv9x9", epochs=1)
    >>> config.epochs, config.momentum
    (1, 0.95)
    """
    name = name or (backbone and "resnet18")  # Its schedule suits any backbone.
    info = find_recipe(name).made_for if data is None else DatasetInfo.of(data)
    config = find_recipe(name or choose_recipe(info)).build(info)
    source = _origin(options.pop("init_from", None), backbone) or config.init_from
    if not source:
        if finetune:
            raise Error("There is nothing to fine-tune; add --init_from=RUN or --backbone=NAME.")
        return config.override(**options)
    # An absolute path, so that a run's flags repeat it from any folder.
    found = backbone_at(source)
    source = str(source if found and source == found.hub_name else as_path(source).resolve())
    model = options.get("model")
    if model is None and found:
        model = transfer.with_new_head(found.build(info.shape), info.classes)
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
    backbone: str | None = None,
    init_from: PathLike | None = None,
    validation: float = 0.0,
    resume_from: PathLike | None = None,
    **options: Any,
) -> Dataset:
    """Load data as `jaxcnn train` does, with pictures prepared as any initial weights expect.

    Args:
        recipe: One of `RECIPES`, or None.
        source: As for `load_data`. Default: the recipe's own data.
        backbone: The one of `BACKBONES` that is to be trained on.
        init_from: The run whose weights training starts from. Default: the recipe's.
        validation: A fraction of the training images to hold out in place of the test images.
        resume_from: The folder of an unfinished run, whose split is to be kept.
        **options: The keywords of `load_data`.
    """
    chosen = find_recipe(recipe or (backbone and "resnet18"))
    if (source := chosen.data if source is None else source) is None:
        raise DataError(f"{backbone or recipe} has no data of its own; pass --data.")
    origin = _origin(init_from, backbone) or chosen.build(chosen.made_for).init_from
    if origin and options.get("image_size") is None:
        if found := backbone_at(origin):
            options["image_size"] = found.side
        else:
            like = load(origin).preprocess
            is_outdated = like.resampling == JPEG_DRAFT
            options["like"] = replace(like, resampling=BILINEAR) if is_outdated else like
    data = load_data(source, **options)
    if all((part == data.train.images[0]).all() for part in chunks(data.train.images)):
        raise DataError(
            f"{source}: The pictures all look alike: each has the same pixels at "
            f"{data.shape[0]}×{data.shape[1]}, so there is nothing to learn. Check the files."
        )
    data = data.for_validation(validation) if validation else data
    return data_to_resume(as_path(resume_from), data) if resume_from else data


def _origin(init_from: PathLike | None, backbone: str | None) -> PathLike | None:
    """Where the initial weights are. If both are given, `init_from` must hold that backbone."""
    if backbone is None:
        return init_from
    wanted = find_backbone(backbone)
    if init_from and backbone_at(init_from) is not wanted:
        raise Error(f"{init_from} does not hold timm's weights for {backbone}.")
    return init_from or wanted.hub_name

"""A recipe's data and `Config`. The recipes are pure; whatever they need is read here."""

import logging
from dataclasses import replace
from functools import cache
from math import prod
from typing import Any

from jaxcnn.api.transfer import data_to_resume
from jaxcnn.config import DEFAULTS, STEP_OPTIONS, Config
from jaxcnn.data.dataset import Dataset
from jaxcnn.data.info import DatasetInfo
from jaxcnn.data.load import IMAGE_SIZE, load_data
from jaxcnn.data.preprocess import BILINEAR, JPEG_DRAFT, Preprocess, Size
from jaxcnn.data.storage import chunks
from jaxcnn.errors import DataError, Error, RunError
from jaxcnn.files import PathLike, as_path
from jaxcnn.layers import Layer
from jaxcnn.model.backbone import pools_stages
from jaxcnn.recipes import best_recipe, find_recipe, transfer
from jaxcnn.run.saving import load
from jaxcnn.zoo import BACKBONES, backbone_at, find_backbone

log = logging.getLogger(__name__)

_PHOTOS_BACKBONE = BACKBONES[transfer.PHOTOS_BACKBONE]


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
        backbone: One of `BACKBONES`, to put a new head on. With no `name`, as `photos` does.
        finetune: Whether to train the backbone too.
        **options: Any fields of `Config`, which override the recipe's.

    >>> config = recipe("conv9x9", epochs=1)
    >>> config.epochs, config.momentum
    (1, 0.95)
    """
    is_pretrained = backbone or options.get("init_from")
    if data is None:
        info = find_recipe(name or (backbone and "photos")).made_for
    else:
        info = DatasetInfo.of(data)
    chosen = name or (
        "general" if is_pretrained else _choose(info, options | {"finetune": finetune}, tell=True)
    )
    config = find_recipe(chosen).build(info)
    source = _origin(options.pop("init_from", None), backbone) or config.init_from
    if not source:
        if finetune:
            raise Error("There is nothing to fine-tune; add --init_from=RUN or --backbone=NAME.")
        return config.override(**options)
    has_own_schedule = bool(name) and not config.init_from
    source, model = _source_and_model(source, info, options.get("model"), not has_own_schedule)
    if has_own_schedule:
        return replace(config, model=model, init_from=source).override(**options)
    freeze = "body" if (config.init_from or backbone) and not finetune else None
    freeze = replace(config, freeze=options.get("freeze", freeze)).freeze
    if not pools_stages(model):
        return transfer.continuing(model, source, info, freeze).override(**options)
    if finetune or ("freeze" in options and freeze != "body"):
        return transfer.finetuning(model, source, info).override(**options)
    config = transfer.solving(model, source, info)
    # Options of the steps would have no effect without any, unless they only repeat the recipe's.
    if any(options[x] != getattr(config, x) for x in options.keys() & STEP_OPTIONS):
        config = replace(config, epochs=transfer.HEAD_EPOCHS)
    return config.override(**options)


def choose_recipe(data: Dataset | DatasetInfo, **options: Any) -> str:
    """The name of the recipe that is used when none is named.

    Digits like MNIST's get `fast`, many tiny images `general`, and other pictures `photos`. If the
    weights for that are not at hand, this fetches them, and gives `general` if it cannot.

    Args:
        data: The images, as from `load_data_for`.
        **options: As for `recipe`. A model rules out `photos`, and so does an option of gradient
            descent without `finetune`.
    """
    return _choose(data if isinstance(data, DatasetInfo) else DatasetInfo.of(data), options)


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
        recipe: One of `RECIPES`, or None for the one that `choose_recipe` gives.
        source: As for `load_data`. Default: the recipe's own data.
        backbone: The one of `BACKBONES` that is to be trained on.
        init_from: The run whose weights training starts from. Default: the recipe's.
        validation: A fraction of the training images to hold out in place of the test images.
        resume_from: The folder of an unfinished run, whose split is to be kept.
        **options: The keywords of `load_data`, and any options for `choose_recipe`.
    """
    overrides = {name: options.pop(name) for name in (*DEFAULTS, "finetune") if name in options}
    chosen = find_recipe(recipe or (backbone and "photos"))
    if (source := chosen.data if source is None else source) is None:
        raise DataError(f"{backbone or recipe} has no data of its own; pass --data.")
    origin = _origin(init_from, backbone) or chosen.build(chosen.made_for).init_from
    may_be_photos = not (recipe or origin) and _allow_photos(overrides)
    like = None
    if options.get("image_size") is None and (origin or may_be_photos):
        like = _form_for(origin or _PHOTOS_BACKBONE.hub_name)

    def read(**like: Any) -> Dataset:
        data = load_data(source, **like | options)
        if all((part == data.train.images[0]).all() for part in chunks(data.train.images)):
            raise DataError(
                f"{source}: The pictures all look alike: each has the same pixels at "
                f"{data.shape[0]}×{data.shape[1]}, so there is nothing to learn. Check the files."
            )
        return data.for_validation(validation) if validation else data

    data = read(like=like)
    is_too_large = like and data.decoded_with and prod(data.shape[:2]) > IMAGE_SIZE**2
    if may_be_photos and is_too_large and choose_recipe(data) != "photos":
        data = read()
    return data_to_resume(as_path(resume_from), data) if resume_from else data


def _choose(info: DatasetInfo, options: dict[str, Any], tell: bool = False) -> str:
    name, reason = best_recipe(info, _allow_photos(options))
    level = logging.INFO
    if name == "photos" and (problem := _fetch_weights()):
        name, level = "general", logging.WARNING
        reason = f"the weights for the more accurate recipe photos are missing. {problem}"
    if tell and "model" not in options:
        log.log(level, f"Chose the recipe {name}, since {reason.removesuffix('.')}.")
    return name


def _allow_photos(options: dict[str, Any]) -> bool:
    has_steps = bool(options.keys() & STEP_OPTIONS)
    return "model" not in options and (options.get("finetune") or not has_steps)


@cache  # Without a network, each try takes a while.
def _fetch_weights() -> str | None:
    """What went wrong, if anything."""
    try:
        _PHOTOS_BACKBONE.download()
    except RunError as error:
        return str(error)
    return None


def _form_for(origin: PathLike) -> Preprocess | Size:
    """How to prepare pictures for these initial weights."""
    if backbone := backbone_at(origin):
        return Size(backbone.side, standard=True)
    like = load(origin).preprocess
    return replace(like, resampling=BILINEAR) if like.resampling == JPEG_DRAFT else like


def _source_and_model(
    source: PathLike, info: DatasetInfo, model: Layer | None, is_solved: bool
) -> tuple[str, Layer]:
    """The initial weights by a name that works from any folder; and their model, for this data."""
    backbone = backbone_at(source)
    source = str(source if backbone and source == backbone.hub_name else as_path(source).resolve())
    if model is not None:
        return source, model
    if backbone and is_solved:
        return source, backbone.with_pooled_stages(info.shape, info.classes)
    if backbone:
        return source, transfer.with_new_head(backbone.build(info.shape), info.classes)
    origin = load(source)
    fits = len(origin.classes) == info.classes
    return source, origin.model if fits else transfer.with_new_head(origin.model, info.classes)


def _origin(init_from: PathLike | None, backbone: str | None) -> PathLike | None:
    """Where the initial weights are. If both are given, `init_from` must hold that backbone."""
    if backbone is None:
        return init_from
    wanted = find_backbone(backbone)
    if init_from and backbone_at(init_from) is not wanted:
        raise Error(f"{init_from} does not hold timm's weights for {backbone}.")
    return init_from or wanted.hub_name

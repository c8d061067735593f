"""What `train` and `sweep` share: from their flags to data, a config and a folder."""

import itertools
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import jaxcnn as jc
from jaxcnn.cli.flags import GroupColumn, Handwriting, LabelColumn, Labels, Text, pick
from jaxcnn.errors import UsageError, did_you_mean_path
from jaxcnn.files import as_path, naming, quoted
from jaxcnn.options import one_of, options_of

log = logging.getLogger(__name__)

Recipe = Annotated[Text, one_of(*jc.RECIPES), "Named options. By default one suits the data."]
Backbone = Annotated[Text, one_of(*jc.BACKBONES), "The pretrained network whose features to use."]
_NAMES = "mnist-mini (the default), digits5x5, mnist, fashion-mnist or cifar10"


def read_job(
    recipe: Recipe = None,
    backbone: Backbone = None,
    data: Annotated[Text, f"A folder, an archive or a file; or {_NAMES}."] = None,
    out: Annotated[Text, "The folder to save in. Default: a new one in runs."] = None,
    resume: Annotated[bool, "Go on with the unfinished training in --out."] = False,
    validation: Annotated[float, "Hold out this fraction of the training images to score on."] = 0,
    image_size: Annotated[int | None, "n caps a picture's area at n² pixels."] = None,
    handwriting: Handwriting = None,
    labels: Labels = None,
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    finetune: Annotated[bool, "Train the pretrained backbone too, which takes minutes."] = False,
    for_sweep: bool = False,
    **flags: Any,
) -> tuple[str, jc.Config, jc.Dataset]:
    """A name for the job, its config and its data."""
    options = pick(flags, jc.Config)
    deciding: dict[str, Any] = {"finetune": finetune} | options
    # A sweep varies the learning rate, which bears on the choice of a recipe.
    deciding |= {"learning_rate": None} if for_sweep else {}
    dataset = jc.load_data_for(
        recipe, data, backbone=backbone, validation=validation, resume_from=out if resume else None,
        image_size=image_size, handwriting=handwriting, labels=labels, label_column=label_column,
        group_column=group_column, **deciding,
    )  # fmt: skip
    if for_sweep and dataset.val is None:
        dataset = dataset.for_validation(0.1)
    if resume and not (recipe or backbone) and "model" in jc.load_settings(out or ""):
        return "resumed", jc.Config(**options), dataset
    if backbone or recipe or "init_from" in options:
        name = backbone or recipe or "continued"
    else:
        name = jc.choose_recipe(dataset, **deciding)
        recipe = name if for_sweep else None
    config = jc.recipe(recipe, dataset, backbone=backbone, finetune=finetune, **options)
    if "model" in options and not (recipe or config.init_from):
        rate = f"{config.optimizer} at a rate of {config.learning_rate:g}"
        log.info(f"Training with {rate}. Options that you did not give are the recipe {name}'s.")
    return name, config, dataset


def with_saved(flags: dict[str, Any]) -> dict[str, Any]:
    """With --resume, add the flags that the training in --out began with."""
    if not flags.get("resume"):
        return flags
    if not (out := flags.get("out")):
        raise UsageError("Say what to resume, with --out.")
    saved = {name: value for name, value in jc.load_settings(out).items() if value is not None}
    if not saved and not flags.keys() & {"recipe", "data", "model"}:
        raise jc.Error(f"{out}: There is nothing to resume here.{did_you_mean_path(as_path(out))}")
    if flags.keys() & {"recipe", "backbone"}:  # These give every option again, to be compared.
        saved = {name: saved[name] for name in saved.keys() - options_of(jc.Config)}
    elif "model" in saved:
        saved["model"] = jc.parse_model(saved["model"])
    return saved | flags


@contextmanager
def output_folder(verb: str, out: str | None, name: str) -> Iterator[Path]:
    """`out`, or else a new numbered folder, which is not left empty."""
    folder = as_path(out) if out else _new_folder(name)
    try:
        yield folder
    except KeyboardInterrupt as interruption:
        interruption.add_note(f"To go on: jaxcnn {verb} --resume --out={quoted(folder)}")
        raise
    finally:
        with suppress(OSError):
            for empty in () if out else (folder, folder.parent):
                empty.rmdir()


def _new_folder(name: str) -> Path:
    with naming(Path("runs")):
        Path("runs").mkdir(exist_ok=True)
        for number in itertools.count(1):
            # Making it is the test, so that commands that start together get different folders.
            with suppress(FileExistsError):
                (folder := Path("runs", f"{name}-{number}")).mkdir()
                break
    return folder

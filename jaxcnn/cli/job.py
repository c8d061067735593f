"""What `train` and `sweep` share: their flags, and from those the data, settings and folder."""

import itertools
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import jax
from absl import flags

import jaxcnn as jc
from jaxcnn.cli import tables
from jaxcnn.cli.arguments import UsageError
from jaxcnn.data.labels import listing
from jaxcnn.data.load import IMAGE_SIZE
from jaxcnn.data.sources import NAMES
from jaxcnn.data.storage import chunks
from jaxcnn.data.traits import Traits
from jaxcnn.errors import DataError
from jaxcnn.jobs.sweep import with_validation
from jaxcnn.jobs.train import estimate_seconds
from jaxcnn.model.sections import with_frozen
from jaxcnn.recipes import choose_recipe, find_recipe
from jaxcnn.recipes.transfer import load_data_for
from jaxcnn.runs.files import naming

log = logging.getLogger(__name__)

_DEFINE: dict[Any, Callable] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
}
_HELP = {
    "recipe": "One of `jaxcnn recipes`. Default: one that suits the data.",
    "data": f"A folder, archive or file, or {', '.join(NAMES)}. Default: mnist-mini.",
    "out": "The folder to save in. Default: runs/RECIPE-N.",
    "validation": "Score on this share of the training images, held out, not on the test set.",
    "image_size": f"Scale pictures down to about so many pixels a side. Default: {IMAGE_SIZE}.",
    "handwriting": "Redraw pictures as MNIST's digits are, or never. Default: as the data looks.",
    "finetune": "Train all the layers that the recipe would freeze.",
}


class Job(NamedTuple):
    name: str  # of the recipe
    config: jc.Config
    data: jc.Dataset


def define(values: flags.FlagValues) -> None:
    kinds = {"validation": float, "image_size": int, "handwriting": bool, "finetune": bool}
    described = [(name, kinds.get(name), text) for name, text in _HELP.items()]
    described += [(own.name, own.type, own.metadata["help"]) for own in fields(jc.Config)]  # type: ignore[misc]
    for name, kind, text in described:
        _DEFINE.get(kind, flags.DEFINE_string)(name, None, text, flag_values=values)
    tables.define(values)


def read(values: flags.FlagValues, for_sweep: bool = False) -> Job:
    given: dict[str, Any] = {own.name: values[own.name].value for own in fields(jc.Config)}
    given = {name: value for name, value in given.items() if value is not None}
    if "model" in given:
        given["model"] = jc.parse_model(given["model"])
    jc.Config(jc.Dense(1)).override(**given)  # A wrong setting should not wait for the data.
    data = with_validation(_data(values)) if for_sweep else _data(values)
    config = jc.recipe(values.recipe, data, finetune=bool(values.finetune), **given)
    name = values.recipe or ("continued" if config.init_from else choose_recipe(Traits.of(data)))
    return Job(name, config, data)


def announce(values: flags.FlagValues, job: Job, members: int = 1) -> None:
    name, config, data = job
    count, shape = len(data.train), "×".join(map(str, data.shape))
    classes = f"{len(data.classes)} classes: {listing(data.classes)}"
    log.info(f"{data.source}: {count:,} training images of {shape} in {classes}.")
    if values.model and not (values.recipe or config.init_from):
        rate = f"{config.optimizer} at a rate of {config.learning_rate:g}"
        log.info(f"Training with {rate}. Settings that you did not give are the recipe {name}'s.")
    elif not (values.recipe or config.init_from):
        log.info(f"Chose the recipe {name}. {find_recipe(name).description}")
    rows = jc.summarize(with_frozen(config.model, config.freeze), data.shape)
    parameters = sum(row.parameters for row in rows if not row.node.frozen)
    epochs = f"{config.epochs:g} epoch{'s' * (config.epochs != 1)}"
    time = _roughly(members * estimate_seconds(config, data))
    log.info(f"Training {parameters:,} parameters for {epochs} should take {time} once compiled.")
    is_photos = not config.init_from and not data.preprocess.pen and data.shape[-1] == 3
    if is_photos and Path(data.source).suffix != ".npz" and count < 500 * len(data.classes):
        log.info("With so few photographs, --recipe=resnet18 usually does far better.")


@contextmanager
def output_folder(out: str | None, name: str) -> Iterator[Path]:
    """`out`, or else a new numbered folder, which is not left empty."""
    if out:
        yield Path(out).expanduser()
        return
    with naming(Path("runs")):
        Path("runs").mkdir(exist_ok=True)
        for number in itertools.count(1):
            # Making it is the test, so that commands that start together get different folders.
            with suppress(FileExistsError):
                (folder := Path("runs", f"{name}-{number}")).mkdir()
                break
    try:
        yield folder
    finally:
        with suppress(OSError):
            folder.rmdir()
            folder.parent.rmdir()


def _data(values: flags.FlagValues) -> jc.Dataset:
    recipe = find_recipe(values.recipe)
    source = recipe.data if values.data is None else values.data
    if source is None:
        raise UsageError(f"The recipe {values.recipe} has no data of its own; pass --data.")
    origin = values.init_from or recipe.init_from
    data = load_data_for(
        origin, source, values.image_size, values.handwriting, **tables.read(values)
    )
    first = data.train.images[0]
    if all((part == first).all() for part in chunks(data.train.images)):
        raise DataError(
            f"{source}: The pictures all look alike: each has the same pixels at "
            f"{data.shape[0]}×{data.shape[1]}, so there is nothing to learn. Check the files."
        )
    return data.for_validation(values.validation) if values.validation else data


def _roughly(seconds: float) -> str:
    time = f"{seconds / 60:.0f} min" if seconds > 100 else f"{max(float(f'{seconds:.1g}'), 1):g} s"
    return f"about {time}" if jax.default_backend() == "cpu" else f"at most {time}"

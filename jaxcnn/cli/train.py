"""Train a network, print its test accuracy and save it.

Usage: jaxcnn train [--recipe=NAME] [--data=NAME|PATH] [--out=DIR] [--flagfile=FILE] [--FLAGS]

The recipe gives every setting that no flag does.
"""

import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from absl import flags

import jaxcnn as jc
from jaxcnn.cli.arguments import UsageError
from jaxcnn.cli.display import showing_progress
from jaxcnn.data.load import NAMES
from jaxcnn.recipes import find_recipe
from jaxcnn.runs import prepare_folder

_DEFINE: dict[Any, Callable] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
}


def define(values: flags.FlagValues) -> None:
    sources = f"{', '.join(NAMES)}, a folder of IDX files or an .npz file. Default: mnist-mini."
    held_out = "Hold out this share of the training images and score on it, not on the test set."
    flags.DEFINE_string("recipe", "fast", "One of `jaxcnn recipes`.", values)
    flags.DEFINE_string("data", None, sources, values)
    flags.DEFINE_string("out", None, "The folder for the run. Default: runs/RECIPE-N.", values)
    flags.DEFINE_float("validation", None, held_out, 0, 1, flag_values=values)
    for setting in fields(jc.Config):
        define_flag = _DEFINE.get(setting.type, flags.DEFINE_string)
        define_flag(setting.name, None, setting.metadata["help"], flag_values=values)


def run(values: flags.FlagValues) -> None:
    default_source = find_recipe(values.recipe).data
    source = default_source if values.data is None else values.data
    if source is None:
        raise UsageError(f"The recipe {values.recipe} has no data of its own; pass --data.")
    given: dict[str, Any] = {
        setting.name: values[setting.name].value for setting in fields(jc.Config)
    }
    given = {name: value for name, value in given.items() if value is not None}
    if "model" in given:
        given["model"] = jc.parse_model(given["model"])
    data = jc.load_data(source)
    if values.validation:
        data = data.for_validation(values.validation)
    config = jc.recipe(values.recipe, data, **given)
    parameters = sum(row.parameters for row in jc.summarize(config.model, data.shape))

    with _run_folder(values.out, values.recipe) as folder:
        print(
            f"Training {parameters:,} parameters on {len(data.train):,} images of {data.source} "
            f"for {config.epochs:g} epochs.",
            file=sys.stderr,
        )
        with showing_progress() as callback:
            trained = jc.train(config, data, callback)
        jc.save(trained, folder)
    print(f"Trained in {trained.seconds:.1f} s and saved in {folder}")
    if len(data.test):
        score = jc.evaluate(trained, data.test)
        split = "Validation" if data.validation else "Test"
        print(f"{split} accuracy: {score.accuracy:.2%} of {score.count:,} images")


@contextmanager
def _run_folder(out: str | None, recipe: str) -> Iterator[Path]:
    """A folder that is known to take a run before training starts, and is not left empty."""
    folder = Path(out).expanduser() if out else _new_folder(recipe)
    ours = not out or not folder.exists()
    prepare_folder(folder)
    try:
        yield folder
    finally:
        if ours:
            with suppress(OSError):
                folder.rmdir()


def _new_folder(recipe: str) -> Path:
    prepare_folder(Path("runs"))
    for number in itertools.count(1):
        # Making it is the test, so that commands that start together get different folders.
        with suppress(FileExistsError):
            (folder := Path("runs", f"{recipe}-{number}")).mkdir()
            break
    return folder

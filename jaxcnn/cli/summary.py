"""Show each layer's output shape, parameters and multiply-adds.

Usage: jaxcnn summary RUN | --recipe=NAME | --model=EXPR [--data=NAME|PATH]
"""

from absl import flags

import jaxcnn as jc
from jaxcnn.cli import tables
from jaxcnn.cli.arguments import UsageError
from jaxcnn.layers.base import Shape
from jaxcnn.recipes import find_recipe
from jaxcnn.recipes.transfer import load_data_for


def define(values: flags.FlagValues) -> None:
    shape = "An image's height,width,channels. Default: the data's, or else the recipe's."
    flags.DEFINE_string("recipe", None, "One of `jaxcnn recipes`. Default: as for train.", values)
    flags.DEFINE_string("model", None, "The network, as for train.", values)
    flags.DEFINE_string("data", None, "Fit the recipe and the input to this data.", values)
    flags.DEFINE_string("input_shape", None, shape, values)
    tables.define(values)


def run(values: flags.FlagValues, folder: str | None = None) -> None:
    print(jc.summarize(*_subject(values, folder)))


def _subject(values: flags.FlagValues, folder: str | None) -> tuple[jc.Layer, Shape]:
    if folder is not None:
        if any(values[name].present for name in values):
            raise UsageError("Give a run or flags, not both.")
        trained = jc.load(folder)
        return trained.model, trained.input_shape
    name, recipe = values.recipe, find_recipe(values.recipe)
    data = (
        None
        if values.data is None
        else load_data_for(recipe.init_from, values.data, **tables.read(values))
    )
    model = jc.recipe(name, data).model if values.model is None else jc.parse_model(values.model)
    if values.input_shape is None:
        return model, (data or recipe.made_for).shape
    try:
        height, width, channels = map(int, values.input_shape.split(","))
    except ValueError:
        raise UsageError(f"--input_shape is like 28,28,1, not {values.input_shape}.") from None
    return model, (height, width, channels)

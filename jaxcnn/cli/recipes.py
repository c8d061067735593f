"""List the recipes, or print one as a flagfile.

Usage: jaxcnn recipes [NAME]
"""

from absl import flags

from jaxcnn.cli.display import print_table
from jaxcnn.recipes import RECIPES, recipe
from jaxcnn.training.run import flag_lines


def define(values: flags.FlagValues) -> None:
    pass


def run(values: flags.FlagValues, name: str | None = None) -> None:
    if name is None:
        rows = [(name, found.description) for name, found in RECIPES.items()]
        print_table(rows, "<<")
    else:
        print(*flag_lines({"recipe": name} | vars(recipe(name))), sep="\n")

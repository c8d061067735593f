"""List the recipes, or print one as a flagfile.

Usage: jaxcnn recipes [NAME]
"""

from absl import flags

from jaxcnn.inference.flag_lines import flag_lines
from jaxcnn.recipes import RECIPES, recipe
from jaxcnn.tables import format_table


def define(values: flags.FlagValues) -> None:
    pass


def run(values: flags.FlagValues, name: str | None = None) -> None:
    if name is None:
        rows = [(name, found.description) for name, found in RECIPES.items()]
        print(format_table(rows, "<<"))
    else:
        print(*flag_lines({"recipe": name} | vars(recipe(name))), sep="\n")

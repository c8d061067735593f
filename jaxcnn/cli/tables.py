"""The flags that say where the labels are, for data that can be read in several ways."""

from typing import Any

from absl import flags

HELP = {
    "labels": "The table with the labels; or folders, subfolders or names. Default: as found.",
    "label_column": "The table's column with the labels, or one-hot columns as A,B,C.",
    "group_column": "A column, such as a patient's id, whose rows stay on one side of the split.",
}


def define(values: flags.FlagValues) -> None:
    for name, text in HELP.items():
        flags.DEFINE_string(name, None, text, values)


def read(values: flags.FlagValues) -> dict[str, Any]:
    """As keywords of `load_data` and `evaluate`."""
    return {name: values[name].value for name in HELP}

"""Settings as the lines of a flagfile, in which a run says how it was trained."""

from collections.abc import Iterable
from typing import Any


def flag_lines(settings: dict[str, Any]) -> tuple[str, ...]:
    """Settings as the lines of a flagfile; those without a value are left out.

    >>> flag_lines({"epochs": 3, "shuffle": False, "data": None})
    ('--epochs=3', '--noshuffle')
    """
    return tuple(
        f"--{'' if value else 'no'}{name}" if isinstance(value, bool) else f"--{name}={value}"
        for name, value in settings.items()
        if value is not None
    )


def flag_values(lines: Iterable[str]) -> dict[str, str]:
    """The inverse, as text.

    >>> flag_values(["--epochs=3", "--noshuffle", "# a comment"])
    {'epochs': '3', 'shuffle': 'False'}
    """
    values = {}
    for name, equals, value in (line[2:].partition("=") for line in lines if line.startswith("--")):
        switch = name.removeprefix("no")
        values[name if equals else switch] = value if equals else str(switch == name)
    return values

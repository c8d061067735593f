"""Options that describe and check themselves, for layers, `Config` and the command's flags.

An option is a parameter or a dataclass field whose `Annotated` type carries a `Rule`, a help text,
or both: `epochs: Annotated[Positive, "Passes over the training images."]`.
"""

import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from jaxcnn.errors import Error

_LARGEST = 2_000_000_000  # It fits into 32 bits.


class Rule(NamedTuple):
    holds: Callable[[Any], object]
    expected: str  # completes the sentence "It must be ..."
    choices: tuple[str, ...] = ()  # to suggest after a slip


class Option(NamedTuple):
    type: Any
    help: str
    rule: Rule | None


def is_whole(value: Any, least: int, most: int = _LARGEST) -> bool:
    return type(value) is int and least <= value <= most


def whole(least: int, most: int = _LARGEST) -> Rule:
    limit = "2 billion" if most == _LARGEST else f"{most:,}"
    return Rule(lambda x: is_whole(x, least, most), f"a whole number from {least} to {limit}")


def number(holds: Callable[[float], bool], expected: str) -> Rule:
    return Rule(lambda x: type(x) in (int, float) and abs(x) < 3e38 and holds(x), expected)


def one_of(*names: str, also: Callable[[Any], bool] = lambda x: False) -> Rule:
    """One of the names, or any value that `also` accepts."""
    expected = f"{', '.join(names[:-1])} or {names[-1]}"
    return Rule(lambda x: also(x) or x in names, expected, names)


NOT_NEGATIVE = number(lambda x: x >= 0, "a number from 0 up")
POSITIVE = number(lambda x: x > 0, "a number above 0")
Number = Annotated[float, number(lambda x: True, "a number")]
Count = Annotated[int, whole(1)]
Positive = Annotated[float, POSITIVE]
NonNegative = Annotated[float, NOT_NEGATIVE]
Fraction = Annotated[float, number(lambda x: 0 <= x < 1, "a number from 0 to below 1")]
UpToOne = Annotated[float, number(lambda x: 0 <= x <= 1, "a number from 0 to 1")]
Switch = Annotated[bool, Rule(lambda x: x in (True, False), "True or False")]


def options_of(function: Callable) -> dict[str, Option]:
    """The parameters of a function, or the fields of a dataclass, that have a help text."""
    options = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if text := _note(parameter.annotation, str):
            kind, rule = get_args(parameter.annotation)[0], _note(parameter.annotation, Rule)
            options[name] = Option((*get_args(kind), kind)[0], text, rule)
    return options


def check_fields(instance: Any, error: type[Error] = Error, prefix: str = "") -> None:
    """Make a frozen dataclass's values hashable Python literals, and hold each to its rule."""
    for field in fields(instance):
        object.__setattr__(instance, field.name, value := _literal(getattr(instance, field.name)))
        is_unset = value is None is field.default  # Its type is then like `Size | None`.
        kind = get_args(field.type)[0] if get_origin(field.type) is Union else field.type
        if not is_unset and (rule := _note(kind, Rule)) and not rule.holds(value):
            raise error(f"{prefix}{field.name} must be {rule.expected}, not {value!r}.")


def flag_lines(settings: dict[str, Any]) -> tuple[str, ...]:
    """Write settings as the lines of a flagfile.

    >>> flag_lines({"epochs": 3, "shuffle": False, "data": None})
    ('--epochs=3', '--noshuffle')
    """
    in_python = [name for name in ("optimizer", "loss") if settings.get(name, "") is None]
    notes = [f"# The {x} was given in Python; add its flags to repeat the run." for x in in_python]
    given = {name: x for name, x in settings.items() if x is not None and name != "fingerprints"}
    return *notes, *map(_flag, given, given.values())


def _flag(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no{name}"
    return f"--{name}={','.join(map(str, value)) if isinstance(value, list | tuple) else value}"


def _note(annotation: Any, kind: type) -> Any:
    return next((x for x in getattr(annotation, "__metadata__", ()) if isinstance(x, kind)), None)


def _literal(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    # An optax optimiser is a tuple too, of functions.
    is_list = isinstance(value, list | tuple | range) and not any(map(callable, value))
    return tuple(map(_literal, value)) if is_list else value

"""The errors that a user can mend. Each says what is wrong and what to do."""

import difflib
from collections.abc import Collection, Iterator
from contextlib import contextmanager


class Error(ValueError):
    """The base of them all; the command prints it without a traceback."""


class ModelError(Error):
    """A model is written wrongly, or does not fit its input or its classes."""


class DataError(Error):
    """Images or labels are missing, damaged or of the wrong form."""


class RunError(Error):
    """A run cannot be saved or opened."""


class DivergenceError(Error):
    """The loss stopped being finite."""


def suggestion(name: str, known: Collection[str]) -> str:
    """What to say after a name that is not among the `known` ones.

    >>> suggestion("relu", ["Relu", "Tanh"]), suggestion("Flatten", ["Relu", "Tanh"])
    ('Did you mean Relu?', 'There are Relu, Tanh.')
    """
    by_lower_case = {own.lower(): own for own in known}
    close = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.7)
    return f"Did you mean {by_lower_case[close[0]]}?" if close else f"There are {', '.join(known)}."


def require_one_of(name: str, known: Collection[str], kind: str) -> None:
    if name not in known:
        raise Error(f"There is no {kind} {name!r}. {suggestion(str(name), known)}")


@contextmanager
def needing(packages: str) -> Iterator[None]:
    """Around the import of the optional `packages`."""
    try:
        yield
    except ModuleNotFoundError:
        raise Error(f"An optional package is missing: pip install {packages}") from None

"""The errors that a user can mend. Each says what is wrong and what to do."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from jaxcnn.hints import suggestion
from jaxcnn.tables import printable_lines


class Error(ValueError):
    """The base of them all; the command prints it without a traceback."""

    def __str__(self) -> str:
        return printable_lines(super().__str__())


class ModelError(Error):
    """A model is written wrongly, or does not fit its input or its classes."""


class DataError(Error):
    """Images or labels are missing, damaged or of the wrong form."""


class RunError(Error):
    """A run cannot be saved or opened."""


class DivergenceError(Error):
    """The loss stopped being finite."""


def require_one_of(name: str, known: Collection[str], kind: str) -> None:
    if name not in known:
        raise Error(f"There is no {kind} {name!r}. {suggestion(str(name), known)}")


def require_type(value: object, kind: type, example: str) -> None:
    if not isinstance(value, kind):
        raise Error(f"Give a {kind.__name__}, such as {example}, not a {type(value).__name__}.")


@contextmanager
def needing(packages: str) -> Iterator[None]:
    """Around the import of the optional `packages`."""
    try:
        yield
    except ModuleNotFoundError:
        raise Error(f"An optional package is missing: pip install {packages}") from None

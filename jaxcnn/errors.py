"""The errors that a user can mend. Each says what is wrong and what to do."""

from collections.abc import Iterator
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


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Around the import of an optional package."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise Error(
            f'This needs the package {error.name}. In jaxcnn\'s folder: pip install ".[{extra}]"'
        ) from None

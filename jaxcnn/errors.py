"""The errors that a user can mend, and the hints that tell how."""

import difflib
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_CONTROL = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# What MATLAB, Keras and PyTorch call things, where the spelling gives no clue.
_OTHER_NAMES = {
    "MeanPool": ("avgpool", "averagepool"),
    "GlobalMeanPool": ("globalavgpool", "globalaveragepool", "adaptiveavgpool"),
    "Dense": ("linear", "fullyconnected"),
    "Silu": ("swish",),
    "Gate": ("squeezeexcit",),
    "DropPath": ("stochasticdepth",),
    "learning_rate": ("lr", "alpha"),
    "evaluate": ("test",),
    "conv9x9": ("mnistconv",),
}
_NEEDLESS = {"flatten": "Dense flattens its input", "softmax": "the loss and predict apply it"}


class Error(ValueError):
    """The base of them all; the command prints it without a traceback."""

    def __str__(self) -> str:
        return "\n".join(map(printable, super().__str__().split("\n")))


class ModelError(Error):
    """A model is written wrongly, or does not fit its input or its classes."""


class DataError(Error):
    """Images or labels are missing, damaged or of the wrong form."""


class FileError(DataError):
    """Its message begins with the name of the file that is at fault."""


class UsageError(Error):
    """The command line is wrong."""


class RunError(Error):
    """A run cannot be saved or opened."""


class DivergenceError(Error):
    """The loss stopped being finite."""


def unreadable(complaints: list[str]) -> DataError:
    heading = f"{len(complaints):,} files cannot be read. Mend or remove them:"
    return (
        DataError("\n  ".join([heading, *complaints])) if complaints[1:] else FileError(*complaints)
    )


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


@contextmanager
def watching_memory() -> Iterator[None]:
    """Report a failed allocation, whether NumPy's or JAX's, as an `Error`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        code = getattr(error, "error_code_string", None)
        if not (isinstance(error, MemoryError) or code == "RESOURCE_EXHAUSTED"):
            raise
        raise Error("Memory ran out. Try a smaller model, batch size or image size.") from None


def printable(text: str) -> str:
    r"""Spell out control characters, which a terminal would obey, and undecodable bytes.

    >>> print(printable("\x1b[2Jcat"))
    \x1b[2Jcat
    """
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def suggestion(name: str, known: Collection[str]) -> str:
    """What to say after a name that is not among the `known` ones.

    >>> suggestion("AvgPool2d", ["MaxPool", "MeanPool"]), suggestion("Elu", ["Dense", "Tanh"])
    ('Did you mean MeanPool?', 'There are Dense, Tanh.')
    """
    if reason := _NEEDLESS.get(_plain(name)):
        return f"Leave it out: {reason}."
    return did_you_mean(name, known).lstrip() or f"There are {', '.join(known)}."


def did_you_mean(name: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence to append, or nothing if no name is close."""
    spellings = {_plain(word): own for own in known for word in (*_OTHER_NAMES.get(own, ()), own)}
    wanted = _plain(name)
    alike = [own for own in spellings if _is_prefix(own, wanted) or _is_prefix(wanted, own)]
    close = difflib.get_close_matches(wanted, alike or spellings, n=1, cutoff=0 if alike else 0.75)
    return f" Did you mean {prefix}{spellings[close[0]]}?" if close else ""


def did_you_mean_path(path: Path, others: Iterable[str] = ()) -> str:
    """As `did_you_mean`, among the path's neighbours and, if it is a bare name, `others`."""
    try:
        names = {own.name for own in path.parent.iterdir()} - {path.name}
    except OSError:
        return ""
    folder = str(path).removesuffix(path.name)
    return did_you_mean(path.name, [*(() if folder else others), *sorted(names)], folder)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _is_prefix(part: str, whole: str) -> bool:
    return len(part) > 2 and whole.startswith(part)

"""What someone may have meant by a name or a path that does not exist."""

import difflib
import re
from collections.abc import Collection, Iterable
from pathlib import Path

# What MATLAB, Keras and PyTorch call things, where the spelling gives no clue.
_OTHER_NAMES = {
    "MeanPool": ("avgpool", "averagepool"),
    "GlobalMeanPool": ("globalavgpool", "globalaveragepool", "adaptiveavgpool"),
    "Dense": ("linear", "fullyconnected"),
    "learning_rate": ("lr", "alpha"),
    "evaluate": ("test",),
    "conv9x9": ("mnistconv",),
}
_NEEDLESS = {"flatten": "Dense flattens its input", "softmax": "the loss and predict apply it"}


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
    alike = [own for own in spellings if _is_start(own, wanted) or _is_start(wanted, own)]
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


def _is_start(part: str, whole: str) -> bool:
    return len(part) > 2 and whole.startswith(part)

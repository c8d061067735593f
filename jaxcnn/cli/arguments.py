"""A verb's flags, in an absl `FlagValues` of its own, from the command line and flagfiles."""

import inspect
import itertools
import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

from absl import flags

from jaxcnn.errors import Error
from jaxcnn.hints import did_you_mean, did_you_mean_path

_FLAG_LINE = re.compile(r"""(--?\w+)(?:(?:\s*=\s*|\s+)(["']?)(.*)\2)?""")


class UsageError(Error):
    """The command line is wrong."""


def parse(verb: ModuleType, arguments: Iterable[str]) -> tuple[flags.FlagValues, list[str]]:
    """The verb's flags, and the positional arguments for its `run`."""
    values = _defined(verb)
    usage = str(verb.__doc__).splitlines()[2]
    try:
        _, *positional = values(["jaxcnn", *_respelled(_with_flagfiles(arguments, ()))])
    except flags.Error as error:
        raise UsageError(f"{_problem(error, values)}\n{usage}\n--help lists the flags.") from None
    try:
        inspect.signature(verb.run).bind(values, *positional)
    except TypeError as error:
        if "missing" in str(error):
            problem = f"{usage.split()[3 + len(positional)].rstrip('.')} is missing."
        else:
            problem = f"Cannot use {positional[-1]!r} here. Write --flag=value, and quote spaces."
        raise UsageError(f"{problem}\n{usage}") from None
    return values, positional


def describe_flags(verb: ModuleType) -> str:
    values = _defined(verb)
    lines = []
    for flag in map(values.__getitem__, values):
        name = f"--[no]{flag.name}" if flag.boolean else f"--{flag.name}"
        default = f" Default: {flag.default}." if flag.default else ""
        indent = {"initial_indent": f"  {name:22}", "subsequent_indent": " " * 24}
        lines += textwrap.wrap(flag.help + default, 100, **indent)  # type: ignore[arg-type]
    return "\n".join(lines)


def _problem(error: flags.Error, values: flags.FlagValues) -> str:
    """absl would quote Python's own errors, and suggest --cutout for --output."""
    if isinstance(error, flags.UnrecognizedFlagError):
        known = [*values, *(f"no{name}" for name in values if values[name].boolean)]
        return f"There is no flag --{error.flagname}.{did_you_mean(error.flagname, known, '--')}"
    if not (match := re.match(r"flag --(\w+)=(.*?): ", str(error))):
        return f"{error}."
    name, value = match.groups()
    if values[name].boolean:
        return f"Write --{name} or --no{name}, not --{name}={value}."
    return f"--{name} takes {values[name].parser.syntactic_help}, not {value!r}."


def _defined(verb: ModuleType) -> flags.FlagValues:
    values = flags.FlagValues()
    verb.define(values)
    return values


def _respelled(arguments: Iterable[str]) -> Iterator[str]:
    """--batch-size is --batch_size, and --freeze with no value is --freeze=body."""
    for argument, following in itertools.pairwise([*arguments, "--"]):
        if argument == "--freeze" and following.startswith("--"):
            yield "--freeze=body"
        else:
            yield re.sub(r"(?<=^--)[\w-]+", lambda name: name[0].replace("-", "_"), argument)


def _with_flagfiles(arguments: Iterable[str], within: tuple[Path, ...]) -> Iterator[str]:
    """absl's own reader keeps quotes and a byte-order mark as parts of the flags."""
    remaining = iter(arguments)
    for argument in remaining:
        name, _, value = argument.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            yield argument
            continue
        path = Path(value or next(remaining, "")).expanduser().resolve()
        if path in within:
            raise UsageError(f"{path} includes itself.")
        yield from _with_flagfiles(_read_flagfile(path), (*within, path))


def _read_flagfile(path: Path) -> Iterator[str]:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.{did_you_mean_path(path)}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8.") from None
    if not any(map(str.strip, lines)):
        raise UsageError(f"{path} is empty; write one --name=value to a line.")
    for number, line in enumerate(map(str.strip, lines), start=1):
        if match := _FLAG_LINE.fullmatch(line):
            yield match[1] if match[3] is None else f"{match[1]}={match[3]}"
        elif line and not line.startswith(("#", "//")):
            raise UsageError(f"{path}, line {number}: {line[:60]!r} is not like --name=value.")

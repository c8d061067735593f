"""A verb is a function, and its annotated keywords are its flags. absl parses them."""

import inspect
import itertools
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

from absl import flags

import jaxcnn as jc
from jaxcnn.errors import UsageError, did_you_mean, did_you_mean_path
from jaxcnn.files import as_path
from jaxcnn.options import Option, options_of

Text = str | None
Labels = Annotated[Text, "The table of labels; or folders, subfolders or names. Default: as found."]
LabelColumn = Annotated[Text, "The table's column of labels, or one-hot columns as A,B,C."]
GroupColumn = Annotated[Text, "A column, such as a patient's id, whose rows stay in one split."]
Handwriting = Annotated[bool | None, "Redraw pictures as MNIST's digits. Default: as the data is."]

_FLAG_LINE = re.compile(r"""(--?\w[\w-]*)(?:(?:\s*=\s*|\s+)(["']?)([^\0]*)\2)?""")
_WORDS = "balanced", "sqrt_balanced", "none"  # that stand for a list of class weights
_PARSERS: dict[Any, tuple[Callable[[str], Any], str]] = {
    int: (int, "a whole number"),
    float: (float, "a number"),
    tuple: (lambda x: x if x in _WORDS else (*map(float, x.split(",")),), "numbers like 0.1,3"),
}


def with_flags_of(*sources: Callable) -> Callable[[Callable], Callable]:
    """Give a verb the options of other functions too. It gets them among its `**flags`."""
    return lambda verb: vars(verb).update(sources=sources) or verb


def flags_of(verb: Callable) -> dict[str, Option]:
    sources = *getattr(verb, "sources", ()), verb
    return {name: option for source in sources for name, option in options_of(source).items()}


def pick(given: dict[str, Any], source: Callable) -> dict[str, Any]:
    """Those of the given flags that are options of `source`."""
    return {name: given[name] for name in options_of(source) if name in given}


def parse(verb: Callable, arguments: Iterable[str]) -> tuple[list[str], dict[str, Any]]:
    """The positional arguments, and the values of the flags that are given."""
    options, values = flags_of(verb), flags.FlagValues()
    switches = {f"{no}{x}": x for x in options if options[x].type is bool for no in ("", "no")}
    for name, option in options.items():
        define: Callable = flags.DEFINE_boolean if name in switches else flags.DEFINE_string
        define(name, None, option.help, values)
    usage = str(inspect.getdoc(verb)).splitlines()[2]
    arguments = ["jaxcnn", *_respelled(_with_flagfiles(arguments, ()), switches)]
    try:
        _, *rest = values(arguments, known_only=True)
    except flags.Error as error:
        raise UsageError(f"{error}.\n{usage}") from None
    for argument in itertools.takewhile("--".__ne__, rest):
        if argument.startswith("-") and (name := argument.lstrip("-").partition("=")[0]):
            problem = f"There is no flag --{name}.{did_you_mean(name, [*options, *switches], '--')}"
            raise UsageError(f"{problem}\n{usage}\n--help lists the flags.")
    positional = [argument for argument in rest if argument != "--"]
    wanted = inspect.getfullargspec(verb)
    if len(positional) < len(wanted.args) - len(wanted.defaults or ()):
        raise UsageError(f"{wanted.args[len(positional)].upper()} is missing.\n{usage}")
    if len(positional) > len(wanted.args) and not wanted.varargs:
        remedy = "Write --flag=value, and quote spaces."
        raise UsageError(f"Cannot use {positional[-1]!r} here. {remedy}\n{usage}")
    given = {name: values[name].value for name in options if values[name].present}
    return positional, {name: _value(name, options[name], text) for name, text in given.items()}


def describe(verb: Callable) -> Iterator[str]:
    """The lines of --help."""
    for name, option in flags_of(verb).items():
        flag = f"--[no]{name}" if option.type is bool else f"--{name}"
        rule = option.type not in (bool, jc.Layer) and option.rule
        values = f" It takes {rule.expected}." if rule and rule.expected != "text" else ""
        indents: dict = {"initial_indent": f"  {flag:22}", "subsequent_indent": " " * 24}
        yield from textwrap.wrap(option.help + values, 100, **indents)


def _value(name: str, option: Option, text: Any) -> Any:
    if option.type is jc.Layer:
        return jc.parse_model(text)
    convert, expected = _PARSERS.get(option.type, (lambda text: text, ""))
    try:
        value = convert(text)
    except ValueError:
        raise UsageError(f"--{name} takes {expected}, not {text!r}.") from None
    if option.rule and not option.rule.holds(value):
        guess = did_you_mean(str(text), option.rule.choices)
        raise UsageError(f"--{name} must be {option.rule.expected}, not {text!r}.{guess}")
    return value


def _respelled(arguments: Iterable[str], switches: dict[str, str]) -> Iterator[str]:
    """--batch-size is --batch_size, and --freeze with no value is --freeze=body."""
    for argument, following in itertools.pairwise([*arguments, "--"]):
        argument = re.sub(r"(?<=^--)[\w-]+", lambda name: name[0].replace("-", "_"), argument)
        name, equals, value = argument.lstrip("-").partition("=")
        if argument.startswith("-") and equals and (switch := switches.get(name)):  # noqa: SIM102
            if name != switch or value.lower() not in ("true", "t", "1", "false", "f", "0"):
                raise UsageError(f"Write --{switch} or --no{switch}, not {argument}.")
        yield "--freeze=body" if argument == "--freeze" and following.startswith("--") else argument


def _with_flagfiles(arguments: Iterable[str], within: tuple[Path, ...]) -> Iterator[str]:
    """absl's own reader keeps quotes and a byte-order mark as parts of the flags."""
    remaining = iter(arguments)
    for argument in remaining:
        name, _, value = argument.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            yield argument
            continue
        path = as_path(value or next(remaining, "")).resolve()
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

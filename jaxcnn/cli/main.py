"""Finding the verb, and turning errors into one line and an exit status."""

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata

from jaxcnn.cli import draw, evaluate, explain, export, predict, recipes, summary, sweep, train
from jaxcnn.cli.arguments import UsageError, describe_flags, parse
from jaxcnn.cli.compilation_cache import use_compilation_cache
from jaxcnn.cli.display import messages_on_stderr
from jaxcnn.errors import Error
from jaxcnn.hints import suggestion

VERBS = {
    "train": train,
    "evaluate": evaluate,
    "predict": predict,
    "explain": explain,
    "draw": draw,
    "sweep": sweep,
    "export": export,
    "summary": summary,
    "recipes": recipes,
}
_HELP = {"-h", "-help", "--help", "--helpfull", "--helpshort"}


def script() -> None:
    """The process. It ends at once, with no wait for devices, other hosts or Python's tidying."""
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, _interrupt)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = main()
    for stream in sys.stdout, sys.stderr:
        with suppress(OSError):
            stream.flush()
    os._exit(status)


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        with messages_on_stderr():
            _dispatch(*(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
    except Error as error:
        print(f"jaxcnn: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt as error:
        print("jaxcnn: Interrupted.", *getattr(error, "__notes__", ()), file=sys.stderr)
        return 128 + (error.args[0] if error.args else signal.SIGINT)
    except BrokenPipeError:  # as under `| head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


def _interrupt(number: int, frame: object) -> None:
    raise KeyboardInterrupt(number)


def _dispatch(name: str = "--help", *arguments: str) -> None:
    if name == "help":
        _dispatch(*arguments[:1], "--help")
    elif name in _HELP:
        print("Usage: jaxcnn VERB [ARGUMENTS] [--FLAGS]\n")
        for name, verb in VERBS.items():
            print(f"  {name:10}{str(verb.__doc__).splitlines()[0]}")
        print("\n`jaxcnn VERB --help` lists a verb's flags. Start with `jaxcnn train`.")
    elif name == "--version":
        print("jaxcnn", metadata.version("jaxcnn"))
    elif name not in VERBS:
        raise UsageError(f"There is no verb {name!r}. {suggestion(name, VERBS)}")
    elif _HELP.intersection(arguments):
        print(VERBS[name].__doc__, describe_flags(VERBS[name]), sep="\n")
    else:
        values, positional = parse(VERBS[name], arguments)
        use_compilation_cache()
        VERBS[name].run(values, *positional)

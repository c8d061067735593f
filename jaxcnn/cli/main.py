"""Finding the verb, and turning errors into one line and an exit status."""

import os
import sys
from collections.abc import Sequence

from jaxcnn.cli import evaluate, predict, recipes, summary, train
from jaxcnn.cli.arguments import UsageError, describe_flags, parse
from jaxcnn.cli.compilation_cache import use_compilation_cache
from jaxcnn.errors import Error

VERBS = {
    "train": train,
    "evaluate": evaluate,
    "predict": predict,
    "summary": summary,
    "recipes": recipes,
}
_HELP = {"-h", "-help", "--help", "--helpfull", "--helpshort"}


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        _dispatch(*(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
    except Error as error:
        print(f"jaxcnn: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        print("jaxcnn: Interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as under `| head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


def _dispatch(name: str = "--help", *arguments: str) -> None:
    if name in _HELP | {"help"}:
        print("Usage: jaxcnn VERB [ARGUMENTS] [--FLAGS]\n")
        for name, verb in VERBS.items():
            print(f"  {name:10}{str(verb.__doc__).splitlines()[0]}")
        print("\n`jaxcnn VERB --help` lists a verb's flags. Start with `jaxcnn train`.")
    elif name not in VERBS:
        raise UsageError(f"There is no verb {name!r}; there are {', '.join(VERBS)}.")
    elif _HELP.intersection(arguments):
        print(VERBS[name].__doc__, describe_flags(VERBS[name]), sep="\n")
    else:
        values, positional = parse(VERBS[name], arguments)
        use_compilation_cache()
        VERBS[name].run(values, *positional)

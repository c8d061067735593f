"""Finding a verb and running it."""

import inspect
import os
from collections.abc import Callable
from importlib import metadata

import jax

from jaxcnn.cli import evaluate, flags, inside, predict, train
from jaxcnn.errors import UsageError, suggestion
from jaxcnn.files import cache_folder

_ALL: list[Callable] = [
    *(train.train, evaluate.evaluate, predict.predict, evaluate.audit, inside.explain, inside.draw),
    *(train.sweep, inside.export, inside.summary, inside.recipes),
]
VERBS = {verb.__name__: verb for verb in _ALL}
_HELP = {"-h", "-help", "--help", "--helpfull", "--helpshort"}


def dispatch(name: str = "--help", *arguments: str) -> None:
    if name == "help":
        dispatch(*arguments[:1], "--help")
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
        print(inspect.getdoc(VERBS[name]), "", *flags.describe(VERBS[name]), sep="\n")
    else:
        positional, given = flags.parse(VERBS[name], arguments)
        if name not in ("train", "sweep"):  # JAX would otherwise take 75% of a GPU's memory.
            os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        use_compilation_cache()
        VERBS[name](*positional, **given)


def use_compilation_cache() -> None:
    """Whoever can write to the cache can run code as the user, so use it only if it is private."""
    if jax.config.values["jax_compilation_cache_dir"]:
        return
    folder = cache_folder("compiled")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.lstat()
    except OSError:
        return
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o077):
        return
    # An entry that an exit has cut short has no time stamp, and would make every write fail.
    names = {path.name for path in folder.iterdir()}
    for name in names:
        if name.endswith("-cache") and name.replace("-cache", "-atime") not in names:
            (folder / name).unlink(missing_ok=True)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_compilation_cache_max_size", 500_000_000)

"""The process: its signals, and turning errors into an exit status."""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

from jaxcnn.errors import Error, UsageError, watching_memory


def script() -> NoReturn:
    """Run the command, and then exit at once, with no wait for devices or other hosts."""
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, _interrupt)
    sys.unraisablehook = _unraisable
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = main()
    for stream in sys.stdout, sys.stderr:
        with suppress(OSError):
            stream.flush()
    os._exit(status)


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        # These take a moment, so they are imported once Ctrl-C is handled.
        from jaxcnn.cli.display import messages_on_stderr
        from jaxcnn.cli.verbs import dispatch

        with messages_on_stderr(), watching_memory():
            dispatch(*(sys.argv[1:] if arguments is None else arguments))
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
    except OSError as error:  # such as a path that is too long
        problem = f"{error.filename}: {error.strerror}." if error.filename else error
        print(f"jaxcnn: {Error(problem)}", file=sys.stderr)
        return 1
    return 0


def _interrupt(number: int, frame: Any) -> None:
    """Libraries turn an interrupt of their import into other errors, so wait until that is over."""
    if any("importlib._bootstrap" in x.f_code.co_filename for x, _ in traceback.walk_stack(frame)):
        threading.Timer(0.02, signal.raise_signal, [number]).start()
    else:
        raise KeyboardInterrupt(number)


def _unraisable(details: Any) -> None:
    """Python ignores an interrupt during garbage collection, so send it again."""
    if isinstance(details.exc_value, KeyboardInterrupt):
        threading.Timer(0.02, signal.raise_signal, details.exc_value.args).start()
    else:
        sys.__unraisablehook__(details)

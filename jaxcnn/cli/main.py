"""The process: its signals, its compilation cache, and turning errors into an exit status."""

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

from jaxcnn.errors import Error


def script() -> NoReturn:
    """Run the command, and then exit at once, with no wait for devices or other hosts."""
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, _interrupt)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    _exit(main())


def main(arguments: Sequence[str] | None = None) -> int:
    from jaxcnn.cli.display import messages_on_stderr
    from jaxcnn.cli.flags import UsageError
    from jaxcnn.cli.verbs import dispatch

    try:
        with messages_on_stderr():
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
    return 0


def _interrupt(number: int, frame: Any) -> None:
    raise KeyboardInterrupt(number)


def _exit(status: int) -> NoReturn:
    for stream in sys.stdout, sys.stderr:
        with suppress(OSError):
            stream.flush()
    os._exit(status)

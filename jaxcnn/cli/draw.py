"""Serve a page on which to draw and watch every layer answer.

Usage: jaxcnn draw RUN [--port=N]

Only this computer can reach it. Ctrl-C stops it.
"""

import logging
import socket
from pathlib import Path

from absl import flags

from jaxcnn.cli import opening
from jaxcnn.errors import Error


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_integer("port", 0, "Default: any that is free.", 0, 65535, flag_values=values)
    opening.define(values)


def run(values: flags.FlagValues, folder: str) -> None:
    from werkzeug.serving import make_server

    from jaxcnn.insight.pad import make_app

    app = make_app(opening.open_run(folder, values.handwriting), Path(folder).resolve().name)
    try:
        listener = socket.create_server(("127.0.0.1", values.port))
    except OSError as error:
        raise Error(f"Cannot use port {values.port} ({error.strerror}); choose another.") from None
    logging.getLogger("werkzeug").setLevel(logging.WARNING)  # not a line for each stroke
    with listener:
        server = make_server("127.0.0.1", values.port, app, threaded=True, fd=listener.fileno())
        print(f"Draw at http://127.0.0.1:{listener.getsockname()[1]}/ (Ctrl-C stops)", flush=True)
        server.serve_forever()

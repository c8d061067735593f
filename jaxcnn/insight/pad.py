"""The drawing pad: a page, and one address that classifies a picture."""

import logging
import socket
from typing import Any

import flask
import numpy as np
from werkzeug.exceptions import HTTPException
from werkzeug.serving import make_server

from jaxcnn.errors import Error
from jaxcnn.insight import panels
from jaxcnn.insight.templating import render
from jaxcnn.insight.tracing import activations
from jaxcnn.run.prediction import classify
from jaxcnn.run.run import Run

MOST_BYTES = 30_000_000
_POLICY = (
    "default-src 'none'; img-src data: blob:; style-src 'unsafe-inline'; script-src 'self'; "
    "connect-src 'self'; frame-ancestors 'none'"
)


def draw(run: Run, port: int = 0, title: str = "jaxcnn") -> None:
    """Print the address of a page on which to draw, and serve it until Ctrl-C.

    Args:
        run: The network that classifies the drawing.
        port: The port on 127.0.0.1. Default: any that is free.
        title: The page's heading.
    """
    app = make_app(run, title)
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise Error(f"Cannot use port {port} ({error.strerror}); choose another.") from None
    logging.getLogger("werkzeug").setLevel(logging.WARNING)  # not a line for each stroke
    with listener:
        server = make_server("127.0.0.1", port, app, threaded=True, fd=listener.fileno())
        print(f"Draw at http://127.0.0.1:{listener.getsockname()[1]}/ (Ctrl-C stops)", flush=True)
        server.serve_forever()


def make_app(run: Run, name: str) -> flask.Flask:
    app = flask.Flask(__name__, static_folder="pages/static")
    # Another site could otherwise point a name of its own at this machine and read the answers.
    app.config.update(TRUSTED_HOSTS=["localhost", "127.0.0.1"], MAX_CONTENT_LENGTH=MOST_BYTES)

    def answer(image: np.ndarray, is_cluttered: bool = False) -> dict[str, Any]:
        (probabilities,), (is_unfamiliar,) = classify(run, image[None])
        is_blank = bool(run.preprocess.is_blank(image[None])[0])
        shown = panels.likeliest(probabilities)
        layers = panels.forward_panels(run, activations(run, image), weights=False)
        pictures = panels.seen_panel(run.preprocess.viewable(image)), *layers
        return {
            "label": None if is_blank else run.classes[probabilities.argmax()],
            "confidence": float(probabilities.max()),
            "unfamiliar": bool(is_unfamiliar or is_cluttered),
            "top": [(run.classes[i], 0 if is_blank else float(probabilities[i])) for i in shown],
            "panels": [_described(own) for own in pictures if not own.bars],
        }

    @app.get("/")
    def page() -> str:
        return render("pad.html", name=name, run=run)

    @app.post("/predict")
    def predict() -> dict[str, Any]:
        if flask.request.origin not in (None, flask.request.host_url.rstrip("/")):
            flask.abort(403, "Only the pad's own page may ask.")
        picture = run.preprocess.decode(flask.request.get_data())
        image, (is_cluttered, _) = run.preprocess.examined(picture.pixels)
        return answer(image, is_cluttered)

    @app.errorhandler(Error)
    @app.errorhandler(HTTPException)
    def refuse(error: Any) -> tuple[dict[str, str], int]:
        status = getattr(error, "code", 400)
        too_large = f"It is larger than {MOST_BYTES // 10**6} MB; scale it down."
        return {"error": too_large if status == 413 else str(error)}, status

    @app.after_request
    def confine(response: flask.Response) -> flask.Response:
        response.headers["Content-Security-Policy"] = _POLICY
        return response

    answer(np.zeros(run.input_shape, run.preprocess.dtype))  # Compile before the first stroke.
    return app


def _described(panel: panels.Panel) -> dict[str, Any]:
    pixels, (rows, columns) = panel.seamless, panel.grid
    layout = {"rows": rows, "columns": columns, "aspect": pixels.shape[1] / len(pixels)}
    url = panels.data_url(pixels)
    return {"title": panel.title, "caption": panel.caption, "url": url, "layout": layout}

"""The drawing pad: a page, and one address that classifies a picture."""

from typing import Any

import flask
import numpy as np
from werkzeug.exceptions import HTTPException

from jaxcnn.errors import Error
from jaxcnn.inference.forward import compute
from jaxcnn.inference.run import Run
from jaxcnn.insight import panels
from jaxcnn.insight.templating import render
from jaxcnn.insight.tracing import activations

MOST_BYTES = 30_000_000
_POLICY = (
    "default-src 'none'; img-src data: blob:; style-src 'unsafe-inline'; script-src 'self'; "
    "connect-src 'self'; frame-ancestors 'none'"
)


def make_app(run: Run, name: str) -> flask.Flask:
    app = flask.Flask(__name__, static_folder="pages/static")
    # Another site could otherwise point a name of its own at this machine and read the answers.
    app.config.update(TRUSTED_HOSTS=["localhost", "127.0.0.1"], MAX_CONTENT_LENGTH=MOST_BYTES)

    def answer(image: np.ndarray) -> dict[str, Any]:
        probabilities = compute(run, image[None])[0]
        is_blank = bool(run.preprocess.is_blank(image[None])[0])
        shown = panels.likeliest(probabilities)
        layers = panels.forward_panels(run, activations(run, image), with_weights=False)
        return {
            "label": None if is_blank else run.classes[probabilities.argmax()],
            "top": [(run.classes[i], 0 if is_blank else float(probabilities[i])) for i in shown],
            "panels": [
                {"title": own.title, "caption": own.caption, "url": panels.data_url(own.pixels)}
                for own in (panels.seen_panel(run.preprocess.viewable(image)), *layers)
            ],
        }

    @app.get("/")
    def page() -> str:
        return render("pad.html", name=name, run=run)

    @app.post("/predict")
    def classify() -> dict[str, Any]:
        if flask.request.origin not in (None, flask.request.host_url.rstrip("/")):
            flask.abort(403, "Only the pad's own page may ask.")
        return answer(run.preprocess.picture(flask.request.get_data()))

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

"""Migrations for what earlier format versions saved."""

import itertools
import json
import logging
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from jaxcnn.config import DEFAULTS
from jaxcnn.data.legacy import reproduce
from jaxcnn.data.record import TrainingRecord
from jaxcnn.data.sources import NAMES, Source, canonical
from jaxcnn.errors import DataError
from jaxcnn.run.run import Run, Settings

log = logging.getLogger(__name__)

ON_PURPOSE = "To score them even so, pass --include_training (in Python, include_training=True)."
_RENAMED = {
    "params": "params",
    "state": "model_state",
    "average": "ema",
    "knobs": "opt_state/hyperparams",
    "optimizer_state": "opt_state/inner_state",
}


def settings_from_flags(lines: Iterable[str]) -> Settings:
    """Up to version 3, a run kept its settings only as the lines of a flagfile."""
    settings: Settings = {}
    for line in lines:
        name, equals, text = line[2:].partition("=")
        if line.startswith("# images: "):
            settings["fingerprints"] = line.removeprefix("# images: ")
        elif line.startswith("--") and not equals:
            settings[name.removeprefix("no")] = not name.startswith("no")
        elif line.startswith("--"):
            settings[name] = text
            if name in ("validation", "image_size") or isinstance(DEFAULTS.get(name), int | float):
                with suppress(ValueError):
                    settings[name] = json.loads(text)
    return {"optimizer": None} | settings if settings else {}


def record_of(run: Run, source: Source = "", required: bool = False) -> TrainingRecord | None:
    """Versions 1 and 2 kept no record, so it is made from `source` or from the run's own data.

    A failure is a warning. It is an error if the record is `required` for the run's own data.
    """
    settings, own = run.settings, run.settings.get("data")
    # Named data has a test split of its own, and holds none of the user's pictures.
    if run.record or own in NAMES or not settings:
        return run.record
    is_checked = "fingerprints" in settings
    was_redrawn = settings.get("handwriting") or settings.get("init_from")
    # Without fingerprints, only the path that the run names can be trusted.
    paths = dict.fromkeys(filter(None, [own, is_checked and source and canonical(source)]))
    pens = dict.fromkeys([run.preprocess.pen if was_redrawn else None, None])
    for path, pen in itertools.product(filter(os.path.lexists, map(str, paths)), pens):
        if data := reproduce(path, replace(run.preprocess, pen=pen), settings, run.classes):
            if not is_checked:
                log.warning(f"This run cannot tell whether {own} has changed since training.")
            return data.record
    problem = (
        "This run was saved before runs recorded their training images, and its data has changed "
        "or cannot be found, so its held-out images cannot be reproduced."
    )
    if required and canonical(source) == own:
        raise DataError(f"{source}: {problem} Train again, or give new images. {ON_PURPOSE}")
    log.warning(f"{problem} Any that it was trained on cannot be left out of the score.")
    return None


def checkpoint_settings(metadata: dict[str, str]) -> Settings:
    if "flags" in metadata:
        return settings_from_flags(json.loads(metadata["flags"]))
    return dict(json.loads(metadata["settings"]))


def checkpoint_arrays(arrays: dict, metadata: dict[str, str], needed: dict) -> dict:
    """A checkpoint's arrays under today's names."""
    if int(metadata["format_version"]) > 3:
        return arrays
    step = arrays["step"].astype("int32")
    arrays = arrays | {"train_state/step": step, "train_state/opt_state/count": step}
    arrays["history/per_epoch"] = np.array(needed["history/per_epoch"])
    for old, new in _RENAMED.items():
        arrays = {re.sub(f"^carry/{old}/", f"train_state/{new}/", x): arrays[x] for x in arrays}
    return {name: array for name, array in arrays.items() if name in needed}

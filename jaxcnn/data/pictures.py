"""Picture files, brought to the size and channels that a model takes."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from jaxcnn.errors import DataError

_MODES = {1: "L", 3: "RGB"}


def read_picture(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """The whole picture, upright, as uint8 pixels of `shape`: (height, width, channels)."""
    height, width, channels = shape
    if channels not in _MODES:
        raise DataError(f"A picture cannot fill {channels} channels; pass an .npz file.")
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("error", Image.DecompressionBombWarning)
        try:
            picture = _opaque(ImageOps.exif_transpose(Image.open(file)))
        except (Image.DecompressionBombError, Image.DecompressionBombWarning):
            limit = f"{Image.MAX_IMAGE_PIXELS:,}"
            raise DataError(f"It has more than {limit} pixels; scale it down.") from None
        except (OSError, SyntaxError, ValueError):
            raise DataError("It is damaged or not a picture; save it as PNG or JPEG.") from None
    picture = picture.convert(_MODES[channels]).resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(picture).reshape(shape)


def _opaque(picture: Image.Image) -> Image.Image:
    """The picture in eight bits, on a background against which what is drawn can be seen."""
    if picture.mode.startswith("I;16"):
        return Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if not picture.has_transparency_data:
        return picture.convert("RGB")
    picture = picture.convert("RGBA")
    grey, opacity = np.moveaxis(np.asarray(picture.convert("LA")), -1, 0)
    is_white = opacity.any() and np.average(grey, weights=opacity) > 230
    background = Image.new("RGBA", picture.size, "black" if is_white else "white")
    return Image.alpha_composite(background, picture)

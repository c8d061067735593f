"""One picture file, decoded as a viewer would show it."""

import io
from contextlib import suppress

import numpy as np
import simplejpeg
from PIL import Image, ImageOps

from jaxcnn.errors import DataError

_LARGEST_PLAIN_JPEG = 128  # pixels a side


def decode(content: bytes, side: int | None = None) -> np.ndarray:
    """Upright, opaque uint8 pixels of shape (height, width, 1 or 3).

    A JPEG may come out reduced, which is much faster, but to no less than `side` pixels a side.
    """
    # On a small JPEG, Pillow spends seven times as long on the header as on the pixels.
    if content.startswith(b"\xff\xd8") and b"Exif" not in content and b"<x:xmp" not in content:
        with suppress(ValueError, KeyError):  # Pillow has the last word on what is damaged.
            height, width, space, _ = simplejpeg.decode_jpeg_header(content)
            if max(height, width) <= _LARGEST_PLAIN_JPEG and space in ("Gray", "YCbCr"):
                return simplejpeg.decode_jpeg(content, "GRAY" if space == "Gray" else "RGB")
    if content[4:12] in (b"ftypheic", b"ftypheix", b"ftypmif1", b"ftypmsf1"):
        _admit_heic()
    try:
        picture = Image.open(io.BytesIO(content))
        if picture.width * picture.height > (Image.MAX_IMAGE_PIXELS or np.inf):
            raise Image.DecompressionBombError
        if picture.format == "EPS":  # That is a program, which Pillow would have Ghostscript run.
            raise ValueError
        if side:
            picture.draft(None, (side, side))
        ImageOps.exif_transpose(picture, in_place=True)
        return np.atleast_3d(_opaque(picture))
    except Image.DecompressionBombError:
        raise DataError(
            f"It has more than {Image.MAX_IMAGE_PIXELS:,} pixels; scale it down."
        ) from None
    except Exception:  # Pillow's decoders raise errors of every kind.
        raise DataError("It is damaged or not a picture; save it as PNG or JPEG.") from None


def resize(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The whole picture, stretched to `shape`: (height, width, 1 or 3)."""
    if pixels.shape == shape:
        return pixels
    height, width, channels = shape
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    picture = picture.convert("L" if channels == 1 else "RGB")
    return np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR)).reshape(shape)


def _opaque(picture: Image.Image) -> np.ndarray:
    """The picture in eight bits, on a background against which what is drawn can be seen."""
    if picture.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(picture, np.float32))
        # Modes I and F do not say which value is white.
        whites = {"F": (1, 255), "I": (255,)}.get(picture.mode, ())
        white = next((white for white in whites if values.max() <= white), 65535)
        return np.rint(values.clip(0, white) * (255 / white)).astype(np.uint8)
    if picture.has_transparency_data:
        picture = picture.convert("RGBA")
        grey, opacity = np.moveaxis(np.asarray(picture.convert("LA")), -1, 0)
        is_white = opacity.any() and np.average(grey, weights=opacity) > 230
        background = Image.new("RGBA", picture.size, "black" if is_white else "white")
        picture = Image.alpha_composite(background, picture)
    mode = "L" if picture.mode in ("1", "L") else "RGB"
    return np.asarray(picture if picture.mode == mode else picture.convert(mode))


def _admit_heic() -> None:
    try:
        import pillow_heif
    except ImportError:
        raise DataError(
            "It is a HEIC picture, as iPhones take. Export it as JPEG, or pip install pillow-heif."
        ) from None
    pillow_heif.register_heif_opener()

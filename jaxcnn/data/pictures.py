"""One picture file, decoded as a viewer would show it, but with all its levels."""

import io
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import Image, ImageOps

from jaxcnn.data.preprocess import BICUBIC, BILINEAR
from jaxcnn.errors import DataError

LEAST_SIDE = 700  # Large pictures are halved only as long as so many pixels remain on each side.
_LARGEST_PLAIN_JPEG = 128  # pixels a side
_TIFF = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
_CMYK = 5  # as a TIFF's photometric interpretation
# The axes to reverse for each EXIF orientation, after swapping them for 5 to 8.
_REVERSED = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}


class Picture(NamedTuple):
    pixels: np.ndarray  # upright and opaque, of shape (height, width, 1 or 3)
    pages: int = 1  # in its file; this is the first
    shrunk_by: int = 1

    @property
    def size(self) -> tuple[int, int]:
        """Its upright width and height in the file, to within `shrunk_by`."""
        return self.pixels.shape[1] * self.shrunk_by, len(self.pixels) * self.shrunk_by


def decode(content: bytes, side: int = 0, resampling: str = BILINEAR) -> Picture:
    """A large picture comes out shrunk, which is faster, but to no less than `side` a side."""
    if small := _small_jpeg(content):
        return small
    if content[4:12] in (b"ftypheic", b"ftypheix", b"ftypmif1", b"ftypmsf1"):
        _admit_heic()
    try:
        deep, pages = _deep_tiff(content) if content.startswith(_TIFF) else (_deep_png(content), 1)
        pixels, factor = _with_pillow(content, side, resampling) if deep is None else (deep, 1)
        return Picture(_finite(np.atleast_3d(pixels)), pages, factor)
    except DataError:
        raise
    except Image.DecompressionBombError:
        raise DataError(f"It has more than {_most_pixels():,} pixels; scale it down.") from None
    except Exception:  # The decoders raise errors of every kind.
        raise DataError("It is damaged or not a picture; save it as PNG or JPEG.") from None


def resize(pixels: np.ndarray, shape: tuple[int, ...], resampling: str = BILINEAR) -> np.ndarray:
    """The whole picture, stretched to (height, width, 1 or 3). Deep pixels become float32."""
    height, width, channels = shape
    kernel = Image.Resampling.BICUBIC if resampling == BICUBIC else Image.Resampling.BILINEAR
    if pixels.dtype != np.uint8:
        planes = np.moveaxis(pixels, -1, 0).astype(np.float32, order="C")
        resized = (Image.fromarray(plane).resize((width, height), kernel) for plane in planes)
        image = np.dstack([*map(np.asarray, resized)])
        return np.broadcast_to(image.mean(2, keepdims=True) if channels == 1 else image, shape)
    if pixels.shape == shape:
        return pixels
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    picture = picture.convert("L") if channels == 1 else picture
    image = np.atleast_3d(np.asarray(picture.resize((width, height), kernel)))
    return image if image.shape == shape else image.repeat(channels, 2)


def centre(pixels: np.ndarray, shape: tuple[int, ...], crop: float, resampling: str) -> np.ndarray:
    """Scale the shorter side to the square `shape`'s over `crop`, and cut out the middle."""

    def middle(image: np.ndarray, side: int) -> np.ndarray:
        top, left = (max(0, round((length - side) / 2)) for length in image.shape[:2])
        return image[top : top + side, left : left + side]

    shorter, wanted = min(pixels.shape[:2]), int(shape[0] / crop)
    pixels = middle(pixels, 16 * shorter)  # A mere strip would grow huge.
    size = (wanted * length // shorter for length in pixels.shape[:2])
    return middle(resize(pixels, (*size, shape[2]), resampling), shape[0])


def in_8_bits(pixels: np.ndarray) -> np.ndarray:
    """A deep picture as a viewer shows it, for a run that has no value range to go by."""
    if pixels.dtype == np.uint8:
        return pixels
    whites = {"f": (1, 255), "i": (255,)}.get(pixels.dtype.kind, ())
    white = next((white for white in whites if pixels.max() <= white), 65535)
    return np.rint(pixels.astype(np.float32).clip(0, white) * (255 / white)).astype(np.uint8)


def _small_jpeg(content: bytes) -> Picture | None:
    """On such a file, Pillow spends seven times as long on the header as on the pixels."""
    if content.startswith(b"\xff\xd8") and b"Exif" not in content and b"<x:xmp" not in content:
        with suppress(ValueError, KeyError):  # Pillow has the last word on what is damaged.
            height, width, space, _ = simplejpeg.decode_jpeg_header(content)
            if max(height, width) <= _LARGEST_PLAIN_JPEG and space in ("Gray", "YCbCr"):
                return Picture(
                    simplejpeg.decode_jpeg(content, "GRAY" if space == "Gray" else "RGB")
                )
    return None


def _with_pillow(content: bytes, side: int, resampling: str) -> tuple[np.ndarray, int]:
    """The pixels, and the factor by which they are shrunk."""
    picture = Image.open(io.BytesIO(content))
    if picture.format == "EPS":  # That is a program, which Pillow would have Ghostscript run.
        raise ValueError
    size, least = picture.size, max(side, LEAST_SIDE) if resampling == BILINEAR else side
    factor = next((n for n in (8, 4, 2) if min(size) // n >= least and resampling != BICUBIC), 1)
    # A JPEG's decoder gives the means of blocks almost for free. Other formats follow suit below.
    picture.draft(None, (size[0] // factor, size[1] // factor))
    is_shrunk = picture.size != size
    ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode.startswith(("I", "F")):
        return np.asarray(picture), 1
    opaque = _opaque(picture)
    needs_shrinking = factor > 1 and not is_shrunk and resampling == BILINEAR
    pixels = np.asarray(opaque.reduce(factor) if needs_shrinking else opaque)
    return pixels, factor if is_shrunk or needs_shrinking else 1


def _opaque(picture: Image.Image) -> Image.Image:
    """In grey or RGB, on a background against which what is drawn can be seen."""
    if picture.has_transparency_data:
        picture = picture.convert("RGBA")
        grey, opacity = np.moveaxis(np.asarray(picture.convert("LA")), -1, 0)
        is_white = opacity.any() and np.average(grey, weights=opacity) > 230
        background = Image.new("RGBA", picture.size, "black" if is_white else "white")
        picture = Image.alpha_composite(background, picture)
    mode = "L" if picture.mode in ("1", "L") else "RGB"
    return picture if picture.mode == mode else picture.convert(mode)


def _deep_png(content: bytes) -> np.ndarray | None:
    """An opaque 16-bit PNG with several channels, of which Pillow would keep only 8 bits."""
    if not content.startswith(b"\x89PNG") or content[24:26] not in (
        b"\x10\2",
        b"\x10\4",
        b"\x10\6",
    ):
        return None
    from imagecodecs import png_decode

    header = Image.open(io.BytesIO(content))  # This checks its size.
    pixels = png_decode(content)
    if pixels.shape[2] != 3 and pixels[..., -1].min() < 65535:
        return None
    return _upright(pixels[..., : 1 if pixels.shape[2] == 2 else 3], header.getexif().get(274, 1))


def _deep_tiff(content: bytes) -> tuple[np.ndarray | None, int]:
    """The first page, unless it is an 8-bit one for Pillow; and the number of pages."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page = file.pages.first
        pages = sum(not getattr(other, "is_reduced", False) for other in file.pages)
        if page.dtype in (np.dtype(np.uint8), np.dtype(bool)) or page.photometric == _CMYK:
            return None, pages
        if page.imagelength * page.imagewidth > _most_pixels():
            raise Image.DecompressionBombError
        channels = page.samplesperpixel - sum(kind != 0 for kind in page.extrasamples)  # no alpha
        if channels not in (1, 3):
            raise DataError(f"It has {channels} bands, not 1 or 3. Save such images as one .npz.")
        pixels = page.asarray()
        pixels = np.atleast_3d(np.moveaxis(pixels, 0, -1) if page.axes == "SYX" else pixels)
        return _upright(pixels[..., :channels], page.tags.valueof(274, 1)), pages


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    pixels = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    return np.flip(pixels, _REVERSED.get(orientation, ()))


def _finite(pixels: np.ndarray) -> np.ndarray:
    """Maps mark missing values as NaN, or as the lowest float. They become the lowest value."""
    if pixels.dtype.kind != "f" or (is_real := np.abs(pixels, dtype=float) < 1e30).all():
        return pixels
    return np.where(is_real, pixels, pixels[is_real].min() if is_real.any() else 0)


def _most_pixels() -> float:
    """Where Pillow refuses. At half of this it only warns."""
    return 2 * (Image.MAX_IMAGE_PIXELS or np.inf)


def _admit_heic() -> None:
    try:
        import pillow_heif
    except ImportError:
        raise DataError(
            "It is a HEIC picture, as iPhones take. Export it as JPEG, or pip install pillow-heif."
        ) from None
    pillow_heif.register_heif_opener()

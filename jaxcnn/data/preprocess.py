"""How pictures and arrays become a network's input."""

from dataclasses import dataclass
from math import log, sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxcnn.data.handwriting.pen import Pen
from jaxcnn.data.images import BYTE, UNIT, Range, converted, scaled
from jaxcnn.errors import DataError

# Large pictures are shrunk by averaging blocks, whatever their format, and then bilinearly.
BILINEAR = "bilinear"
# As timm does it: the whole picture is decoded, and shrunk in one step.
BICUBIC = "bicubic"
# Runs of format versions 1 and 2 shrink a JPEG, and no other format, as far as its decoder can.
JPEG_DRAFT = "jpeg-draft"


class Size(NamedTuple):
    """How large training pictures may be: their area is capped at `side`² pixels."""

    side: int
    standard: bool = False  # whether larger pictures get one of a few shapes, or keep their own

    def fitted(self, height: float, width: float) -> tuple[int, int]:
        """The shape for pictures of about this size.

        A standard shape stays the same when pictures are added, so cached features remain valid.

        >>> Size(64).fitted(480, 640), Size(224, standard=True).fitted(480, 640)
        ((55, 74), (224, 224))
        """
        scale = min(1, self.side / sqrt(height * width))
        if self.standard and scale < 1:
            stretch = 2 ** np.clip(round(log(height / width, 4)), -2, 2).astype(float)
            return whole_cells(self.side * stretch), whole_cells(self.side / stretch)
        return max(1, round(height * scale)), max(1, round(width * scale))


def whole_cells(length: float) -> int:
    """The nearest multiple of 32, the factor by which the pretrained backbones shrink a picture."""
    return 32 * max(1, round(length / 32))


@dataclass(frozen=True)
class Preprocess:
    """What training did to its images. It is saved with the run, and every verb does the same.

    Attributes:
        shape: The height, width and channels to which pictures are stretched.
        pen: The form in which pictures are redrawn as handwriting, if they are.
        value_range: The source's values that the network sees as 0 and 1; None for 8-bit images.
        dtype: Of prepared images: "uint8", or "float32" if they have more than 256 levels.
        resampling: How pictures are shrunk: BILINEAR, BICUBIC or JPEG_DRAFT.
        crop: If set, pictures are not stretched. Their centre is taken, which spans this fraction
            of their shorter side.
    """

    shape: tuple[int, ...]
    pen: Pen | None = None
    value_range: Range | None = None
    dtype: str = "uint8"
    resampling: str = BILINEAR
    crop: float | None = None

    @property
    def kept_range(self) -> Range:
        """The values of prepared images that the network sees as 0 and 1."""
        return BYTE if self.value_range is None or self.value_range == UNIT else self.value_range

    def scale(self, images: Any) -> Any:
        """Prepared images as the network sees them. For 8-bit images, that is `images / 255`."""
        return scaled(images, self.kept_range)

    def viewable(self, images: np.ndarray) -> np.ndarray:
        """Prepared images in 8 bits, to be shown."""
        if images.dtype == np.uint8:
            return images
        return np.rint(255 * self.scale(images).clip(0, 1)).astype(np.uint8)

    def arrays(self, images: ArrayLike) -> np.ndarray:
        """Prepare N×H×W or NHWC images, which must have the right shape already."""
        return self.checked(converted(images, self.value_range, self.dtype))

    def checked(self, images: np.ndarray) -> np.ndarray:
        if images.shape[1:] != self.shape:
            raise DataError(
                f"The run takes images of shape {self.shape}, not {images.shape[1:]}. "
                "Only picture files are resized."
            )
        return images

    def decode(self, content: bytes) -> Any:
        """A `Picture` with enough pixels for `pixels`."""
        from jaxcnn.data import pictures  # which needs Pillow

        if len(self.shape) != 3 or self.shape[2] not in (1, 3):
            raise DataError(f"A picture cannot fill the shape {self.shape}; pass an .npz file.")
        side = pictures.LEAST_SIDE if self.pen else max(self.shape)
        return pictures.decode(content, side, self.resampling)

    def pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Prepare a decoded picture. An 8-bit picture spans the value range."""
        from jaxcnn.data import pictures

        is_integer = pixels.dtype.kind != "f"
        if self.pen or self.dtype == "uint8" or (self.value_range == UNIT and is_integer):
            pixels = pictures.in_8_bits(pixels)
        if self.pen:
            from jaxcnn.data.handwriting import ink  # which needs SciPy

            image, _ = ink.one_symbol(pixels, self.shape, self.pen)
        elif self.crop:
            image = pictures.centre(pixels, self.shape, self.crop, self.resampling)
        else:
            image = pictures.resize(pixels, self.shape, self.resampling)
        if self.dtype == "uint8":
            return image
        low, high = self.kept_range
        if image.dtype == np.uint8:
            return np.float32(low) + image * np.float32((high - low) / 255)
        return image * np.float32(255) if self.value_range == UNIT else image

    def examined(self, pixels: np.ndarray) -> tuple[np.ndarray, tuple[bool, int]]:
        """As `pixels`; and whether a handwritten page is cluttered, and its number of symbols."""
        if self.pen is None or self.dtype != "uint8":
            return self.pixels(pixels), (False, 1)
        from jaxcnn.data.handwriting import ink
        from jaxcnn.data.pictures import in_8_bits

        image, examine = ink.one_symbol(in_8_bits(pixels), self.shape, self.pen)
        return image, examine()

    def is_blank(self, images: np.ndarray) -> np.ndarray:
        """Which of the prepared images are pages with no handwriting on them."""
        if self.pen is None:
            return np.zeros(len(images), bool)
        return np.asarray(images.min((1, 2, 3)) == images.max((1, 2, 3)))

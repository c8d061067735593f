"""Random changes to training images, compiled into the step."""

from dataclasses import asdict, dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcnn.errors import Error
from jaxcnn.inference.run import View

_ELASTIC_GRID = 5


@dataclass(frozen=True)
class Augment:
    """How far each training image may be changed. Pixels beyond the edge repeat the edge."""

    shift: int = 0  # whole pixels, either way
    rotation: float = 0.0  # degrees, either way
    scale: float = 0.0  # a share of the size, for each axis by itself
    elastic: float = 0.0  # pixels, of a smooth random warp
    flip: bool = False  # mirror half of the images, left to right
    cutout: int = 0  # the side of a square that is painted in the image's mean colour

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            limit = 1 if name == "scale" else np.inf
            if not 0 <= value < limit:
                raise Error(f"{name} must be from 0 to below {limit}, not {value}.")

    def __call__(self, images: Array, key: Array, strength: ArrayLike = 1.0) -> Array:
        """Change each of the float NHWC `images` in a way of its own.

        `strength` scales every change but the flip.
        """
        if self == Augment():
            return images
        # One draw for everything: each draw is a loop to compile and run.
        count = 8 + (2 * _ELASTIC_GRID**2 if self.elastic else 0)
        draws = jax.random.uniform(key, (len(images), count), jnp.float32, minval=-1, maxval=1)
        return jax.vmap(self._change, (0, 0, None))(images, draws, strength)

    def views(self) -> tuple[View, ...]:
        """The changes to average over at test time: only kinds that training has shown."""
        shifts = [(0, 0), (-1, -1), (1, 1)] if self.shift else [(0, 0)]
        flips = [False, True] if self.flip else [False]
        return tuple((down, right, flip) for down, right in shifts for flip in flips)

    def _change(self, image: Array, draws: Array, strength: ArrayLike) -> Array:
        """Work out where each pixel comes from, so that the image is resampled only once."""
        mirror, hole, amounts = jnp.split(draws, [1, 3])
        shift, turn, stretch, warp = jnp.split(strength * amounts, [2, 3, 5])
        height, width, _ = image.shape
        centre = (np.array([height, width], np.float32)[:, None, None] - 1) / 2
        grid = np.mgrid[:height, :width].astype(np.float32) - centre
        rows, columns = grid * (1 + self.scale * stretch[:, None, None]) if self.scale else grid
        if self.flip:
            columns = jnp.where(mirror[0] < 0, -columns, columns)
        if self.rotation:
            angle = jnp.deg2rad(self.rotation * turn[0])
            cos, sin = jnp.cos(angle), jnp.sin(angle)
            rows, columns = cos * rows - sin * columns, sin * rows + cos * columns
        source = jnp.stack([rows, columns]) + centre
        source += jnp.round((self.shift + 0.499) * shift)[:, None, None]
        if self.elastic:
            warp = warp.reshape(2, _ELASTIC_GRID, _ELASTIC_GRID)
            source += self.elastic * jax.image.resize(warp, source.shape, "cubic")
        changed = _sample(image, source, between=bool(self.rotation or self.scale or self.elastic))
        if self.cutout:
            offset = grid - jnp.floor((hole[:, None, None] + 1) * (centre + 0.5)) + centre
            reach = strength * self.cutout / 2
            inside = jnp.all((-reach <= offset) & (offset < reach), axis=0)
            changed = jnp.where(inside[..., None], image.mean((0, 1), keepdims=True), changed)
        return changed.astype(image.dtype)


def _sample(image: Array, source: Array, between: bool) -> Array:
    """The image at the (row, column) positions `source`; bilinear if they fall between pixels."""
    if not between:  # Shifts and mirrors move whole rows and columns.
        rows, columns = source[0, :, 0].astype(int), source[1, 0].astype(int)
        return image.take(rows, 0, mode="clip").take(columns, 1, mode="clip")

    def channel(pixels: Array) -> Array:
        return jax.scipy.ndimage.map_coordinates(pixels, list(source), 1, "nearest")

    return jax.vmap(channel, in_axes=-1, out_axes=-1)(image)

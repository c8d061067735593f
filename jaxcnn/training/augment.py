"""Random changes to training images, compiled into the step."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcnn.config import Augment
from jaxcnn.run.forward import View

_ELASTIC_GRID = 5


def augmented(augment: Augment, images: Array, targets: Array, key: Array, size: int) -> tuple:
    """Change float NHWC images and their one-hot targets. Rows from `size` on are padding."""
    if replace(augment, mixup=0, jitter=0) != Augment():
        # One draw for everything: each draw is a loop to compile and run.
        count = 8 + (2 * _ELASTIC_GRID**2 if augment.elastic else 0)
        draws = jax.random.uniform(key, (len(images), count), jnp.float32, minval=-1, maxval=1)
        images = jax.vmap(partial(_change, augment))(images, draws)
    if augment.jitter:
        shape, reach = (2, len(images), 1, 1, 1), augment.jitter
        brightness, contrast = jax.random.uniform(
            jax.random.fold_in(key, 2), shape, images.dtype, 1 - reach, 1 + reach
        )
        mean = images.mean((1, 2, 3), keepdims=True)
        images = brightness * (mean + contrast * (images - mean))
    if augment.mixup:  # Zhang, Cisse, Dauphin and Lopez-Paz. The batch is in random order already.
        weight = jax.random.beta(jax.random.fold_in(key, 1), augment.mixup, augment.mixup)
        partners = (np.arange(len(images)) + 1) % size
        images, targets = (weight * x + (1 - weight) * x[partners] for x in (images, targets))
    return images, targets


def tta_views(augment: Augment) -> tuple[View, ...]:
    """The changes to average over at test time: only kinds that training has shown."""
    shifts = [(0, 0), (-1, -1), (1, 1)] if augment.shift else [(0, 0)]
    flips = [False, True] if augment.flip else [False]
    return tuple((down, right, flip) for down, right in shifts for flip in flips)


def _change(augment: Augment, image: Array, draws: Array) -> Array:
    """Work out where each pixel comes from, so that the image is resampled only once."""
    mirror, hole, shift, turn, stretch, warp = jnp.split(draws, [1, 3, 5, 6, 8])
    height, width, _ = image.shape
    centre = (np.array([height, width], np.float32)[:, None, None] - 1) / 2
    grid = np.mgrid[:height, :width].astype(np.float32) - centre
    rows, columns = grid * (1 + augment.scale * stretch[:, None, None]) if augment.scale else grid
    if augment.flip:
        columns = jnp.where(mirror[0] < 0, -columns, columns)
    if augment.rotation:
        angle = jnp.deg2rad(augment.rotation * turn[0])
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        rows, columns = cos * rows - sin * columns, sin * rows + cos * columns
    source = jnp.stack([rows, columns]) + centre
    source += jnp.round((augment.shift + 0.499) * shift)[:, None, None]
    if augment.elastic:
        warp = warp.reshape(2, _ELASTIC_GRID, _ELASTIC_GRID)
        source += augment.elastic * jax.image.resize(warp, source.shape, "cubic")
    changed = _sample(image, source, any([augment.rotation, augment.scale, augment.elastic]))
    if augment.cutout:
        offset = grid - jnp.floor((hole[:, None, None] + 1) * (centre + 0.5)) + centre
        reach = augment.cutout / 2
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

import jax
import numpy as np
import pytest

import jaxcnn as jc
from jaxcnn.training.augment import augmented


def changed(image, count=300, **settings):
    images = np.tile(image.astype(np.float32)[None, :, :, None], (count, 1, 1, 1))
    change = jax.jit(augmented, static_argnums=(0, 4))
    images, _ = change(jc.Augment(**settings), images, np.zeros(count), jax.random.key(0), count)
    return np.asarray(images)[..., 0]


def where_a_dot_goes(row, column, **settings):
    """Its centre of mass, from the centre of a 21×31 image."""
    dot = np.zeros((21, 31))
    dot[10 + row, 15 + column] = 1
    images, grid = changed(dot, **settings), np.mgrid[-10:11, -15:16]
    return np.einsum("nij,aij->an", images, grid) / images.sum((1, 2))


def test_shifts_are_whole_pixels_and_reach_every_offset():
    offsets = set(zip(*where_a_dot_goes(0, 0, shift=2)))
    assert offsets == {(down, right) for down in range(-2, 3) for right in range(-2, 3)}


def test_rotation_keeps_the_distance_from_the_centre():
    rows, columns = where_a_dot_goes(0, 9, rotation=30)
    angles = np.degrees(np.arctan2(rows, columns))
    assert np.hypot(rows, columns) == pytest.approx(9, abs=0.2)
    assert (angles.min(), angles.max()) == pytest.approx((-30, 30), abs=2)


def test_scale_moves_along_the_radius():
    rows, columns = where_a_dot_goes(0, 9, scale=0.2)
    assert np.abs(rows).max() < 0.01
    assert (columns.min(), columns.max()) == pytest.approx((9 / 1.2, 9 / 0.8), abs=0.4)


def test_elastic_moves_by_about_its_size():
    assert 1.5 < np.abs(where_a_dot_goes(0, 0, elastic=2)).max() < 2.6


def test_flip_mirrors_half_and_only_when_asked():
    assert np.mean(where_a_dot_goes(0, 9, flip=True)[1] == -9) == pytest.approx(0.5, abs=0.1)
    assert (where_a_dot_goes(0, 9, shift=1, rotation=10)[1] > 0).all()


def test_cutout_paints_one_square_in_the_mean_colour():
    image = np.arange(144).reshape(12, 12)
    images = changed(image, cutout=4)
    painted = images != image
    assert painted.sum((1, 2)).max() == 16 and painted.any((1, 2)).all()
    assert images[painted] == pytest.approx(image.mean())


def test_jitter_scales_brightness_and_contrast_apart():
    images = np.tile(np.float32([0.4, 0.6]).reshape(1, 1, 2, 1), (200, 1, 1, 1))
    changed, _ = augmented(jc.Augment(jitter=0.2), images, np.zeros(200), jax.random.key(0), 200)
    brightness = changed.mean((1, 2, 3)) / 0.5
    contrast = np.ptp(changed, axis=2).ravel() / 0.2 / brightness
    for factors in brightness, contrast:
        assert 0.799 < factors.min() < 0.82 and 1.18 < factors.max() < 1.201
    assert abs(np.corrcoef(brightness, contrast)[0, 1]) < 0.25

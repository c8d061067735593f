import os
import struct
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import jaxcnn as jc
from jaxcnn.training.batches import Batches
from jaxcnn.training.optimizers import injected
from jaxcnn.training.setup import Pretrained, Setup
from jaxcnn.training.step import initial_state

needs_hub = pytest.mark.skipif("JAXCNN_TEST_HUB" not in os.environ, reason="needs the hub")


@dataclass(frozen=True)
class Centre(jc.Layer):
    """A user's own layer that has weights and state, mixes the batch and knows it is NHWC."""

    strength: float = 1.0

    def init(self, key, shape):
        return {"rows": jax.random.normal(key, (shape[0],))}, {"calls": jnp.zeros((), jnp.int32)}

    def apply(self, params, state, x, *, train, key):
        if train:
            x, state = x - self.strength * x.mean(0, keepdims=True), {"calls": state["calls"] + 1}
        return x + params["rows"][None, :, None, None], state


def assert_close(actual, expected, tolerance=2e-5):
    """Trees agree to `tolerance` of each array's largest value, or of 0.1 if that is more."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for (path, got), wanted in zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected)):
        assert np.shape(got) == np.shape(wanted), path
        scale = max(float(np.abs(wanted).max()), 0.1)
        np.testing.assert_allclose(
            got, wanted, rtol=0, atol=tolerance * scale, err_msg=str(path), equal_nan=False
        )


def random_data(count=12, shape=(6, 6, 1), classes=3):
    images = np.random.default_rng(0).integers(0, 256, (count, *shape), np.uint8)
    labels = np.arange(count) % classes
    return jc.Dataset.from_arrays(images, labels, images, labels)


def step_arguments(config, data, tuned=None):
    """What `train_steps` takes. The state has only shapes, so nothing is compiled."""
    setup = Setup(config, data, Pretrained({}, {}), tuned)
    weights = jax.eval_shape(lambda: jc.init(config.model, jax.random.key(0), data.shape))
    state = initial_state.eval_shape(setup.program, *weights, injected(config))
    examples = data.train.images, data.train.labels
    batches = Batches(*examples, setup.batch_size, 0, True, setup.program.sharding)
    return setup.program, state, next(batches.stacks(0, 1, 1))[1], np.uint32(0)


def idx_bytes(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_pictures(folder, counts, size=(8, 8), channels=3):
    """So many different PNG files in each named subfolder, whose number is in their first pixel."""
    for place, (name, count) in enumerate(counts.items()):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            pixels = np.random.default_rng([place, index]).integers(
                0, 256, (*size, channels), np.uint8
            )
            pixels[0, 0] = place
            Image.fromarray(pixels.squeeze()).save(folder / name / f"{index}.png")
    return folder


def photo(seed, size=64):
    """A picture with detail at every scale, as a photograph has."""
    random = np.random.default_rng(seed)
    layers = (
        Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)).resize((size, size))
        for side in (4, 8, 16)
    )
    return Image.fromarray(np.average([*layers], 0, (3, 2, 1)).astype(np.uint8))


def write_photos(folder, counts, size=64, suffix="png", first=0):
    """So many different photos in each named subfolder, numbered through from `first`."""
    names = [name for name, count in counts.items() for _ in range(count)]
    for seed, name in enumerate(names, first):
        (folder / name).mkdir(parents=True, exist_ok=True)
        photo(seed, size).save(folder / name / f"{seed}.{suffix}")
    return folder

"""Every tuned operation agrees with its reference, in value and gradient, on random geometry."""

from functools import partial

import jax
import numpy as np
import pytest

from jaxcnn.ops import reference, tuned
from jaxcnn.ops.geometry import place_window
from jaxcnn.ops.tuned import patches, winograd
from tests.helpers import assert_close


def random_window(random, largest_size, largest_stride, smallest_size=1):
    size = tuple(random.integers(smallest_size, largest_size + 1, 2).tolist())
    stride = tuple(random.integers(1, largest_stride + 1, 2).tolist())
    explicit = tuple(tuple(random.integers(0, side, 2).tolist()) for side in size)
    padding = ["valid", "same", explicit][random.integers(3)]
    batch, channels = random.integers(1, 5, 2).tolist()
    shape = (batch, *(side + int(random.integers(0, 9)) for side in size), channels)
    return shape, size, place_window(shape, size, stride, padding)


def assert_same_function(on_planes, on_images, x, *weights, tolerance=2e-5):
    def with_derivatives(function):
        y, pull_back = jax.vjp(function, x, *weights)
        cotangent = np.random.default_rng(99).normal(size=y.shape).astype(np.float32)
        return y, pull_back(cotangent)

    def rewritten(x, *weights):
        return tuned.to_images(on_planes(tuned.to_planes(x), *weights))

    # As arguments, so that the compiler does not fold everything into constants.
    @jax.jit
    def both(*arrays):
        nonlocal x, weights
        x, *weights = arrays
        return with_derivatives(rewritten), with_derivatives(on_images)

    assert_close(*both(x, *weights), tolerance)


def check_convolution(lowering, random, shape, size, window, tile):
    x = random.normal(size=shape).astype(np.float32)
    w = random.normal(size=(*size, shape[-1], random.integers(1, 6))).astype(np.float32)
    assert lowering.cost(window, tile, 1, 1, 1, 1) < np.inf
    assert_same_function(
        lambda x, w, b: lowering.conv(x, lowering.kernel(w, window, tile), window, tile, b),
        lambda x, w, b: reference.conv(x, w, window) + b[None, None, None],
        x, w, random.normal(size=w.shape[-1]).astype(np.float32),
    )  # fmt: skip


@pytest.mark.parametrize("seed", range(20))
def test_patches(seed):
    random = np.random.default_rng(seed)
    tile = tuple(random.integers(1, 3, 2).tolist())
    check_convolution(patches, random, *random_window(random, 5, 3), tile)


@pytest.mark.parametrize("seed", range(20))
def test_winograd(seed):
    random = np.random.default_rng(seed)
    stride = 1 + seed % 3
    shape, size, window = random_window(random, 7, stride, smallest_size=stride + 1)
    cells = winograd.at_stride_one(window)
    tile = tuple(int(random.integers(1, min(4, 9 - slide.size) + 1)) for slide in cells)
    check_convolution(winograd, random, shape, size, window, tile)


@pytest.mark.parametrize("pool", ["max_pool", "sum_pool"])
@pytest.mark.parametrize("seed", range(12))
def test_pools_with_many_ties(pool, seed):
    random = np.random.default_rng(seed)
    shape, _, window = random_window(random, 4, 4)
    x = random.integers(-3, 0, shape).astype(np.float32)
    assert_same_function(
        *(partial(getattr(ops, pool), window=window) for ops in (tuned, reference)), x
    )


def test_batch_norm_far_from_zero():
    random = np.random.default_rng(0)
    x = (100 + random.normal(size=(3, 4, 5, 6))).astype(np.float32)
    gain, bias = random.normal(size=(2, 6)).astype(np.float32)
    functions = [lambda *a, ops=ops: ops.batch_norm(*a, 1e-5)[0] for ops in (tuned, reference)]
    assert_same_function(*functions, x, gain, bias, tolerance=1e-4)


@pytest.mark.parametrize(
    ("channels", "size", "stride", "lowering"),
    [(1, 3, 1, patches), (32, 1, 1, patches), (32, 3, 1, winograd), (3, 7, 2, winograd)],
)
def test_winograd_is_chosen_where_it_saves_much(channels, size, stride, lowering):
    window = place_window((32, 64, 64, channels), size, stride, "same")
    assert (
        tuned.prepare_kernel(np.zeros((size, size, channels, 32)), window, 32).lowering is lowering
    )

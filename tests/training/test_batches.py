import jax
import numpy as np
import pytest

from jaxcnn.run.sharding import Sharding
from jaxcnn.training import batches
from jaxcnn.training.batches import Batches


def shown(own, first, period):
    stacks = list(own.stacks(first, 3 * own.per_epoch, period))
    return [np.concatenate([stack[part][:taken] for taken, stack in stacks]) for part in range(3)]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("seed", range(15))
def test_every_epoch_shows_every_image_once_wherever_it_resumes(seed, streamed, monkeypatch):
    for name, value in {"STREAMED": 0, "WINDOW": 7, "BLOCK": 3}.items() if streamed else ():
        monkeypatch.setattr(batches, name, value)
    count, size, capacity, period = np.random.default_rng(seed).integers(1, 30, 4).tolist()
    sharding, numbers = Sharding((jax.devices()[0],), size + 1, capacity), np.arange(count)
    own = Batches(numbers.astype(np.uint8), numbers, min(size, count), seed, True, sharding)
    pixels, labels, weights = shown(own, 0, period)
    assert (pixels == labels).all() and np.allclose(weights.sum(1), 1)
    for epoch, is_real in zip(labels.reshape(3, -1), weights.reshape(3, -1) > 0):
        assert sorted(epoch[is_real]) == list(range(count))
    first = seed % len(labels)
    assert (shown(own, first, 5)[1] == labels[first:]).all()


def test_a_host_reads_only_its_shard(monkeypatch):
    monkeypatch.setattr("jaxcnn.run.sharding.is_local", lambda device: device == "ours")
    sharding = Sharding(("theirs", "ours"), 3, 2)
    own = Batches(np.arange(1, 11, dtype=np.uint8), np.arange(10), 5, 0, False, sharding)
    _, stack = next(own.stacks(0, 2, 2))
    assert stack.images[:, :2].tolist() == [[4, 5], [9, 10]]
    assert np.allclose(stack.weights, [0.2, 0.2, 0])

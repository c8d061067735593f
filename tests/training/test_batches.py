import jax
import numpy as np
import pytest

from jaxcnn.hardware.placement import Placement
from jaxcnn.training import batches
from jaxcnn.training.batches import Batches


def shown(own, first, period, placement):
    stacks = list(own.stacks(first, 3 * own.per_epoch, period, placement))
    return [np.concatenate([stack[part][:taken] for _, taken, stack in stacks]) for part in (1, 0)]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("seed", range(15))
def test_every_epoch_shows_every_image_once_wherever_it_resumes(seed, streamed, monkeypatch):
    for name, value in {"STREAMED": 0, "WINDOW": 7, "BLOCK": 3}.items() if streamed else ():
        monkeypatch.setattr(batches, name, value)
    count, size, capacity, period = np.random.default_rng(seed).integers(1, 30, 4).tolist()
    own = Batches(np.arange(count, dtype=np.uint8), np.arange(count), min(size, count), seed, True)
    placement = Placement((jax.devices()[0],), size + 1, capacity)
    labels, pixels = shown(own, 0, period, placement)
    for epoch, images in zip(labels.reshape(3, -1), pixels.reshape(3, -1)):
        assert sorted(epoch[epoch >= 0]) == list(range(count))
        assert (images == epoch)[epoch >= 0].all()
    first = seed % len(labels)
    assert (shown(own, first, 5, placement)[0] == labels[first:]).all()


def test_a_host_reads_only_its_share(monkeypatch):
    monkeypatch.setattr("jaxcnn.hardware.placement.is_own", lambda device: device == "ours")
    own = Batches(np.arange(1, 11, dtype=np.uint8), np.arange(10), 5, seed=0, shuffle=False)
    _, _, stack = next(own.stacks(0, 2, 2, Placement(("theirs", "ours"), 6, 2)))
    assert stack.images.tolist() == [[4, 5, 0], [9, 10, 0]] and stack.size.tolist() == [5, 5]

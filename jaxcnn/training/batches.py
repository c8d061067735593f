"""Which images each step trains on."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jaxcnn.data.dataset import Split
from jaxcnn.training.step import Batch


def count_steps(images: int, batch_size: int, epochs: float) -> int:
    """The steps that `fit` takes, for a schedule. An epoch's last batch may be a short one.

    >>> count_steps(images=250, batch_size=100, epochs=2)
    6
    """
    return max(1, round(epochs * -(-images // batch_size)))


@dataclass(frozen=True)
class Batches:
    """Each epoch shows every image once, in an order that depends on the seed and the epoch."""

    split: Split
    size: int
    seed: int
    shuffle: bool

    @property
    def per_epoch(self) -> int:
        return count_steps(len(self.split), self.size, epochs=1)

    def stacks(
        self, steps: int, period: int, capacity: tuple[int, int]
    ) -> Iterator[tuple[int, int, Batch]]:
        """(first step, steps, batches), with a break after every `period` steps.

        Every stack has the `capacity` (batches, images), so that one compiled program takes all.
        """
        waiting = np.empty((0, self.size), np.int64)
        orders = map(self._order, itertools.count())
        first = 0
        while first < steps:
            count = min(capacity[0], steps - first, period - first % period)
            if len(waiting) < count:
                epochs = -(-(count - len(waiting)) // self.per_epoch)
                waiting = np.concatenate([waiting, *itertools.islice(orders, epochs)])
            yield first, count, self._stack(waiting[:count], capacity)
            first, waiting = first + count, waiting[count:]

    def _order(self, epoch: int) -> np.ndarray:
        """A row of image numbers for each step; a filler is its number minus the count."""
        count = len(self.split)
        order = np.arange(count)
        if self.shuffle:
            np.random.default_rng([self.seed, epoch]).shuffle(order)
        # Real images fill up the last batch, so that batch norm sees nothing strange.
        fillers = order[: -count % self.size] - count
        return np.concatenate([order, fillers]).reshape(-1, self.size)

    def _stack(self, rows: np.ndarray, capacity: tuple[int, int]) -> Batch:
        images = np.zeros((*capacity, *self.split.images.shape[1:]), np.uint8)
        labels = np.full(capacity, -1, np.int32)
        images[: len(rows), : self.size] = self.split.images[rows]
        labels[: len(rows), : self.size] = np.where(rows < 0, -1, self.split.labels[rows])
        sizes = (labels >= 0).sum(axis=1, dtype=np.float32)
        return Batch(images, labels, sizes, augmentation=np.ones_like(sizes))

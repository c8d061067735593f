"""Which images each step trains on."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jaxcnn.data.storage import release
from jaxcnn.training.placement import Placement
from jaxcnn.training.step import Batch

# Images beyond STREAMED bytes may be on a disk, which is slow to read at random. They are cut
# into blocks, the blocks are shuffled, and then the images within each window of blocks.
STREAMED, WINDOW, BLOCK = 256_000_000, 64_000_000, 64_000


def count_steps(images: int, batch_size: int, epochs: float) -> int:
    """The steps that `fit` takes, for a schedule. An epoch's last batch may be a short one.

    >>> count_steps(images=250, batch_size=100, epochs=2)
    6
    """
    return max(1, round(epochs * -(-images // batch_size)))


@dataclass(frozen=True, eq=False)
class Batches:
    """Each epoch shows every image once, in an order that depends on the seed and the epoch."""

    images: np.ndarray
    labels: np.ndarray
    size: int
    seed: int
    shuffle: bool

    @property
    def per_epoch(self) -> int:
        return count_steps(len(self.labels), self.size, epochs=1)

    def stacks(
        self, first: int, steps: int, period: int, placement: Placement
    ) -> Iterator[tuple[int, int, Batch]]:
        """(first step, steps, batches) up to `steps`, with a break after every `period` steps.

        Every stack has the placement's capacity, so that one compiled program takes all.
        """
        orders = map(self._order, itertools.count(first // self.per_epoch))
        waiting, read = next(orders)[first % self.per_epoch :], 0
        while first < steps:
            count = min(placement.batches_per_call, steps - first, period - first % period)
            if len(waiting) < count:
                epochs = -(-(count - len(waiting)) // self.per_epoch)
                waiting = np.concatenate([waiting, *itertools.islice(orders, epochs)])
            yield first, count, (stack := self._stack(waiting[:count], placement))
            first, waiting, read = first + count, waiting[count:], read + stack.images.nbytes
            if read > WINDOW / 2 and self.images.nbytes > STREAMED:
                release(self.images)
                read = 0

    def _order(self, epoch: int) -> np.ndarray:
        """A row of image numbers for each step; a filler is its number minus the count."""
        count, random = len(self.labels), np.random.default_rng([self.seed, epoch])
        order, image_bytes = np.arange(count), self.images[0].nbytes
        window = count
        if self.shuffle and self.images.nbytes > STREAMED:
            block, window = max(1, BLOCK // image_bytes), max(1, WINDOW // image_bytes)
            starts = random.permutation(np.arange(0, count, block))
            order = (starts[:, None] + np.arange(block)).ravel()
            order = order[order < count]
        for start in range(0, count if self.shuffle else 0, window):
            random.shuffle(order[start : start + window])
        # Real images fill up the last batch, so that batch norm sees nothing strange.
        fillers = order[: -count % self.size] - count
        return np.concatenate([order, fillers]).reshape(-1, self.size)

    def _stack(self, rows: np.ndarray, placement: Placement) -> Batch:
        """Of each batch, a host reads only the images for its own devices."""
        labels = np.full(placement.capacity, -1, np.int32)
        labels[: len(rows), : self.size] = np.where(rows < 0, -1, self.labels[rows])
        sizes = (labels >= 0).sum(axis=1, dtype=np.float32)
        labels, rows = labels[:, placement.own_images], rows[:, placement.own_images]
        images = np.zeros((*labels.shape, *self.images.shape[1:]), self.images.dtype)
        images[: len(rows), : rows.shape[1]] = self.images[rows]
        return Batch(images, labels, sizes, augmentation=np.ones_like(sizes))

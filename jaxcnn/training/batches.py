"""Which images each step trains on."""

import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import ceil

import numpy as np

from jaxcnn.data.storage import gather
from jaxcnn.hardware.placement import Placement
from jaxcnn.training.step import Batch

# Images beyond STREAMED bytes may be on a disk, which is slow to read at random. They are cut
# into blocks, the blocks are shuffled, and then the images within each window of blocks.
STREAMED, WINDOW, BLOCK = 256_000_000, 48_000_000, 128_000


def count_steps(images: int, batch_size: int, epochs: float) -> int:
    """The steps that `fit` takes, for a schedule. An epoch's last batch may be a short one.

    >>> count_steps(images=250, batch_size=100, epochs=2)
    6
    """
    return max(1, round(epochs * ceil(images / batch_size)))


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
        spans = self._spans(first, steps, placement.batches_per_call)
        if self._window:  # The next window is read while this one is trained on.
            reader = ThreadPoolExecutor(1)
            futures = (reader.submit(self._read, rows, placement) for rows in spans)
            loaded = (future.result() for future in one_ahead(futures))
        else:
            loaded = ((rows, self.images, rows[:, placement.own_images]) for rows in spans)
        for rows, images, places in loaded:
            while len(rows):
                count = min(placement.batches_per_call, len(rows), period - first % period)
                yield first, count, self._stack(rows[:count], images[places[:count]], placement)
                first, rows, places = first + count, rows[count:], places[count:]

    @property
    def _window(self) -> int | None:
        """The steps in a window, if the images are streamed."""
        is_streamed = self.images.nbytes > STREAMED
        return max(1, WINDOW // (self.size * self.images[0].nbytes)) if is_streamed else None

    def _spans(self, first: int, steps: int, per_call: int) -> Iterator[np.ndarray]:
        """The steps' rows of image numbers, by windows, or else by one or more whole epochs."""
        epochs = 1 if self._window else max(1, per_call // self.per_epoch)
        for epoch in range(first // self.per_epoch, ceil(steps / self.per_epoch), epochs):
            start = epoch * self.per_epoch
            last = min(epoch + epochs, ceil(steps / self.per_epoch))
            rows = np.concatenate([*map(self._order, range(epoch, last))])[: steps - start]
            length = self._window or len(rows)
            for offset in range(0, len(rows), length):
                if len(span := rows[max(offset, first - start) : offset + length]):
                    yield span

    def _read(self, rows: np.ndarray, placement: Placement) -> tuple[np.ndarray, ...]:
        """The rows, this host's images for them, and the places of those."""
        own = rows[:, placement.own_images] % len(self.labels)
        return rows, gather(self.images, own.ravel()), np.arange(own.size).reshape(own.shape)

    def _order(self, epoch: int) -> np.ndarray:
        """A row of image numbers for each step; a filler is its number minus the count."""
        count = len(self.labels)
        order = self._shuffled(epoch) if self.shuffle else np.arange(count)
        # Real images fill up the last batch, so that batch norm sees nothing strange.
        fillers = order[: -count % self.size] - count
        return np.concatenate([order, fillers]).reshape(-1, self.size)

    def _shuffled(self, epoch: int) -> np.ndarray:
        count, random = len(self.labels), np.random.default_rng([self.seed, epoch])
        if not self._window:
            return random.permutation(count)
        block, window = max(1, BLOCK // self.images[0].nbytes), self._window * self.size
        starts = random.permutation(np.arange(0, count, block))
        order = (starts[:, None] + np.arange(block)).ravel()
        order = order[order < count]
        for start in range(0, count, window):
            random.shuffle(order[start : start + window])
        return order

    def _stack(self, rows: np.ndarray, own: np.ndarray, placement: Placement) -> Batch:
        """Of each batch, a host has only the images for its `own` devices."""
        labels = np.full(placement.capacity, -1, np.int32)
        labels[: len(rows), : self.size] = np.where(rows < 0, -1, self.labels[rows])
        sizes = (labels >= 0).sum(axis=1, dtype=np.float32)
        labels = labels[:, placement.own_images]
        images = np.zeros((*labels.shape, *own.shape[2:]), own.dtype)
        images[: len(own), : own.shape[1]] = own
        return Batch(images, labels, sizes, augmentation=np.ones_like(sizes))


def one_ahead(items: Iterable) -> Iterator:
    """Yield each item once the next has been started, so that its work overlaps with ours."""
    for item, _ in itertools.pairwise(itertools.chain(items, [None])):
        yield item

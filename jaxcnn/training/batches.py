"""Which images each step trains on."""

import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from jaxcnn.data.storage import gather
from jaxcnn.run.sharding import Sharding, padded

# Images beyond STREAMED bytes may be on a disk, which is slow to read at random. They are cut
# into blocks, the blocks are shuffled, and then the images within each window of blocks.
STREAMED, WINDOW, BLOCK = 256_000_000, 48_000_000, 128_000


class Batch(NamedTuple):
    """The weights add up to 1, and an example whose weight is 0 is padding."""

    images: Any
    targets: Any  # labels at first, and then a row of probabilities for each image
    weights: Any


def count_steps(images: int, batch_size: int, epochs: float) -> int:
    """The steps that training takes over `epochs` of so many `images`, for a schedule.

    An epoch's last batch may have fewer images than `batch_size`.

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
    sharding: Sharding

    @property
    def per_epoch(self) -> int:
        return count_steps(len(self.labels), self.size, epochs=1)

    def stacks(self, first: int, steps: int, period: int) -> Iterator[tuple[int, Batch]]:
        """The batches from step `first` up to `steps`, with a break after every `period` steps.

        Every stack is padded to one size, so that one compiled program takes all. It comes with
        the number of batches that it really has.
        """
        spans, local = self._spans(first, steps), self.sharding.local_rows
        if self._window:  # The next window is read while this one is trained on.
            reader = ThreadPoolExecutor(1)
            loaded = (x.result() for x in one_ahead(reader.submit(self._read, x) for x in spans))
        else:
            loaded = ((rows, self.images, rows[:, local]) for rows in spans)
        for rows, images, places in loaded:
            while len(rows):
                count = min(self.sharding.batches_per_call, len(rows), period - first % period)
                is_real = (rows[:count] >= 0).astype(np.float32)
                weights = (is_real / is_real.sum(1, keepdims=True))[:, local]
                stack = images[places[:count]], self.labels[rows[:count, local]], weights
                yield count, Batch(*(padded(x, self.sharding.batches_per_call) for x in stack))
                first, rows, places = first + count, rows[count:], places[count:]

    @property
    def _window(self) -> int | None:
        """The steps in a window, if the images are streamed."""
        is_streamed = self.images.nbytes > STREAMED
        return max(1, WINDOW // (self.size * self.images[0].nbytes)) if is_streamed else None

    def _spans(self, first: int, steps: int) -> Iterator[np.ndarray]:
        """The steps' rows of image numbers, by windows, or else by one or more whole epochs."""
        epochs = 1 if self._window else max(1, self.sharding.batches_per_call // self.per_epoch)
        for epoch in range(first // self.per_epoch, ceil(steps / self.per_epoch), epochs):
            start = epoch * self.per_epoch
            last = min(epoch + epochs, ceil(steps / self.per_epoch))
            rows = np.concatenate([*map(self._order, range(epoch, last))])[: steps - start]
            length = self._window or len(rows)
            for offset in range(0, len(rows), length):
                if len(span := rows[max(offset, first - start) : offset + length]):
                    yield span

    def _read(self, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        """The rows, this host's images for them, and the positions of those."""
        own = rows[:, self.sharding.local_rows] % len(self.labels)
        return rows, gather(self.images, own.ravel()), np.arange(own.size).reshape(own.shape)

    def _order(self, epoch: int) -> np.ndarray:
        """A row of image numbers for each step. Padding is real images, by negative index."""
        count = len(self.labels)
        order = self._shuffled(epoch) if self.shuffle else np.arange(count)
        rows = np.concatenate([order, order[: -count % self.size] - count]).reshape(-1, self.size)
        return np.hstack([rows, np.full((len(rows), self.sharding.batch_size - self.size), -1)])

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


def sample(images: np.ndarray, most: int) -> np.ndarray:
    """Some of the images, always the same ones."""
    count = min(most, len(images))
    return gather(images, np.random.default_rng(0).choice(len(images), count, replace=False))


def one_ahead(items: Iterable) -> Iterator:
    """Yield each item once the next has been started, so that its work overlaps with ours."""
    for item, _ in itertools.pairwise(itertools.chain(items, [None])):
        yield item

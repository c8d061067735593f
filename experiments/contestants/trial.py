"""How a peer finds its fastest way to predict."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from measuring import timed, wait_until_idle

from contestants import Predict

_TRIAL_SECONDS = 0.1


def batch_sizes(count: int) -> Sequence[int]:
    """Those worth trying on a CPU. Each divides the count, so that shapes can be static."""
    return [size for size in ((10, 50, 250) if count > 1000 else (1, 4, 8)) if count % size == 0]


def in_batches(forward: Callable[[np.ndarray], Any], size: int) -> Predict:
    def predict(images: np.ndarray) -> np.ndarray:
        if len(images) == size:
            return forward(images)
        return np.concatenate([forward(images[i : i + size]) for i in range(0, len(images), size)])

    return predict


def fastest(
    ways: Callable[[int], Iterable[Predict]], images: np.ndarray, sizes: Sequence[int] = ()
) -> Predict:
    """The best on some of the images, of all the `ways` to predict with each batch size."""
    sizes = sizes or batch_sizes(len(images))
    sample = images[: 2 * max(sizes)]

    def seconds(size: int, predict: Predict) -> float:
        wait_until_idle()
        for _ in range(2):  # TorchScript optimises in the second call.
            predict(sample[:size])
        times = [timed(lambda: predict(sample))]
        while sum(times) < _TRIAL_SECONDS:
            times.append(timed(lambda: predict(sample)))
        return float(np.median(times))

    # A generator, so that each loser's memory is freed.
    candidates = ((size, predict) for size in sizes for predict in ways(size))
    return min(candidates, key=lambda candidate: seconds(*candidate))[1]

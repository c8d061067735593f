"""Which examples to hold out. Each has a random key, and those with equal keys stay together."""

import numpy as np

TEST_FRACTION, MOST_TEST_IMAGES = 0.2, 10_000  # where the data has no test split
_NEVER = np.iinfo(np.uint64).max


def for_testing(keys: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A mask of the keys below a fixed bound, so that none depends on the other examples.

    Only a class so small that chance leaves it on one side has a group moved to the other.
    """
    keys = protected(keys, labels)
    beyond_limit = np.sort(keys)[MOST_TEST_IMAGES:].min(initial=_NEVER)
    held = keys < min(beyond_limit, np.uint64(TEST_FRACTION * 2**64))
    classes = [rows for rows in _by_class(np.arange(len(keys)), labels) if len(rows)]
    for own in classes:
        if not held[own].any() and keys[own].min() < keys[own].max():
            held |= keys == keys[own].min()
    for own in classes:
        if held[own].all():
            held &= keys != keys[own].max()
    return held


def fraction_of_each_class(keys: np.ndarray, labels: np.ndarray, fraction: float) -> np.ndarray:
    """A mask of each class's lowest keys: at least one, but never all."""
    wanted = np.diff(np.rint(fraction * np.bincount(labels, minlength=1).cumsum()), prepend=0)
    chosen = []
    for own, count in zip(_by_class(keys, labels), wanted.clip(1)):
        values, first = np.unique(np.sort(own), return_index=True)
        chosen.append(values[:-1][first[:-1] < count])
    return np.isin(keys, np.concatenate(chosen))


def protected(keys: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """With the highest key for a group that holds most of a class, so that it is trained on."""
    dominant = []
    for own in _by_class(keys, labels):
        values, counts = np.unique(own, return_counts=True)
        dominant.append(values[2 * counts > len(own)])
    return np.where(np.isin(keys, np.concatenate(dominant)), np.uint64(_NEVER), keys)


def _by_class(values: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    return np.split(values[labels.argsort()], np.bincount(labels, minlength=1).cumsum()[:-1])

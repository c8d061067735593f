"""Pairs of close perceptual hashes, found by sorting rather than by comparing all with all."""

import numpy as np

from jaxcnn.data.duplicates.hashes import SIDE, distance, orientations

_NEIGHBOURS = np.arange(-2, 2)  # around a hash's place in a sorted list
_BATCH = 50_000


def close_pairs(hashes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Rows of (position in `hashes`, position among the perceptual hashes `others`) of copies.

    Two hashes that differ in few bits agree in some long run of bits. Sorted from the start of
    that run, they are neighbours; so the hashes are sorted once from each of several starts.
    """
    pairs = [np.empty((0, 2), int)]
    others = np.ascontiguousarray(others)
    indexes = [_sorted_from(start, others) for start in range(SIDE)] if len(others) else []
    for first in range(0, len(hashes), _BATCH):
        rows = first + np.flatnonzero(hashes["tolerance"][first : first + _BATCH] >= 0)
        queries = orientations(hashes[rows]).reshape(-1, SIDE)
        rows = np.tile(rows, 8)
        tolerance = hashes["tolerance"][rows]
        for start, (keys, order) in enumerate(indexes):
            own_keys, own = _sorted_from(start, queries)
            places, most_bits = keys.searchsorted(own_keys), 64 * tolerance[own] + 1
            for offset in _NEIGHBOURS:
                # Most neighbours are told apart by their keys alone, which lie in order in memory.
                differing = np.bitwise_count(keys.take(places + offset, mode="clip") ^ own_keys)
                likely = np.flatnonzero(differing <= most_bits)
                mine, other = own[likely], order.take(places[likely] + offset, mode="clip")
                is_close = distance(queries.take(mine, 0), others.take(other, 0)) <= tolerance[mine]
                pairs.append(np.c_[rows[mine[is_close]], other[is_close]])
        pairs = [_distinct(np.concatenate(pairs))]
    return pairs[0]


def _distinct(pairs: np.ndarray) -> np.ndarray:
    """Each pair as one number is sorted much faster than as a row."""
    numbers = np.unique(pairs.astype(np.uint32).view(np.uint64))
    return numbers.view(np.uint32).reshape(-1, 2).astype(int)


def _sorted_from(start: int, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 64 bits from row `start` of each hash as a number, sorted; and their order."""
    rows = (start + np.arange(4)[::-1]) % SIDE
    keys = hashes.take(rows, 1).view(np.uint64)[:, 0]
    order = keys.argsort()
    return keys[order], order

"""Which pictures must stay on one side of a split."""

from typing import NamedTuple

import numpy as np

from jaxcnn.data.duplicates.alignment import FREQUENCIES, aligned_pairs
from jaxcnn.data.duplicates.hashes import exact_hash
from jaxcnn.data.duplicates.search import close_pairs
from jaxcnn.data.split import Split
from jaxcnn.data.storage import cached, joined

# Aligning costs ten times as much as reading a tiny picture, so large sets of those go without.
_TINY, _MOST_TINY = 32 * 32, 5000
_VERSION = 1  # Raise it when other pairs would be found, to outdate the cache.


class Groups(NamedTuple):
    keys: np.ndarray  # for each picture a random 64-bit number, which its whole group shares
    copies: int  # how many pictures have an exact or near copy
    alike: np.ndarray  # which pictures look so like many others that their copies cannot be told


def find_groups(split: Split) -> Groups:
    """Join copies, and rows with one value in `split.groups`. Their order does not matter."""
    exact, distinct, places = np.unique(
        split.hashes["exact"], return_index=True, return_inverse=True
    )
    hashes, labels = split.hashes[distinct], split.labels[distinct]
    pairs = close_pairs(hashes, hashes["positive"])
    pairs = np.concatenate([pairs, places[_aligned([split], distinct)]])
    # From a fixed camera, every picture is close to every other. Then ask for closer matches.
    crowded = _crowded(pairs, labels)
    rows = np.flatnonzero(crowded)
    strict = hashes[rows]
    strict["tolerance"] /= 5
    closest = rows[close_pairs(strict, strict["positive"])]
    pairs = np.concatenate([pairs[~crowded[pairs[:, 0]]], closest])
    pairs = pairs[~_crowded(pairs, labels)[pairs[:, 0]]]
    of_copies = _components(pairs, len(exact))[places]
    copies = int((np.bincount(of_copies)[of_copies] > 1).sum())

    # A group's key is its least hash. A named group's comes first, so that it may gain pictures.
    ranks = exact | np.uint64(1 << 63)
    if split.groups is not None:
        named = np.flatnonzero(split.groups != "")
        names, numbers = np.unique(split.groups[named], return_inverse=True)
        pairs = np.concatenate([pairs, np.c_[places[named], len(exact) + numbers]])
        of_names = [exact_hash(np.array(name)) >> 1 for name in names.tolist()]
        ranks = np.concatenate([ranks, np.array(of_names, np.uint64)])
    components = _components(pairs, len(ranks))
    least = np.full(len(ranks), np.iinfo(np.uint64).max)
    np.minimum.at(least, components, ranks)
    # The least of many has low first bits, but its last bits are as random as ever.
    return Groups(least.byteswap()[components[places]], copies, crowded[places])


def near_copies(split: Split, others: Split) -> np.ndarray:
    """Which pictures of `split` have a near copy among the `others`."""
    found = np.zeros(len(split) + len(others), bool)
    found[close_pairs(split.hashes, others.hashes["positive"])[:, 0]] = True
    pairs = np.sort(_aligned([split, others], np.arange(len(found))))
    found[pairs[pairs[:, 1] >= len(split), 0]] = True
    return found[: len(split)]


def _aligned(splits: list[Split], rows: np.ndarray) -> np.ndarray:
    """Pairs of `rows`, which count through the splits, that are copies once aligned."""
    first = splits[0]
    area = first.images[:1, ..., 0].size if first.originals is None else first.originals["area"]
    if len(rows) < 2 or ((are_tiny := bool(np.median(area) <= _TINY)) and len(rows) > _MOST_TINY):
        return np.empty((0, 2), int)
    hashes = np.concatenate([split.hashes for split in splits])

    def align() -> np.ndarray:
        pieces = (piece for split in splits for piece in split.spectra(FREQUENCIES))
        all_spectra = joined(pieces, (FREQUENCIES, FREQUENCIES), np.float16)
        return aligned_pairs(all_spectra, hashes["tolerance"], rows, are_tiny)

    if first.originals is None and len(rows) <= _MOST_TINY:
        return align()
    # The images come quickly the second time, and so should this.
    subject = exact_hash(hashes["exact"]), exact_hash(rows)
    _, pairs = cached(subject, _VERSION, lambda _: align().tolist())
    return np.array(pairs, int).reshape(-1, 2)


def _crowded(pairs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Which pictures are in a group too large, and too mixed in class, to be copies of one."""
    components = _components(pairs, len(labels))
    sizes, crowded = np.bincount(components), np.zeros(len(labels), bool)
    for component in np.flatnonzero(sizes >= max(12, len(labels) / 20)):
        members = components == component
        crowded[members] = np.bincount(labels[members]).max() < 0.9 * sizes[component]
    return crowded


def _components(pairs: np.ndarray, count: int) -> np.ndarray:
    if (pairs[:, 0] == pairs[:, 1]).all():
        return np.arange(count)
    from scipy.sparse import coo_array, csgraph  # which takes a while

    links = coo_array((np.ones(len(pairs), bool), pairs.T), (count, count))
    return np.asarray(csgraph.connected_components(links, directed=False)[1])

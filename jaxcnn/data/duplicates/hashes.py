"""An exact and a perceptual hash for each picture.

The perceptual hash says which of a picture's lowest spatial frequencies are clearly positive.
Saving, resizing and brightening leave most of those bits alone, and mirroring only rearranges them.
"""

from functools import lru_cache

import numpy as np
import xxhash

SIDE = 16  # A hash has a bit for each of SIDE × SIDE frequencies.
_NOISE = 0.003  # A frequency is noise if it has less than this fraction of the picture's contrast.
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)

HASHES = np.dtype(
    [
        ("exact", np.uint64),
        ("positive", np.uint16, SIDE),  # the perceptual hash
        ("negative", np.uint16, SIDE),  # for the hash of a mirrored copy
        ("tolerance", np.float32),  # how far a copy's hash may be from it
    ]
)


def exact_hash(pixels: np.ndarray) -> int:
    return xxhash.xxh3_64_intdigest(np.ascontiguousarray(pixels).data)


def spectra(images: np.ndarray, side: int) -> np.ndarray:
    """The lowest side × side DCT coefficients of NHWC images in grey, at a contrast of 1."""
    count, height, width, channels = images.shape
    grey = images.astype(np.float32)
    if images.dtype != np.uint8:  # A large offset, as of kelvins, would drown the detail.
        grey -= grey[:, :1, :1]
    weights = _LUMA if channels == 3 else np.ones(channels, np.float32)
    rows = (grey.reshape(-1, channels) @ weights if channels > 1 else grey).reshape(-1, width)
    across = (rows @ cosines(side, width).T).reshape(count, height, side)
    result = cosines(side, height) @ across
    mean, result[:, 0, 0] = abs(result[:, 0, 0]), 0
    contrast = np.sqrt(np.einsum("nij,nij->n", result[:, :SIDE, :SIDE], result[:, :SIDE, :SIDE]))
    # What an even picture has is only rounding error.
    return result / np.where(contrast > 1e-5 * mean, contrast, np.inf)[:, None, None]


@lru_cache(maxsize=64)
def cosines(count: int, size: int) -> np.ndarray:
    """The first `count` DCT basis vectors over `size` pixels; zeros for those that are too fine."""
    frequencies = np.arange(count)[:, None]
    basis = np.cos(np.pi * frequencies * (np.arange(size) + 0.5) / size) * (frequencies < size)
    return (basis * np.sqrt(np.where(frequencies, 2, 1) / size)).astype(np.float32)


def hashes_of(spectra: np.ndarray, exact: np.ndarray | int = 0) -> np.ndarray:
    """A HASHES record for each spectrum."""
    spectra = np.ascontiguousarray(spectra[:, :SIDE, :SIDE], np.float32)
    hashes = np.empty(len(spectra), HASHES)
    hashes["exact"] = exact
    hashes["positive"], hashes["negative"] = _packed(spectra > _NOISE), _packed(spectra < -_NOISE)
    bits = count_bits(hashes["positive"] | hashes["negative"])
    # Different pictures come close by chance if they have few frequencies, or if they are one
    # plain shape on an empty page, as digits are. So their copies must match more closely.
    tolerance = np.minimum(0.6 * _coverage(spectra) ** 2, bits / 800).clip(max=0.15)
    hashes["tolerance"] = np.where(bits < 32, -1, tolerance)
    return hashes


def distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The Dice distance between perceptual hashes: 0 if equal, and about 0.5 if unrelated."""
    return count_bits(first ^ second) / (count_bits(first) + count_bits(second)).clip(1)


def orientations(hashes: np.ndarray) -> np.ndarray:
    """The perceptual hashes of each picture's eight mirrors and quarter turns: (8, count, SIDE)."""
    signs = np.stack([hashes["positive"], hashes["negative"]])
    bits = np.unpackbits(signs.view(np.uint8)).reshape(-1, SIDE, SIDE)
    transposed = _packed(bits.swapaxes(1, 2)).reshape(signs.shape)
    # Mirroring along an axis negates the frequencies that are odd along it.
    down, across = np.indices((SIDE, SIDE)) % 2 == 1
    negated = _packed(np.stack([down & False, across, down, down ^ across]))[:, None]
    return np.concatenate(
        [plus & ~negated | minus & negated for plus, minus in (signs, transposed)]
    )


def count_bits(hashes: np.ndarray) -> np.ndarray:
    counts = np.bitwise_count(np.ascontiguousarray(hashes).view(np.uint64))
    return sum(np.moveaxis(counts, -1, 0), np.zeros((), np.int32))


def _packed(bits: np.ndarray) -> np.ndarray:
    return np.packbits(bits).view(np.uint16).reshape(-1, SIDE)


def _coverage(spectra: np.ndarray) -> np.ndarray:
    """Roughly the fraction of each picture that has edges: 0.15 for a 1, and 0.5 for a photo."""
    basis = cosines(SIDE, SIDE)
    steps = np.diff(basis)
    slopes = [left.T @ spectra @ right for left, right in ((basis, steps), (steps, basis))]
    total = sum(np.einsum("nij->n", np.abs(own)) for own in slopes)
    energy = sum(np.einsum("nij,nij->n", own, own) for own in slopes)
    return np.asarray(total**2 / (2 * steps.size * energy + 1e-30))

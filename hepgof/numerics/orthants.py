"""Sums of weights over the events at or below each of M corners, in time and memory linear in the events.

For each feature a table gives, as M bits, the corners that are not below a value. An event's corners are the
AND of one row for each feature. Its weight is added once for each byte of that, and each byte's 256 sums are
unfolded to its eight corners at the end.
"""

import numpy as np

from hepgof.numerics.compiled import compiled
from hepgof.types import Array


class Orthants:
    """The regions x ≤ corner, for (M, d) corners that may be infinite."""

    def __init__(self, corners: Array) -> None:
        self.corners, (count, dimension) = corners, corners.shape
        order = np.argsort(corners, axis=0).T
        self._values = np.full((dimension, 2 ** (count - 1).bit_length()), np.inf)
        self._values[:, :count] = np.sort(corners, axis=0).T
        bits = np.zeros((dimension, count + 1, -(-count // 64)), np.uint64)
        bits[np.arange(dimension)[:, None], np.arange(count), order // 64] = np.uint64(1) << (
            order % 64
        ).astype(np.uint64)
        self._table = np.ascontiguousarray(np.bitwise_or.accumulate(bits[:, ::-1], axis=1)[:, ::-1])

    def ranks(self, x: Array) -> Array:
        """(n, d): how many corners lie below each value."""
        return _ranks(np.ascontiguousarray(x), self._values)

    def sums(self, ranks: Array, weights: Array | None = None, offsets: Array | None = None) -> Array:
        """(B, M): the weights in each region, for each toy; by default one toy with weights of 1."""
        offsets = np.array([0, len(ranks)]) if offsets is None else offsets
        weights = np.ones(len(ranks)) if weights is None else np.ascontiguousarray(weights, np.float64)
        return _sums(ranks, weights, offsets, self._table)[:, : len(self.corners)]

    def each(self, ranks: Array, weights: Array) -> Array:
        """(B, M): the same events with each of B rows of weights."""
        return np.vstack([self.sums(ranks, row) for row in weights])


def widened(corners: Array, rng: np.random.Generator) -> Array:
    """Corners for a supremum, from corners that follow the reference.

    Few events lie below a typical event in all of many features, while F - G varies most where half do. So a
    third of the corners keep only one or two features, and a third take each feature's largest of d values.
    """
    (count, dimension), third = corners.shape, len(corners) // 3
    if dimension == 1:
        return corners
    wide = corners.copy()
    kept = rng.integers(dimension, size=(third, 2))
    kept[::2, 1] = kept[::2, 0]
    wide[:third] = np.where((kept[:, :, None] == np.arange(dimension)).any(axis=1), corners[:third], np.inf)
    for _ in range(dimension - 1):
        part = wide[third : 2 * third]
        np.maximum(part, corners[rng.integers(count, size=third)], out=part)
    return wide


@compiled
def _ranks(x: Array, values: Array) -> Array:
    """A binary search without branches, one halving at a time for a block of events."""
    ranks = np.zeros(x.shape, np.int16)
    low = np.empty(256, np.uint32)
    for start in range(0, len(x), 256):
        block = x[start : start + 256]
        for j in range(x.shape[1]):
            row, step = values[j], values.shape[1] // 2
            low[:] = 0
            while step:
                size, reach = np.uint32(step), np.uint32(step - 1)
                for i in range(len(block)):
                    low[i] += size * np.uint32(row[low[i] + reach] < block[i, j])
                step //= 2
            for i in range(len(block)):
                ranks[start + i, j] = low[i] + (row[low[i]] < block[i, j])
    return ranks


@compiled
def _sums(ranks: Array, weights: Array, offsets: Array, table: Array) -> Array:
    words = table.shape[2]
    out = np.empty((len(offsets) - 1, 64 * words))
    bits = np.empty(words, np.uint64)
    pieces = bits.view(np.uint8)
    buckets = np.empty((8 * words, 264))  # longer than 256, so that the rows do not collide in the cache
    for b in range(len(out)):
        buckets[:] = 0
        for i in range(offsets[b], offsets[b + 1]):
            weight = weights[i]
            bits[:] = ~np.uint64(0)
            for j in range(len(table)):
                row = table[j, ranks[i, j]]
                for w in range(words):
                    bits[w] &= row[w]
            for k in range(8 * words):
                buckets[k, pieces[k]] += weight
        for k in range(8 * words):
            sums = buckets[k]
            for bit in range(7, -1, -1):
                half, total = 1 << bit, 0.0
                for v in range(half):
                    total += sums[half + v]
                    sums[v] += sums[half + v]
                out[b, 8 * k + bit] = total
    return out

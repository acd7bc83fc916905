"""Orthonormal functions of the events, from the smoothest up, in which shape effects are learned."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy.linalg import solve_triangular

from hepgof.model.events.morphing import loops
from hepgof.numerics.neighbourhoods import effective_size
from hepgof.numerics.scaling import Coordinates, typical_distances
from hepgof.types import Array

_MOST = 400  # functions
_EVENTS_PER_FUNCTION = 50
_OCTAVES = ((1, 3), (3, 7), (7, 15), (15, 31))  # orders of the cosines in each feature's rank
_WIDTH = 0.55  # of the bumps, in distances between near events
_REACH = 12.0  # widths, over which a straight line is followed
_INDEPENDENT = 1e-4  # the share of its variance that a function must add to the earlier ones
_LOWEST = -20.0  # exponent of a bump; the floor avoids slow denormals
_ROWS = 512  # events whose raw functions stay in the cache
_SCALED = 8192  # events that are scaled at once


@dataclass(frozen=True, eq=False)
class SmoothBasis:
    """A constant, lines, cosines of each feature's rank, products of two features, and Gaussian bumps.

    Functions of one `family` are expected to matter about equally.
    """

    coordinates: Coordinates
    knots: Array  # quantiles of each scaled feature
    orders: int  # of the cosines
    pairs: Array
    centers: Array
    width: float
    transform: Array  # from the raw functions to the orthonormal ones
    family: Array

    @classmethod
    def of(cls, x: Array, yields: Array) -> "SmoothBasis":
        """The basis for these shuffled events, orthonormal under `yields` scaled to sum to 1."""
        d = x.shape[1]
        coordinates = Coordinates.of(x[:20_000])
        u, places = coordinates.scaling(x[:20_000]), coordinates(x[:_MOST])
        spare = int(min(_MOST, effective_size(yields) / _EVENTS_PER_FUNCTION)) - 1 - 2 * d
        share = 1 if d == 1 else 3
        octaves = [(low, high) for low, high in _OCTAVES if d * (high - 1) * share <= spare] or [_OCTAVES[0]]
        orders = octaves[-1][1] - 1
        spare -= d * orders
        pairs = list(combinations(range(d), 2))
        pairs = pairs if len(pairs) <= spare else []
        bumps = 0 if d == 1 else max(0, min(spare - len(pairs), 24 * d * d))
        sizes = [1, d, d, len(pairs), *(d * (high - low) for low, high in octaves)]
        sizes += np.diff(np.minimum([0, 16, 48, 112, 240, _MOST], bumps)).tolist()
        raw = cls(
            coordinates,
            np.ascontiguousarray(np.quantile(u, np.linspace(0, 1, 129), axis=0).T),
            orders,
            np.array(pairs, np.intp).reshape(-1, 2),
            places[:bumps].astype(np.float32),
            float(typical_distances(places, [0.2])[0]) * _WIDTH,
            np.empty(0),
            np.repeat(np.arange(len(sizes)), sizes),
        )
        gram = np.zeros((len(raw.family),) * 2)
        root = np.sqrt(yields / yields.sum()).astype(np.float32)
        for rows, block in raw._raw(x):
            block *= root[rows]
            gram += block @ block.T
        kept, factor = _ordered_cholesky(gram / gram[0, 0])
        transform = np.zeros((len(gram), len(kept)), np.float32)
        transform[kept] = solve_triangular(factor, np.eye(len(kept)), lower=True).T
        return replace(raw, transform=transform, family=raw.family[kept])

    def __call__(self, x: Array) -> Array:
        """The functions at these events, in float32."""
        out = np.empty((len(x), self.transform.shape[1]), np.float32)
        for rows, block in self._raw(x):
            np.matmul(block.T, self.transform, out=out[rows])
        return out

    def sums(self, x: Array, weights: Array) -> Array:
        """The weighted sum of each function over these events. Only the sums are transformed."""
        total, weights = np.zeros(len(self.transform)), weights.astype(np.float32)
        for rows, block in self._raw(x):
            total += block @ weights[rows]
        return total @ self.transform

    def combined(self, matrix: Array) -> "SmoothBasis":
        """Linear combinations of the functions, which are in no families."""
        return replace(self, transform=(self.transform @ matrix).astype(np.float32), family=self.family[:0])

    def _raw(self, x: Array) -> Iterator[tuple[slice, Array]]:
        """Blocks of rows, each with its (raw functions, events) in float32. Each overwrites the last."""
        d, scaling, scale = x.shape[1], self.coordinates.scaling, -0.5 / self.width**2
        ends = np.cumsum([1, d, d, len(self.pairs), d * self.orders, len(self.centers)])
        # A bump's exponent is one product: [-2 c, |c|², 1] @ [x, 1, |x|²].
        factors = [-2 * self.centers, (self.centers**2).sum(axis=1), np.ones(len(self.centers))]
        exponents = (scale * np.column_stack(factors)).astype(np.float32)
        space = np.empty(ends[-1] * min(len(x), _ROWS), np.float32)
        for first in range(0, len(x), _SCALED):
            some = np.asfortranarray(x[first : first + _SCALED])  # numpy is slow along rows this short
            z = scaling.standard(some)
            line, u = np.clip(z.T, -_REACH, _REACH), scaling.compressed(z).T.copy()
            near, squares = np.clip(u, -3, 3).astype(np.float32), u**2
            places = self.coordinates.placed(some, z).T
            terms = np.vstack([places, np.ones(len(some)), (places**2).sum(axis=0)], dtype=np.float32)
            for start in range(0, len(some), _ROWS):
                rows = slice(start, min(start + _ROWS, len(some)))
                block = space[: ends[-1] * (rows.stop - start)].reshape(ends[-1], -1)
                block[0], block[1 : ends[1]], block[ends[1] : ends[2]] = 1, line[:, rows], squares[:, rows]
                block[ends[2] : ends[3]] = near[self.pairs[:, 0], rows] * near[self.pairs[:, 1], rows]
                loops.fill_cosines(block[ends[3] : ends[4]], np.ascontiguousarray(u[:, rows]), self.knots)
                loops.decay(np.matmul(exponents, terms[:, rows], out=block[ends[4] :]).reshape(-1), _LOWEST)
                yield slice(first + start, first + rows.stop), block


def _ordered_cholesky(gram: Array) -> tuple[list[int], Array]:
    """The Cholesky factor of the columns that add something to those before them, and which they are."""
    factor, kept = np.zeros_like(gram), []
    for j in range(len(gram)):
        rest = gram[j:, j] - factor[j:, :j] @ factor[j, :j]
        if rest[0] > _INDEPENDENT * gram[j, j] > 0:
            factor[j:, j] = rest / np.sqrt(rest[0])
            kept.append(j)
    return kept, factor[np.ix_(kept, kept)]

"""Orthonormal functions of the events, from the smoothest up, in which shape effects are learned."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy.linalg import solve_triangular

from hepgof.numerics.neighbourhoods import effective_size
from hepgof.numerics.scaling import Coordinates, squared_distances, typical_distances
from hepgof.types import Array

_MOST = 400  # functions
_EVENTS_PER_FUNCTION = 50
_OCTAVES = ((1, 3), (3, 7), (7, 15), (15, 31))  # orders of the cosines in each feature's rank
_WIDTH = 0.55  # of the bumps, in distances between near events
_REACH = 12.0  # widths, over which a straight line is followed
_INDEPENDENT = 1e-4  # the share of its variance that a function must add to the earlier ones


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
            np.quantile(u, np.linspace(0, 1, 129), axis=0).T,
            orders,
            np.array(pairs, np.intp).reshape(-1, 2),
            places[:bumps].astype(np.float32),
            float(typical_distances(places, [0.2])[0]) * _WIDTH,
            np.empty(0),
            np.repeat(np.arange(len(sizes)), sizes),
        )
        gram = np.zeros((len(raw.family),) * 2)
        root = np.sqrt(yields / yields.sum()).astype(np.float32)
        for start in range(0, min(len(x), 100_000), 4096):
            block = raw._raw(x[start : start + 4096]) * root[start : start + 4096, None]
            gram += block.T @ block
        kept, factor = _ordered_cholesky(gram / gram[0, 0])
        transform = np.zeros((len(gram), len(kept)), np.float32)
        transform[kept] = solve_triangular(factor, np.eye(len(kept)), lower=True).T
        return replace(raw, transform=transform, family=raw.family[kept])

    def __call__(self, x: Array) -> Array:
        """The functions at these events, in float32."""
        return self._raw(x) @ self.transform

    def only(self, functions: Array) -> "SmoothBasis":
        """The basis of some of the functions."""
        return replace(self, transform=self.transform[:, functions], family=self.family[functions])

    def _raw(self, x: Array) -> Array:
        line = np.clip(self.coordinates.scaling.standard(x), -_REACH, _REACH).astype(np.float32)
        u = self.coordinates.scaling(x)
        angle = np.linspace(0, np.pi, self.knots.shape[1])
        rank = np.column_stack([np.interp(u[:, j], knots, angle) for j, knots in enumerate(self.knots)])
        orders = np.arange(1, self.orders + 1, dtype=np.float32)
        cosines = np.cos(orders[:, None] * rank.astype(np.float32)[:, None, :]).reshape(len(x), -1)
        u = u.astype(np.float32)
        near = np.clip(u, -3, 3)
        products = near[:, self.pairs[:, 0]] * near[:, self.pairs[:, 1]]
        squares = squared_distances(self.coordinates(x).astype(np.float32), self.centers)
        bumps = np.exp(np.maximum(squares * (-0.5 / self.width**2), -20))
        return np.hstack([np.ones((len(x), 1), np.float32), line, u**2, products, cosines, bumps])


def _ordered_cholesky(gram: Array) -> tuple[list[int], Array]:
    """The Cholesky factor of the columns that add something to those before them, and which they are."""
    factor, kept = np.zeros_like(gram), []
    for j in range(len(gram)):
        rest = gram[j:, j] - factor[j:, :j] @ factor[j, :j]
        if rest[0] > _INDEPENDENT * gram[j, j] > 0:
            factor[j:, j] = rest / np.sqrt(rest[0])
            kept.append(j)
    return kept, factor[np.ix_(kept, kept)]

"""Which group of simulated events, such as a process or a size of weight, an event at x would come from.

Each group's density is a sum of Student's t kernels with 3 degrees of freedom, as wide as the distance to the
group's third neighbour. Their heavy tails leave a thinly simulated group a share wherever it may be hiding.
"""

from dataclasses import dataclass, replace

import numpy as np

from hepgof.numerics.compiled import compiled
from hepgof.numerics.randomness import fixed_stream
from hepgof.numerics.scaling import Scaling
from hepgof.types import Array

_MOST_KERNELS = 6000  # over all groups, which bounds the cost for one event
_KERNELS = 32, 512  # the fewest and the most for one group
_NEIGHBOUR = 3  # the nearest whose distance is steady to about a half
_DOUBT = 2  # standard errors of a spread that is measured on n events, 1 / √n
_NARROWEST = 0.01  # in a feature's widths, for events that tie
_MOST_DIMENSIONS = 12  # in the kernel's normalisation; features beyond that are mostly correlated
_MOST_CORRECTION = 50.0  # of a group's density, to give the group its yield


@dataclass(frozen=True, eq=False)
class Mixture:
    """Kernels on some of the events, group by group."""

    scaling: Scaling
    rows: Array  # the events that have a kernel
    places: Array  # (features, kernels)
    widths: Array
    yields: Array
    starts: Array  # each group's first kernel, and their number
    factors: Array  # on each group's density

    @classmethod
    def of(
        cls, scaling: Scaling, x: Array, yields: Array, group: Array, events: Array | None = None
    ) -> "Mixture":
        """The mixture of events with positive yields, in groups from 0 up, of which none is empty.

        A group whose place is known from few `events`, by default its own number, gets wider kernels.
        """
        sizes = np.bincount(group)
        most = int(np.clip(_MOST_KERNELS // len(sizes), *_KERNELS))
        shuffled = fixed_stream("kernels").permutation(len(x))
        members = np.split(shuffled[np.argsort(group[shuffled], kind="stable")], sizes.cumsum()[:-1])
        parts = []
        for rows in members:
            total, rows = yields[rows].sum(), rows[: 40 * most]
            places, shares = scaling(x[rows]), yields[rows] * (total / yields[rows].sum())
            if len(rows) > most:  # the outermost keep their own kernels, since tails decide p-values
                kept = np.zeros(len(rows), bool)
                kept[np.argsort(((places - places.mean(axis=0)) ** 2).sum(axis=1))[-most // 4 :]] = True
                inner = np.flatnonzero(~kept)[: most - kept.sum()]
                shares[inner] *= shares[~kept].sum() / shares[inner].sum()
                kept[inner] = True
                rows, places, shares = rows[kept], places[kept], shares[kept]
            places = np.ascontiguousarray(places.T, np.float32)
            parts.append((rows, places, _spacing(places, _NEIGHBOUR), shares))
        rows, places, spacing, shares = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
        widths = np.maximum(spacing / np.sqrt(x.shape[1]), _NARROWEST)
        starts = np.cumsum([0, *(len(part[0]) for part in parts)])
        widths *= np.repeat(1 + _DOUBT / np.sqrt(sizes if events is None else events), np.diff(starts))
        return cls(scaling, rows, places, widths, shares, starts, np.ones(len(sizes)))

    def __call__(self, x: Array) -> Array:
        """(n, groups): each group's share at these events."""
        return self.shares(self.densities(x)[0])

    def densities(self, x: Array, uniform: Array | None = None) -> tuple[Array, Array]:
        """Each group's density at these events and, given a random number for each, one of its rows near."""
        uniform = np.zeros(0) if uniform is None else uniform
        arrays = self.places, (1 / self.widths).astype(np.float32), self.yields, self.starts, uniform
        sums, kernels = _sums(self.scaling(x).astype(np.float32), *arrays, min(x.shape[1], _MOST_DIMENSIONS))
        return sums + 1e-300, self.rows[kernels]

    def shares(self, densities: Array) -> Array:
        """The groups' densities as shares of their sum."""
        scaled = densities * self.factors
        return scaled / scaled.sum(axis=1, keepdims=True)

    def matched(self, densities: Array, weights: Array, targets: Array) -> "Mixture":
        """The mixture whose shares, summed over some weighted events, are in proportion to `targets`.

        Smoothing moves a thin group's density to where there are no events, and this puts it back.
        """
        mixture, targets = self, targets * (weights.sum() / targets.sum())
        for _ in range(10):
            factors = mixture.factors * targets / (weights @ mixture.shares(densities) + 1e-300)
            mixture = replace(self, factors=factors.clip(1 / _MOST_CORRECTION, _MOST_CORRECTION))
        return mixture


@compiled(fastmath=True)
def _squares(point: Array, places: Array, out: Array) -> None:
    out[:] = 0
    for j in range(len(places)):
        for k in range(len(out)):
            out[k] += (places[j, k] - point[j]) ** 2


@compiled(fastmath=True)
def _spacing(places: Array, neighbour: int) -> Array:
    """The distance from each place to its `neighbour`-th nearest. Too few have that of a whole sample."""
    count = places.shape[1]
    spacing, squares = np.full(count, np.sqrt(2.0 * len(places))), np.empty(count, np.float32)
    for i in range(count if count > neighbour else 0):
        _squares(places[:, i], places, squares)
        best = np.full(neighbour + 1, 1e30)
        for value in squares:
            k = neighbour
            if value < best[k]:
                while k > 0 and value < best[k - 1]:
                    best[k] = best[k - 1]
                    k -= 1
                best[k] = value
        spacing[i] = np.sqrt(best[neighbour])
    return spacing


@compiled(fastmath=True, error_model="numpy")
def _sums(
    x: Array, places: Array, inverse: Array, yields: Array, starts: Array, uniform: Array, dimension: int
) -> tuple[Array, Array]:
    """Each group's sum of kernels at each point, and a kernel drawn in proportion. None counts on itself."""
    groups, count = len(starts) - 1, len(yields)
    sums, drawn = np.empty((len(x), groups)), np.empty((len(uniform), groups), np.int64)
    squares, terms, one = np.empty(count, np.float32), np.empty(count), np.float32(1)
    for i in range(len(x)):
        _squares(x[i], places, squares)
        equal = 0
        for k in range(count):
            root = one / np.sqrt(one + squares[k] * inverse[k] * inverse[k] / np.float32(3))
            base = np.float64(root * inverse[k])
            square = base * base
            fourth = square * square
            power = (base if dimension & 1 else 1.0) * (square if dimension & 2 else 1.0)
            power *= (fourth if dimension & 4 else 1.0) * (fourth * fourth if dimension & 8 else 1.0)
            terms[k] = yields[k] * power * (root * root * root)
            equal += squares[k] == 0
        if equal == 1:
            terms[np.argmin(squares)] = 0
        for g in range(groups):
            part, total = terms[starts[g] : starts[g + 1]], 0.0
            for k in range(len(part)):
                total += part[k]
            sums[i, g] = total
            if len(uniform):
                left, k = uniform[i] * total - part[0], 0
                while left > 0 and k + 1 < len(part):
                    k += 1
                    left -= part[k]
                drawn[i, g] = starts[g] + k
    return sums, drawn

"""The box, in the features' own units, where data and prediction differ most."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from hepgof.types import Array

_LEVELS = special.ndtr(np.linspace(-4, 4, 65))  # quantiles at which a box may end, dense in the tails
_COST = 2.0  # what a bound must add to the deviance, so that noise does not clutter the box
_ENTRY = 4.0, 0.04  # and what cutting on one more feature must add: a constant, and a share
_SWEEPS = 4  # over the features, at most; the search ends with the first that changes nothing
_MOST_EDGES = 1000  # of a histogram's axis, which make half a million intervals
_MOST_SIMULATED = 1e12  # events that an exact prediction counts as; with more, rounding would show


@dataclass(frozen=True)
class DiscrepantBox:
    """Events with low ≤ value < high in each feature of `bounds`. With none, no place stands out,
    and the counts are the totals.

    It was chosen after looking at the data, so its counts overstate the discrepancy: they are no test.
    """

    bounds: Mapping[str, tuple[float, float]]
    observed: int
    expected: float
    expected_error: float  # from the simulation's size

    def __str__(self) -> str:
        counts = f"{self.observed:,} events, {self.expected:,.1f} expected"
        return f"{self.selection}: {counts}" if self.bounds else f"{self.selection}; in total {counts}"

    @property
    def selection(self) -> str:
        """The bounds in words."""
        cuts = [
            f"{name} < {high:.12g}"
            if low == -np.inf
            else f"{name} ≥ {low:.12g}"
            if high == np.inf
            else f"{low:.12g} ≤ {name} < {high:.12g}"
            for name, (low, high) in self.bounds.items()
        ]
        return " and ".join(cuts) or "none stands out"


@dataclass(frozen=True, eq=False)
class Sides:
    """The data's values with their counts, and the reference's with their weights and variances."""

    data: Array
    counts: Array
    reference: Array
    weights: Array
    variances: Array


def find_region(
    names: Sequence[str], sides: Sides, hints: Sequence[Array], given: Mapping[str, Array]
) -> DiscrepantBox:
    """Improve one feature's interval at a time, from all events and from the bulk of each hint.

    A hint weights the data events. It finds boxes that no single feature leads to. Where the totals differ
    more than any box does, it looks for the box that goes furthest beyond that common factor. A box ends only
    at the edges that are `given` for a feature.
    """
    edges = [
        _thinned(given[name]) if name in given else _edges(sides.data[:, j], sides.reference[:, j])
        for j, name in enumerate(names)
    ]
    search, total = _Search(sides, edges), sides.weights.sum()
    box = search.best(hints)
    if (box == search.whole).all() and sides.counts.any() and total > 0:
        factor = sides.counts.sum() / total
        scaled = replace(sides, weights=factor * sides.weights, variances=factor**2 * sides.variances)
        box = _Search(scaled, edges, np.sign(factor - 1)).best(hints)
    observed, expected = np.split(search.failures(box) == 0, [len(sides.data)])
    bounds = {
        name: (float(own[low]), float(own[high]))
        for name, own, (low, high) in zip(names, edges, box, strict=True)
        if high - low < len(own) - 1
    }
    error = float(np.sqrt(sides.variances[expected].sum()))
    return DiscrepantBox(
        bounds, round(sides.counts[observed].sum()), float(sides.weights[expected].sum()), error
    )


class _Search:
    """The data, then the reference, as bin numbers. A box is (first bin, last bin + 1) for each feature.

    A `side` of 1 takes only excesses, and one of -1 only deficits.
    """

    def __init__(self, sides: Sides, edges: Sequence[Array], side: float = 0) -> None:
        self.sides, self.count, self.edges, self.side = sides, len(sides.data), edges, side
        total = np.abs(sides.weights).sum()
        self.least = max(total, 1) / _MOST_SIMULATED
        self.typical = max(float(sides.variances.sum() / total), self.least)
        self.bins = [
            (np.searchsorted(own, np.concatenate([a, b]), "right") - 1).astype(np.min_scalar_type(len(own)))
            for own, a, b in zip(edges, sides.data.T, sides.reference.T, strict=True)
        ]
        self.whole = np.array([(0, len(own) - 1) for own in edges])

    def best(self, hints: Sequence[Array]) -> Array:
        """The best of the boxes that `improve` reaches."""
        hints = [hint * self.sides.counts for hint in hints]
        starts = [self.whole, *(self.around(hint) for hint in hints if hint.sum() > 0)]
        return max((self.improve(start.copy()) for start in starts), key=lambda found: found[0])[1]

    def around(self, hint: Array) -> Array:
        """The box that holds most of a weighting of the data."""
        shares = (np.cumsum(np.bincount(bins[: self.count], hint)) / hint.sum() for bins in self.bins)
        return np.array([np.searchsorted(share, [0.05, 0.95]) + np.arange(2) for share in shares])

    def failures(self, box: Array) -> Array:
        """In how many features each event is outside."""
        failures = np.zeros(len(self.bins[0]), np.int16)
        for j, interval in enumerate(box):
            failures += self._outside(j, interval)
        return failures

    def improve(self, box: Array) -> tuple[float, Array]:
        """The best box nearby, with its deviance less the cost of its bounds."""
        failures, costs, deviance = self.failures(box), np.zeros(len(box)), 0.0
        for _ in range(_SWEEPS):
            before = box.copy()
            for j in range(len(box)):
                failures -= self._outside(j, box[j])
                box[j], deviance, costs[j] = self._best_interval(j, np.flatnonzero(failures == 0))
                failures += self._outside(j, box[j])
            if (box == before).all():
                break
        return deviance - costs.sum(), box

    def _outside(self, j: int, interval: Array) -> Array:
        return (self.bins[j] < int(interval[0])) | (self.bins[j] >= int(interval[1]))

    def _best_interval(self, j: int, rows: Array) -> tuple[tuple[int, int], float, float]:
        size, split = len(self.edges[j]) - 1, np.searchsorted(rows, self.count)
        bins, sides, simulated = self.bins[j][rows], self.sides, rows[split:] - self.count
        counts = [np.bincount(bins[:split], sides.counts[rows[:split]], size)]
        counts += [
            np.bincount(bins[split:], part[simulated], size) for part in (sides.weights, sides.variances)
        ]
        sums = np.pad(np.cumsum(counts, axis=1), ((0, 0), (1, 0)))
        low, high = np.triu_indices(size + 1, 1)
        deviance = self._deviance(*(sums[:, high] - sums[:, low]))
        cost = _COST * (low > 0) + _COST * (high < size)
        cost += (_ENTRY[0] + _ENTRY[1] * deviance) * (high - low < size)
        best = int(np.argmax(deviance - cost))
        return (int(low[best]), int(high[best])), float(deviance[best]), float(cost[best])

    def _deviance(self, observed: Array, expected: Array, variance: Array) -> Array:
        """-2 log of the likelihood ratio for two Poisson counts, the prediction's being its effective one.

        It is the t of `Scan` (Li and Ma, ApJ 272 (1983) 317), with one more simulated event in the weight.
        """
        expected = np.maximum(expected, 0)
        ratio = (expected + self.typical) / (np.maximum(variance, self.least * expected) + self.typical**2)
        mean = (observed + ratio * expected) / (1 + ratio)
        half = special.rel_entr(observed, mean) + special.rel_entr(ratio * expected, ratio * mean)
        return 2 * half * (self.side * (observed - expected) >= 0)


def _thinned(edges: Array) -> Array:
    """A histogram's edges, between -∞ and ∞."""
    return np.concatenate([[-np.inf], edges[1 : -1 : 1 + len(edges) // _MOST_EDGES], [np.inf]])


def _edges(data: Array, reference: Array) -> Array:
    """Quantiles of both samples, rounded as far as their spacing allows, between -∞ and ∞."""
    values = np.concatenate([part[:: 1 + len(part) // 50_000] for part in (data, reference)])
    cuts = np.unique(np.quantile(values, _LEVELS, method="lower"))
    gaps = np.diff(cuts)
    gaps = np.minimum(gaps, np.append(gaps[1:], np.inf))
    digits = 1 - np.floor(np.log10(3 * gaps)).astype(int)
    rounded = [_round_down(float(cut), int(n)) for cut, n in zip(cuts[1:], digits, strict=True)]
    return np.unique([-np.inf, *rounded, np.inf])


def _round_down(value: float, digits: int) -> float:
    """Down, so that a discrete value stays above the edge made from it."""
    nearest = round(value, digits)
    return nearest if nearest <= value else round(nearest - 10.0**-digits, digits)

"""The box, in the features' own units, where data and prediction differ most."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from hepgof.types import Array

_LEVELS = special.ndtr(np.linspace(-4, 4, 65))  # quantiles at which a box may end, dense in the tails
_COST = 2.0  # what a bound must add to the deviance, so that noise does not clutter the box
_ENTRY = 4.0, 0.04  # and what cutting on one more feature must add: a constant, and a share
_SWEEPS = 4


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


def find_region(
    names: Sequence[str], data: Array, reference: Array, weights: Array, hints: Sequence[Array]
) -> DiscrepantBox:
    """Improve one feature's interval at a time, from all events and from the bulk of each hint.

    A hint weights the data events. It finds boxes that no single feature leads to. Where the totals differ
    more than any box does, it looks for the box that goes furthest beyond that common factor.
    """
    search = _Search(data, reference, weights)
    box = search.best(hints)
    if (box == search.whole).all() and len(data) and weights.sum() > 0:
        factor = len(data) / weights.sum()
        box = _Search(data, reference, factor * weights, np.sign(factor - 1)).best(hints)
    inside = search.failures(box) == 0
    kept = weights[inside[len(data) :]]
    bounds = {
        name: (float(edges[low]), float(edges[high]))
        for name, edges, (low, high) in zip(names, search.edges, box, strict=True)
        if high - low < len(edges) - 1
    }
    return DiscrepantBox(
        bounds, int(inside[: len(data)].sum()), float(kept.sum()), float(np.sqrt(kept @ kept))
    )


class _Search:
    """The data, then the reference, as bin numbers. A box is (first bin, last bin + 1) for each feature.

    A `side` of 1 takes only excesses, and one of -1 only deficits.
    """

    def __init__(self, data: Array, reference: Array, weights: Array, side: float = 0) -> None:
        self.count, self.weights, self.side = len(data), weights, side
        self.typical = float(weights @ weights / np.abs(weights).sum())
        self.edges = [_edges(a, b) for a, b in zip(data.T, reference.T, strict=True)]
        self.bins = [
            (np.searchsorted(edges, np.concatenate([a, b]), "right") - 1).astype(np.uint8)
            for edges, a, b in zip(self.edges, data.T, reference.T, strict=True)
        ]
        self.whole = np.array([(0, len(edges) - 1) for edges in self.edges])

    def best(self, hints: Sequence[Array]) -> Array:
        """The best of the boxes that `improve` reaches."""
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
        bins, weights = self.bins[j][rows], self.weights[rows[split:] - self.count]
        counts = [np.bincount(bins[:split], minlength=size)]
        counts += [np.bincount(bins[split:], terms, size) for terms in (weights, weights**2)]
        sums = np.pad(np.cumsum(counts, axis=1), ((0, 0), (1, 0)))
        low, high = np.triu_indices(size + 1, 1)
        deviance = self._deviance(*(sums[:, high] - sums[:, low]))
        cost = _COST * (low > 0) + _COST * (high < size)
        cost += (_ENTRY[0] + _ENTRY[1] * deviance) * (high - low < size)
        best = int(np.argmax(deviance - cost))
        return (int(low[best]), int(high[best])), float(deviance[best]), float(cost[best])

    def _deviance(self, observed: Array, expected: Array, variance: Array) -> Array:
        """-2 log of the likelihood ratio for two Poisson counts, the prediction's being its effective one."""
        expected = np.maximum(expected, 0)
        ratio = (expected + self.typical) / (np.maximum(variance, 0) + self.typical**2)
        mean = (observed + ratio * expected) / (1 + ratio)
        half = special.rel_entr(observed, mean) + special.rel_entr(ratio * expected, ratio * mean)
        return 2 * half * (self.side * (observed - expected) >= 0)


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

"""The cuts on the features, as the events that a shift takes into and out of the selection reveal them."""

from dataclasses import dataclass

import numpy as np

from hepgof.types import Array

_BY_CHANCE = 0.01  # that events lost for another reason make a gap look like a cut
_SLABS = 4  # thicknesses of one σ, over which the spectrum's slope at a cut is measured
_STEEPEST = 0.5  # change of the log density over one such slab


@dataclass(frozen=True)
class Cut:
    """No selected event has this column between `low` and `high`, one of which may be infinite."""

    column: int
    low: float
    high: float

    def holds(self, x: Array) -> Array:
        """Which of these events it removes."""
        return (x[:, self.column] > self.low) & (x[:, self.column] < self.high)

    def depth(self, x: Array) -> Array:
        """How far these events are from it: negative below it, and positive above."""
        values = x[:, self.column]
        return np.where(values >= self.high, values - self.high, np.minimum(values - self.low, 0))

    def slope(self, x: Array, weights: Array, slab: float) -> float:
        """How fast the log density of these events falls away from the cut, on the side that `slab` has.

        An exponential's slope over a short window is 12 (half the window - the mean depth) / window².
        """
        depth = self.depth(x) / (_SLABS * slab)
        near = (depth > 0) & (depth < 1)
        depth, weights = depth[near], np.abs(weights[near])
        if not weights.any():
            return 0.0
        slope, variance = (
            12 * (0.5 - weights @ depth / weights.sum()),
            12 * weights @ weights / weights.sum() ** 2,
        )
        shrunk = slope * max(1 - variance / max(slope**2, 1e-300), 0) / _SLABS
        return float(np.clip(shrunk, -_STEEPEST, _STEEPEST)) / abs(slab)


def find_cuts(column: int, selected: Array, lost: Array) -> list[Cut]:
    """The gaps between the `selected` values of a column in which the `lost` ones pile up."""
    if not len(lost):
        return []
    values = np.concatenate([[-np.inf], np.sort(selected), [np.inf]])
    above = np.searchsorted(values, lost)
    gaps, counts = np.unique(above[values[above] > lost], return_counts=True)
    fewest = max(3, 1 + np.log(len(lost) / _BY_CHANCE) / np.log1p(len(selected) / len(lost)))
    return [Cut(column, float(values[gap - 1]), float(values[gap])) for gap in gaps[counts >= fewest]]

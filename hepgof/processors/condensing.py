"""Events that are needed only in the bins of one column, as running sums."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hepgof.inputs.sample import Sample
from hepgof.types import Array

MOST_HELD = 100_000  # events, which take under 1 MB for each column


class Bins(NamedTuple):
    """The column that is binned."""

    name: str
    edges: Sequence[float]


class Condensed(Sample):
    """Each row is the mean of the events of one sign in a bin, with their summed weight."""

    worth: Array  # (Σw)² / Σw² of each row's events
    had_weights: bool


class Sums:
    """Σw, Σw², the count and each column's sum, by bin and sign. How the events are split does not matter."""

    def __init__(self, bins: Bins, names: tuple[str, ...]) -> None:
        self.edges, self.names, self.column = np.array(bins.edges, float), names, names.index(bins.name)
        self.sums = np.zeros((3 + len(names), 2 * (len(self.edges) + 1)))
        self.invalid = 0  # weights

    def add(self, values: Array, weights: Array) -> None:
        """More events."""
        self.invalid += int((~np.isfinite(weights)).sum())
        cells = 2 * np.searchsorted(self.edges, values[:, self.column], "right") + (weights < 0)
        each: list[Array | float] = [weights, weights**2, 1, *values.T]
        for sums, terms in zip(self.sums, each, strict=True):
            np.add.at(sums, cells, terms)

    def sample(self, had_weights: bool) -> Condensed:
        """A row for each cell that has events."""
        cells = np.flatnonzero(self.sums[2])
        total, squares, count = self.sums[:3, cells]
        means, ends = self.sums[3:, cells] / count, np.concatenate([[-np.inf], self.edges, [np.inf]])
        low, high = ends[cells // 2], np.nextafter(ends[cells // 2 + 1], -np.inf)
        means[self.column] = means[self.column].clip(low, high)  # rounding must not take it over an edge
        sample = Condensed(means.T.copy(), total, names=self.names)
        sample.worth = np.divide(total**2, squares, out=np.ones(len(cells)), where=squares > 0)
        sample.had_weights = had_weights
        return sample

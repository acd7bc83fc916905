"""Data events where the simulation has none: beyond its range, in a gap, or at a value that it never takes.

Bases and scans are built where the simulation is, and a split puts no pseudo-data anywhere else, so holes are
judged apart. The test is that of the permutation toys, summed exactly: with data and simulation pooled, an
event of weight w is data with the chance q = w / (1 + w), whatever the distribution. So k data events in a
row along one feature have the chance qᵏ, and a union bound pays for every place where such a row could be.
"""

import numpy as np

from hepgof.model.events.donors import draw_donors
from hepgof.model.events.expansion import Expansion
from hepgof.model.events.morphing.effects import Learned
from hepgof.model.events.morphing.flow import Flow
from hepgof.model.events.sharp import FARTHEST
from hepgof.model.views.outside import Hole, Outside
from hepgof.types import Array

_AROUND = 10  # simulated events on each side of a gap, which show the weights and shifts there
_WIDE = 15  # times the spacing around it, as 1 gap in 70,000 is by chance; rounded data pile up in any gap
_FAR = 0.1  # of the simulation's range: events further out than this are worth a note in any case
_WORTH_A_LOOK = 0.01  # a chance, below which the data's own weights are drawn


class Holes:
    """The gaps of an expansion's events in some columns, which have these labels."""

    def __init__(self, expansion: Expansion, features: list[int], labels: list[str]) -> None:
        self.expansion, self.features, self.labels = expansion, features, labels
        morphing, x = expansion.morphing, expansion.pool.x
        self.flows = [effect for effect in morphing.effects if isinstance(effect, Flow)]
        learned = {morphing.names[e.parameter] for e in morphing.effects if isinstance(e, Learned)}
        sides = [s for v in morphing.simulation.variations if v.name in learned for s in v.sides.values()]
        self.varied = np.concatenate(
            [x[:0], *(side.added.values for side in sides if side.added is not None)]
        )
        self.sorted = [np.sort(np.append(x[:, j], self.varied[:, j])) for j in features]
        self.gaps = [int(np.count_nonzero(np.diff(values))) for values in self.sorted]

    def __call__(self, data: Array) -> Outside:
        return Outside(*self.far_outside(data), self.least_likely(data))

    def far_outside(self, data: Array) -> tuple[int, list[str]]:
        """How many events are well beyond the simulation's range, and in which features."""
        low, high = np.array([values[[0, -1]] for values in self.sorted]).T
        x, margin = data[:, self.features], _FAR * (high - low)
        beyond = (x < low - margin) | (x > high + margin)
        return int(beyond.any(axis=1).sum()), [self.labels[k] for k in np.flatnonzero(beyond.any(axis=0))]

    def least_likely(self, data: Array) -> Hole | None:
        """The hole in these data, if any could matter."""
        best, weights, lightest = None, None, self.expansion.pool.yields.clip(0).mean() / 100
        for k, (j, values) in enumerate(zip(self.features, self.sorted, strict=True)):
            ordered = np.sort(data[:, j])
            above = np.searchsorted(values, ordered)
            gaps, counts = np.unique(
                above[values[above.clip(max=len(values) - 1)] != ordered], return_counts=True
            )
            low, high = np.append(-np.inf, values)[gaps], np.append(values, np.inf)[gaps]
            spans = values[(gaps + _AROUND).clip(max=len(values) - 1)] - values[(gaps - 1 - _AROUND).clip(0)]
            inner = np.isfinite(high - low)
            places = np.where(inner, min(len(data), self.gaps[k]), 2) * 2 * len(self.features)
            wide = (high - low) * (1 + _WIDE / (2 * _AROUND)) > _WIDE * spans / (2 * _AROUND)
            hopeful = wide & (_chance(places, counts, inner, lightest) < _WORTH_A_LOOK)
            for g in [
                *np.flatnonzero(hopeful & ~inner),
                *np.flatnonzero(hopeful & inner)[np.argsort(-counts[hopeful & inner])[:3]],
            ]:
                ends, weight = self._narrowed(j, values, gaps[g], low[g], high[g])
                inside = (data[:, j] > ends[0]) & (data[:, j] < ends[1])
                if _chance(places[g], inside.sum(), inner[g], weight) < _WORTH_A_LOOK:
                    pool = self.expansion.pool
                    if weights is None:
                        donors = draw_donors(pool, data)
                        weights = pool.yields[donors.rows] * donors.factors
                    chance = float(
                        _chance(places[g], inside.sum(), inner[g], max(weight, weights[inside].max()))
                    )
                    if best is None or chance < best.chance:
                        best = Hole(self.labels[k], float(low[g]), float(high[g]), int(inside.sum()), chance)
        return best

    def _narrowed(self, j: int, values: Array, gap: int, low: float, high: float) -> tuple[Array, float]:
        """A gap's ends, less what shifts could carry into it, and the largest weight around it."""
        expansion, column = self.expansion, self.expansion.pool.x[:, j]
        near = (column >= values[max(gap - _AROUND, 0)]) & (
            column <= values[min(gap + _AROUND, len(values)) - 1]
        )
        rows, reach = expansion.morphing.nominal.row[expansion.rows[near]], 0.0
        for flow in self.flows:
            for k in np.flatnonzero(flow.columns == j):
                largest = max(np.abs(way.shift[rows, k]).max(initial=0) for way in flow.ways.values())
                cut = any(c.column == j and c.low < high and c.high > low for c in flow.cuts)
                reach = np.hypot(reach, FARTHEST * largest / flow.at * (not cut))
        weight = expansion.pool.yields[near].max() if near.any() else expansion.pool.yields.max()
        return np.array([low + reach, high - reach]), float(weight)


def _chance(places: Array, counts: Array, inner: Array, weight: float) -> Array:
    """The union bound. Inside the range a row starts at a data event, so that first one is no surprise."""
    return places * (weight / (1 + weight)) ** np.maximum(counts - inner, 0)

"""The distribution function of each toy's own simulated events."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hepgof.model.events.batches import EventBatch
from hepgof.model.events.pool import Pool
from hepgof.model.events.toy_weights import ToyWeights
from hepgof.model.views.cdf import Cdf, Corners, Distances, Transformed
from hepgof.model.views.orthant_corners import OrthantCorners, toys_at_once
from hepgof.numerics.ragged import padded
from hepgof.numerics.randomness import fixed_stream
from hepgof.types import Array

_MOST_WEIGHTS = 2**22  # toys times events, where each toy has weights of its own: 32 MB for their sums


class EventCdf(Cdf):
    """G(x) = Σ w r [x_i ≤ x] / Σ w r over a toy's reference, with the ratios r at its fitted nuisances."""

    def __init__(
        self,
        pool: Pool,
        set_aside: Array,
        labels: Sequence[str],
        features: list[int],
        expected: float,
        reshapes: bool,
    ) -> None:
        self.pool, self.set_aside, self.labels, self.features = pool, set_aside, labels, features
        self.dimension, self.distribution_free = (
            len(features),
            bool(np.ptp(pool.weights) == 0 and not reshapes),
        )
        own = reshapes or pool.positive is not None
        self.batch_size = max(4, _MOST_WEIGHTS // len(pool)) if own else toys_at_once(expected)

    def corners(self, count: int, wide: bool) -> Corners:
        return _Corners(self, count, wide)

    @cached_property
    def _sorted(self) -> tuple[Array, Array, Array]:
        """The pool's values in order, their rows, and each row's place in that order."""
        column = self.pool.x[:, self.features[0]]
        order = np.argsort(column)
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return column[order], order, places

    def _transform(self, batch: EventBatch) -> Transformed:
        (values, order, places), weights, events = self._sorted, ToyWeights.of(batch), batch.events
        x = np.sort(padded(type(events)(events.values[:, self.features[0]], events.offsets), np.inf), axis=1)
        if weights.own is not None:
            sums = np.zeros((len(batch), len(values) + 1))
            np.cumsum(np.take(weights.own, order, axis=1), axis=1, dtype=np.float64, out=sums[:, 1:])

            def before(stops: Array) -> Array:
                return np.take_along_axis(sums, stops, axis=1)
        else:
            common, removed = weights.common[order], weights.removed
            starts = np.arange(len(batch)) * (len(values) + 1)
            keys = np.sort(places[removed.values] + np.repeat(starts, removed.counts))
            whole, gone = (
                np.append(0, common.cumsum()),
                np.append(0, common[keys % (len(values) + 1)].cumsum()),
            )

            def before(stops: Array) -> Array:
                return whole[stops] - (
                    gone[np.searchsorted(keys, stops + starts[:, None])] - gone[removed.offsets[:-1], None]
                )

        total = before(np.full((len(batch), 1), len(values)))
        stops = np.searchsorted(values, x, "right")
        upper = lower = _share(before(stops), total).clip(0, 1)
        # A split toy's event is the pool's only one at its value, unless values repeat.
        if (values[stops - 1 - (batch.extra is None)] == x).any():
            lower = _share(before(np.searchsorted(values, x, "left")), total).clip(0, 1)
        return Transformed(x, lower, upper, events.counts, weights.size)


class _Corners(OrthantCorners):
    def __init__(self, cdf: EventCdf, count: int, wide: bool) -> None:
        super().__init__(cdf.labels, cdf.features, count, wide, cdf.batch_size)
        self.pool, self.set_aside = cdf.pool, cdf.set_aside

    def __call__(self, batch: EventBatch) -> Distances:
        return Distances.between(
            self.empirical(batch), self._predicted(batch), batch.counts, ToyWeights.of(batch).size
        )

    def events(self) -> Array:
        rows = self.set_aside
        yields = self.pool.yields[rows].clip(0) + 1e-300
        chosen = fixed_stream("corners").choice(rows, self.count, p=yields / yields.sum())
        return self.pool.x[chosen]

    @cached_property
    def _ranks(self) -> Array:
        return self.orthants.ranks(self.pool.x[:, self.features])

    def _predicted(self, batch: EventBatch) -> Array:
        weights = ToyWeights.of(batch)
        if weights.own is not None:
            totals = weights.own.sum(axis=1, dtype=float)
            return _share(self.orthants.each(self._ranks, weights.own), totals[:, None])
        rows, offsets = weights.removed.values, weights.removed.offsets
        if (key := hash(weights.common.tobytes())) not in self._whole:
            self._whole[key] = self.orthants.sums(self._ranks, weights.common)
        gone = weights.common[rows]
        totals = weights.common.sum() - np.diff(np.append(0, gone.cumsum())[offsets])
        left = self._whole[key] - self.orthants.sums(self._ranks[rows], gone, offsets)
        return _share(left, totals[:, None])

    @cached_property
    def _whole(self) -> dict[int, Array]:
        """The sums over the whole pool, for each set of weights that has come up."""
        return {}


def _share(sums: Array, totals: Array) -> Array:
    """G is 0 in a toy whose reference has no weight left. That toy is then extreme, which is cautious."""
    return sums / np.where(totals == 0, np.inf, totals)

"""The probability integral transform: each toy's sorted events, on its reference's distribution function."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hepgof.classical.toy_weights import ToyWeights
from hepgof.distributions.distribution import Mask
from hepgof.lazy import DropsCaches
from hepgof.model.density.batch import DensityBatch, padded, real_rows
from hepgof.model.events.batches import EventBatch
from hepgof.types import Array


@dataclass(frozen=True, eq=False)
class Transformed:
    """B toys of up to n events. Toy b's are the first `counts[b]`; after them x is infinite and G is 1."""

    x: Array  # (B, n), ascending
    lower: Array  # G just below x. It is `upper` itself unless the reference has weight at some x.
    upper: Array  # G(x)
    counts: Array
    size: Array  # (B,): the reference's effective number of events; infinite for a distribution
    converged: Array | None = None

    @cached_property
    def mask(self) -> Mask:
        """Which entries are events."""
        return real_rows(self.counts, self.x.shape[1])

    @property
    def continuous(self) -> bool:
        """Whether G has no step at any event."""
        return self.lower is self.upper

    def spread(self) -> Array:
        """G(x), with the events at a step of G spread evenly over it."""
        if self.continuous:
            return self.upper
        first = np.ones(self.x.shape, bool)
        first[:, 1:] = self.x[:, 1:] != self.x[:, :-1]
        starts, group = np.flatnonzero(first), first.cumsum() - 1
        place = (np.arange(first.size) - starts[group] + 0.5) / np.diff(starts, append=first.size)[group]
        return self.lower + (self.upper - self.lower) * place.reshape(first.shape)


@dataclass(eq=False)
class Transform(DropsCaches):
    """The transform of a model's single feature. Methods that share a batch share the work."""

    model: Any

    def __call__(self, batch: DensityBatch | EventBatch) -> Transformed:
        if Transform not in batch.shared:
            found = _by_law(batch) if isinstance(batch, DensityBatch) else self._by_events(batch)
            batch.shared[Transform] = found
        return batch.shared[Transform]

    @cached_property
    def _sorted(self) -> tuple[Array, Array, Array]:
        """The pool's values in order, their rows, and each row's place in that order."""
        column = self.model.pool.x[:, self.model.features[0]]
        order = np.argsort(column)
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return column[order], order, places

    def _by_events(self, batch: EventBatch) -> Transformed:
        (values, order, places), weights, events = self._sorted, ToyWeights.of(batch), batch.events
        x = np.sort(
            padded(type(events)(events.values[:, self.model.features[0]], events.offsets), np.inf), axis=1
        )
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
        upper = lower = (before(stops) / total).clip(0, 1)
        # A split toy's event is the pool's only one at its value, unless values repeat.
        if (values[stops - 1 - (batch.extra is None)] == x).any():
            lower = (before(np.searchsorted(values, x, "left")) / total).clip(0, 1)
        return Transformed(x, lower, upper, events.counts, weights.size)


def _by_law(batch: DensityBatch) -> Transformed:
    law, x = batch.model.morphing.law, batch.x[..., 0]
    if not batch.ordered:
        x = np.sort(x if batch.mask is True else np.where(batch.mask, x, np.inf), axis=1)
    with np.errstate(all="ignore"):
        upper = law.cdf(x, batch.shape)
        lower = law.cdf(law.just_below(x), batch.shape) if law.discrete else upper
    return Transformed(x, lower, upper, batch.counts, np.full(len(batch), np.inf), batch.converged)

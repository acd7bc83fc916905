"""The data's distribution function F and the reference's G, in each toy of any model.

G is taken at the toy's own fit of the parameters, and from the toy's own simulation where there is one.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from hepgof.errors import HepgofError
from hepgof.lazy import DropsCaches
from hepgof.numerics.ragged import real_rows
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
    def mask(self) -> Array | Literal[True]:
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

    def tails(self) -> tuple[Array, Array]:
        """The spread G and a new array of 1 - G, both 1 after a toy's events."""
        below = self.spread()
        if self.mask is True:
            return below, 1 - below
        return np.where(self.mask, below, 1), np.where(self.mask, 1 - below, 1)


@dataclass(frozen=True, eq=False)
class Distances:
    """B toys at M corners. A corner stands for the events that are at or below it in every feature."""

    difference: Array  # (B, M): F - G
    variance: Array  # H (1 - H), for the pooled distribution function H
    weights: Array | float  # of the corners in an integral over H, with a mean of 1
    size: Array  # (B,): the `joint_size`
    converged: Array | None = None

    @classmethod
    def between(cls, empirical: Array, predicted: Array, counts: Array, events: Array) -> "Distances":
        """F of n = `counts` events against G of m effective `events`, with H = (n F + m G) / (n + m)."""
        size = joint_size(counts, events)
        pooled = predicted + (empirical - predicted) * (size / events)[:, None]
        return cls(empirical - predicted, pooled * (1 - pooled), 1.0, size)


class Corners(ABC, DropsCaches):
    """F - G at corners that come from the reference alone."""

    batch_size: int  # the most toys that it can hold at once

    @abstractmethod
    def __call__(self, batch: Any) -> Distances:
        """The distances in each toy."""

    @abstractmethod
    def location(self, corner: int) -> dict[str, Any] | None:
        """Where a corner is, by feature; None if it has no place among the events."""


class Cdf(ABC, DropsCaches):
    """A model's distribution function. A method asks for it in `freeze`, and calls it on each batch."""

    dimension: int  # the number of features
    batch_size: int  # the most toys that `transform` can hold at once
    by_event: bool = True  # the data have each event's value, and not only counts in bins
    distribution_free: bool = False  # no shape is fitted and no weights differ, so textbook laws can hold

    def transform(self, batch: Any) -> Transformed:
        """G at each toy's sorted events, in one feature. Methods that share a batch share the work."""
        if Transformed not in batch.shared:
            batch.shared[Transformed] = self._transform(batch)
        return batch.shared[Transformed]

    @abstractmethod
    def corners(self, count: int, wide: bool) -> Corners:
        """About `count` corners that follow the reference. Some `wide` ones ignore most features."""

    def projected(self, count: int, wide: bool, rotated: bool) -> Corners:
        """The same with no fit: its directions are projected out of F - G, which takes the model's scores."""
        raise HepgofError(
            f"bootstrap={'rotated' if rotated else 'projected'!r} needs a distribution or a Parametric as "
            "the reference, and events as the data"
        )

    def _transform(self, batch: Any) -> Transformed:
        raise HepgofError("this method needs events, not a histogram; use AndersonDarling or Deviance")


def joint_size(counts: Array, size: Array | float) -> Array:
    """n m / (n + m): the variance of F - G is G (1 - G) over this."""
    return counts / (1 + counts / size)

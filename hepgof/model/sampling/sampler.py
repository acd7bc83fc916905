"""Which events of a pool become a toy's pseudo-data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hepgof.lazy import DropsCaches
from hepgof.model.sampling import loops
from hepgof.numerics.ragged import Ragged
from hepgof.numerics.randomness import per_toy, stream
from hepgof.types import Array

_LIKELIEST = 0.5  # in a split, the largest chance of being pseudo-data; heavier events stand several times
# With equal weights, 4 times the data and a fifth set aside, an event is pseudo-data with p = 1 / 3.2, so
# p / (1 - p) = 0.455. With higher mean odds, toys permute the data and the simulation instead.
_MOST_ODDS = 0.46
_MOST_MISMATCH = 0.005  # the share of the variance that the heavier events may add to the toys


@dataclass(frozen=True, eq=False)
class PseudoDataSampler(DropsCaches):
    """Which events of a pool become a toy's pseudo-data, and how the others are reweighted."""

    intensity: Array  # (replicas, N): the mean number of times that each event comes up
    copies: Array  # how often a picked event stands in the pseudo-data; empty if always once
    stay: Array | float  # the factor on the weight of an event that stays in the reference
    replace: bool = False  # picked events stay in the reference, and can be picked again

    @classmethod
    def split(cls, rates: Array) -> "PseudoDataSampler":
        """An event is pseudo-data with the probability p = its rate, or stays with its weight / (1 - p).

        `rates` has a row for each replica of the rates. Their mean sets the weights.
        """
        mean = rates.mean(axis=0)
        copies = np.maximum(mean / _LIKELIEST, 1)
        chance = np.minimum(rates / copies, (1 + _LIKELIEST) / 2)
        return cls(-np.log1p(-chance), copies if copies.max() > 1 else np.empty(0), 1 / (1 - mean / copies))

    @classmethod
    def permutation(cls, rates: Array) -> "PseudoDataSampler":
        """An event of the pooled data and reference is pseudo-data with the odds that its rate gives."""
        return cls(np.log1p(rates), np.empty(0), 1.0)

    @cached_property
    def tables(self) -> Array:
        """An alias table for each replica."""
        return np.stack([loops.alias_table(row) for row in self.intensity])

    @cached_property
    def kept(self) -> dict[str, Any]:
        """What batches have computed from the whole pool, for the next ones."""
        return {}

    def draw(self, seed: int, purpose: str, toys: range, counts: Array | None) -> "Picks":
        """The toys' picks: `counts` events each, or else every event independently."""
        if counts is None:
            totals = self.intensity.sum(axis=1)

            def poisson(rng: np.random.Generator, n: int) -> Array:
                return rng.poisson(totals[np.arange(n) % len(totals)])

            draws = per_toy(seed, f"{purpose} draws", toys, poisson)
            counts = draws * int(np.ceil(self.copies.max(initial=1)))
        else:
            counts = counts if self.replace else np.minimum(counts, np.count_nonzero(self.intensity[0]) - 1)
            draws = 100 * counts + 1000
        return Picks(self, key_of(seed, purpose), toys.start, draws, counts)


@dataclass(frozen=True, eq=False)
class Picks:
    """All that decides some toys' picks, so that they can be made here or on a device."""

    sampler: PseudoDataSampler
    key: np.uint64
    first: int
    draws: Array  # the most that each toy makes
    wanted: Array  # the most events that it takes

    @cached_property
    def rows(self) -> Ragged:
        """The picks."""
        tables, copies, replace = self.sampler.tables, self.sampler.copies, self.sampler.replace
        return Ragged(*loops.pick(self.key, self.first, self.draws, self.wanted, tables, copies, replace))


def can_split(rates: Array) -> bool:
    """Whether a simulation with these rates is large enough to spare the pseudo-data."""
    chance = np.minimum(rates, _LIKELIEST)
    heavy = rates[rates > _LIKELIEST]
    odds = rates @ (chance / (1 - chance)) / rates.sum()
    return bool(odds <= _MOST_ODDS and (2 * heavy**2 - heavy).sum() <= _MOST_MISMATCH * rates.sum())


def set_aside_count(events: int, wanted: int = 0) -> int:
    """How many events are never pseudo-data: a tenth, up to 20,000, or a fifth of a small sample."""
    return min(events // 2, max(min(events // 10, 20_000), min(events // 5, 500), wanted))


def key_of(seed: int, purpose: str) -> np.uint64:
    """The key of a family of hashed draws."""
    return stream(seed, f"{purpose} key").integers(2**64, dtype=np.uint64)

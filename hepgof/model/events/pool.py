"""The events that toys are made from, and the lottery that splits them into pseudo-data and reference."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hepgof.lazy import DropsCaches
from hepgof.model.events import sampling
from hepgof.numerics.neighbourhoods import Neighbourhoods
from hepgof.numerics.ragged import Ragged
from hepgof.numerics.randomness import per_toy, stream
from hepgof.types import Array

_LIKELIEST = 0.5  # in a split, the largest chance of being pseudo-data; heavier events stand several times
_MOST_ODDS = 0.46  # the mean odds of being pseudo-data in a reference about 4 times the data
_MOST_MISMATCH = 0.005  # the share of the variance that the heavier events may add to the toys


@dataclass(frozen=True, eq=False)
class Pool:
    """Weighted events.

    `yields` is the number of data events that each stands for: its weight or, where signs are mixed, its
    weight's size times the mean sign around it.
    """

    x: Array
    weights: Array
    yields: Array

    @classmethod
    def of(cls, x: Array, weights: Array) -> "Pool":
        """The pool of a simulation."""
        if weights.min() >= 0:
            return cls(x, weights, weights)
        cell = Neighbourhoods.of(x, weights, smallest=100, depth=7)(x)
        sign = np.bincount(cell, weights)[cell] / np.bincount(cell, np.abs(weights))[cell]
        return cls(x, weights, np.abs(weights) * sign)

    def __len__(self) -> int:
        return len(self.x)

    @cached_property
    def positive(self) -> Array | None:
        """Each event's chance of a positive sign when signs are redrawn; None if none is negative."""
        if self.yields is self.weights:
            return None
        sizes = np.abs(self.weights)
        return (1 + self.yields / np.where(sizes > 0, sizes, 1)) / 2

    def joined(self, data: Array, seed: int) -> "Pool":
        """This pool, then the data. Each data event borrows the weight of a simulated one near it.

        It is the weight that the event would have had in the simulation: one drawn in proportion to mass.
        """
        donors = np.zeros(len(data), np.intp)
        if np.ptp(self.weights) > 0:
            cells = Neighbourhoods.of(self.x, self.weights, 20 if self.positive is None else 100, depth=7)
            cell, wanted = cells(self.x), cells(data)
            order = np.argsort(cell, kind="stable")
            totals = np.bincount(cell, self.yields, len(cells))
            targets = np.cumsum(totals)[wanted] - totals[wanted] * stream(seed, "donors").random(len(data))
            donors = order[
                np.minimum(np.searchsorted(np.cumsum(self.yields[order]), targets), len(order) - 1)
            ]
        weights = np.concatenate([self.weights, self.weights[donors]])
        yields = weights if self.positive is None else np.concatenate([self.yields, self.yields[donors]])
        return Pool(np.concatenate([self.x, data]), weights, yields)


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

        `rates` has a row for each replica of the rates; the first sets the weights.
        """
        chance = np.minimum(rates, _LIKELIEST)
        copies = np.maximum(rates[0] / _LIKELIEST, 1) if rates[0].max() > _LIKELIEST else np.empty(0)
        return cls(-np.log1p(-chance), copies, 1 / (1 - chance[0]))

    @classmethod
    def permutation(cls, rates: Array) -> "PseudoDataSampler":
        """An event of the pooled data and reference is pseudo-data with the odds that its rate gives."""
        return cls(np.log1p(rates), np.empty(0), 1.0)

    @cached_property
    def tables(self) -> Array:
        """An alias table for each replica."""
        return np.stack([sampling.alias_table(row) for row in self.intensity])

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

    lottery: PseudoDataSampler
    key: np.uint64
    first: int
    draws: Array  # the most that each toy makes
    wanted: Array  # the most events that it takes

    @cached_property
    def rows(self) -> Ragged:
        """The picks."""
        tables, copies, replace = self.lottery.tables, self.lottery.copies, self.lottery.replace
        return Ragged(*sampling.pick(self.key, self.first, self.draws, self.wanted, tables, copies, replace))


def can_split(rates: Array) -> bool:
    """Whether a simulation with these rates is large enough to spare the pseudo-data."""
    chance = np.minimum(rates, _LIKELIEST)
    heavy = rates[rates > _LIKELIEST]
    odds = rates @ (chance / (1 - chance)) / rates.sum()
    return bool(odds <= _MOST_ODDS and (2 * heavy**2 - heavy).sum() <= _MOST_MISMATCH * rates.sum())


def key_of(seed: int, purpose: str) -> np.uint64:
    """The key of a family of hashed draws."""
    return stream(seed, f"{purpose} key").integers(2**64, dtype=np.uint64)

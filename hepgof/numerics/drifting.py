"""Toys whose random numbers are kept, so that a Markov chain can move them a little at a time.

A move leaves the distribution of those numbers as it is, and is reversible. So it keeps the null of any model
that makes its toys from them. Counts are quantiles of normal numbers, which take a step z → (1 - ρ) z + noise
(Cotter, Roberts, Stuart and White, arXiv 1202.0709); events are each redrawn with the chance ρ.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from hepgof.types import Array

Numbers = dict[str, Array]  # by purpose, each with a row for every toy


class Drifting(Sequence[int]):
    """New toys, or the toys `before`, each moved by its own `rho`. As a sequence it gives a key for each."""

    def __init__(self, rng: np.random.Generator, rho: Array, before: Numbers | None = None) -> None:
        self.rng, self.rho, self.before = rng, rho, before or {}
        self.numbers: Numbers = {}
        self.calls: Counter[str] = Counter()
        self.keys = self.redrawn("keys", lambda rng, count: rng.integers(2**40, size=count), 1)[:, 0]

    def __len__(self) -> int:
        return len(self.rho)

    def __getitem__(self, toy: Any) -> Any:
        return self.keys[toy].tolist()

    def generator(self, purpose: str) -> "Quantiles":
        """What stands in for a random generator."""
        return Quantiles(self, purpose)

    def normal(self, purpose: str, shape: tuple[int, ...]) -> Array:
        """Standard normal numbers, whose first axis is the toys'. Each call for a purpose has its own."""
        self.calls[purpose] += 1
        name, values = f"{purpose} {self.calls[purpose]}", self.rng.standard_normal(shape)
        if name in self.before:
            kept = 1 - self.rho.reshape(-1, *[1] * (len(shape) - 1))
            values = kept * self.before[name] + np.sqrt(1 - kept**2) * values
        self.numbers[name] = values
        return values

    def redrawn(self, purpose: str, draw: Callable[[np.random.Generator, int], Array], width: int) -> Array:
        """(toys, width, ...): independent items, of which `draw(generator, count)` gives new ones."""
        if purpose not in self.numbers:
            if purpose in self.before:
                values = self.before[purpose].copy()
                # Places that come up a Poisson number of times are hit independently, each with the chance ρ.
                hits = self.rng.poisson(-np.log1p(-np.minimum(self.rho, 0.95)) * width)
                toy = np.repeat(np.arange(len(self)), hits)
                if len(toy):  # scipy drops the axis of a single event
                    values[toy, self.rng.integers(width, size=len(toy))] = draw(self.rng, len(toy) + 2)[:-2]
            else:
                values = draw(self.rng, len(self) * width)
                values = values.reshape(len(self), width, *values.shape[1:])
            self.numbers[purpose] = values
        return self.numbers[purpose]


class Quantiles:
    """The part of numpy's Generator that toys use, on the kept numbers of one purpose."""

    def __init__(self, toys: Drifting, purpose: str) -> None:
        self.toys, self.purpose = toys, purpose

    def standard_normal(self, size: Any) -> Array:
        """As numpy's."""
        return self.toys.normal(self.purpose, tuple(np.atleast_1d(size).tolist()))

    def random(self, size: Any) -> Array:
        """As numpy's."""
        return special.ndtr(self.standard_normal(size))

    def poisson(self, mean: Any, size: Any = None) -> Array:
        """As numpy's."""
        z = self.standard_normal(np.shape(mean) if size is None else size)
        mean = np.broadcast_to(mean, z.shape).ravel()
        guess = mean + np.sqrt(mean) * z.ravel() + (z.ravel() ** 2 - 1) / 6 * (mean > 0.5)
        return _quantile(z, guess, np.where(mean > 0, np.inf, 0), special.pdtr, special.pdtrc, mean)

    def binomial(self, trials: Any, chance: Any) -> Array:
        """As numpy's."""
        z = self.standard_normal(np.broadcast_shapes(np.shape(trials), np.shape(chance)))
        n, p = (np.broadcast_to(part, z.shape).ravel() for part in (trials, chance))
        variance = n * p * (1 - p)
        guess = (
            n * p + np.sqrt(variance) * z.ravel() + (1 - 2 * p) * (z.ravel() ** 2 - 1) / 6 * (variance > 0.5)
        )

        def at_most(k: Array, n: Array, p: Array) -> Array:
            return special.betaincc(k + 1, n - k, p)

        def more(k: Array, n: Array, p: Array) -> Array:
            return special.betainc(k + 1, n - k, p)

        return _quantile(z, guess, n * (p > 0), at_most, more, n, p)

    def multinomial(self, total: int, chances: Array, size: int) -> Array:
        """As numpy's, by halving the bins again and again."""
        levels = [np.pad(chances, (0, 2 ** (len(chances) - 1).bit_length() - len(chances)))]
        while len(levels[-1]) > 1:
            levels.append(levels[-1].reshape(-1, 2).sum(axis=1))
        counts = np.full((size, 1), total)
        for halves, whole in zip(levels[-2::-1], levels[::-1], strict=False):
            first = self.binomial(counts, halves[::2] / np.maximum(whole, 1e-300))
            counts = np.stack([first, counts - first], axis=2).reshape(size, -1)
        return counts[:, : len(chances)]


def _quantile(z: Array, guess: Array, most: Array, at_most: Any, more: Any, *parameters: Array) -> Array:
    """The least count k whose chance `at_most(k)` reaches Φ(z), from a guess. Both tails are precise."""
    flat, k = z.ravel(), np.clip(np.round(guess), 0, most)
    tail, upper = special.ndtr(-np.abs(flat)), flat > 0

    def reached(rows: Array, counts: Array) -> Array:
        found, high = np.empty(len(rows), bool), upper[rows]
        found[high] = more(counts[high], *(p[rows[high]] for p in parameters)) <= tail[rows[high]]
        found[~high] = at_most(counts[~high], *(p[rows[~high]] for p in parameters)) >= tail[rows[~high]]
        return found

    rows, raised = (
        np.flatnonzero((k < most) & (guess < 1e7)),
        np.zeros(len(k), bool),
    )  # beyond, the guess is right
    while len(rows := rows[~reached(rows, k[rows])]):
        k[rows], raised[rows] = k[rows] + 1, True
        rows = rows[k[rows] < most[rows]]
    rows = np.flatnonzero((k > 0) & ~raised & (guess < 1e7))
    while len(rows := rows[reached(rows, k[rows] - 1)]):
        k[rows] -= 1
        rows = rows[k[rows] > 0]
    return k.astype(np.int64).reshape(z.shape)

"""autoMCStats: the parameters for the simulation's error in each bin, and their profile at given yields.

A bin expects μ = Σ γ m + σ x over its cells. The γ of a cell of n effective events is measured by a Poisson
count k of mean n γ, and is 1 for the other cells. Their errors add in quadrature to σ, and x has a unit
Gaussian. Barlow and Beeston, Comput. Phys. Commun. 77 (1993) 219; Conway, arXiv:1103.0354.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import xlog1py

from hepgof.types import Array

FLOOR = 1e-9  # events; Combine's least expectation, which keeps a fit's likelihood finite
_MOST_STEPS = 60  # of Newton's method or, where that leaves its bracket, of bisection
_IMPOSSIBLE = 1e6  # the cost of data where nothing is expected: a plateau that no fit may step onto
_INSIDE = 1 - 1e-12


@dataclass(frozen=True, eq=False)
class Noise:
    """Which cells have which kind of error."""

    variances: Array  # of each cell, where that is Gaussian, and 0 otherwise
    gaussian: Array  # the bins that have an x
    counted: Array  # the cells that have a γ, in the order of their bins
    bins: Array  # their bins
    events: Array  # their n

    @classmethod
    def of(cls, card: Any, column: Array, bins: Array, shapes: Array, scales: Array) -> "Noise":
        """Combine's choice, made at the starting values. Each argument has a value for each cell.

        A bin with more effective events than the threshold has one Gaussian. In the others, each cell with
        at most that many has a count, unless its error exceeds its content.
        """
        settings = np.array([card.mc_stats.get(channel, (-1, False)) for channel, _ in card.columns], float)
        threshold, with_signal = settings[column].T
        variances = np.concatenate(card.variances) * (threshold >= 0)
        summed = scales * ((with_signal > 0) | ~card.signals[column])
        total, variance = (np.bincount(bins, part)[bins] for part in (summed * shapes, summed**2 * variances))
        variances = variances * (variance > 0)
        with np.errstate(all="ignore"):
            few = np.floor(total**2 / variance + 0.5) <= threshold
            events = np.floor(shapes**2 / variances + 0.5)
        counted = few & (variances > 0) & (shapes >= 0.999 * np.sqrt(variances)) & (events <= threshold)
        cells = np.flatnonzero(counted)[np.argsort(bins[counted], kind="stable")]
        variances[cells] = 0
        return cls(variances, np.unique(bins[variances > 0]), cells, bins[cells], events[cells])

    @np.errstate(all="ignore")
    def profile(
        self, data: Array, rest: Array, variance: Array, contents: Array, counts: Array
    ) -> tuple[Array, Array, Array]:
        """Each toy's least G² / 2, t = 1 - y / μ in each bin, and each γ. The likeliest x is x₀ - σ t.

        That minimum is the maximum over t of t a - σ² t² / 2 + y log(1 - t) + Σ k log(1 + t m / n).

        Args:
            rest: a, the yield of the cells without a γ, plus σ times the measured x₀.
            contents, counts: m and k of the cells with a γ.
        """
        a = np.where(variance > 0, rest, np.maximum(rest, FLOOR))
        root = np.sqrt((a - variance) ** 2 + 4 * variance * data)
        t = np.where(
            a + variance > 0, 2 * (a - data) / (a + variance + root), (a + variance - root) / (2 * variance)
        )
        t, value, gammas = np.minimum(t, 1), np.zeros(len(data)), contents
        empty = (rest <= FLOOR) & (variance == 0) & (data > 0)
        if len(self.counted):
            own, starts, which = np.unique(self.bins, return_index=True, return_inverse=True)
            a[:, own] = rest[:, own]
            empty[:, own] &= np.maximum.reduceat(contents, starts, axis=1) <= FLOOR
            t[:, own], gammas = self._solve(
                data[:, own], a[:, own], variance[:, own], contents, counts, starts, which
            )
            value = xlog1py(counts, t[:, self.bins] * contents / self.events).sum(axis=1)
        value += (t * (a - variance * t / 2) + xlog1py(data, -t) + _IMPOSSIBLE * empty).sum(axis=1)
        return value, np.where(empty | ((rest < 0) & (a > rest)), 0, t), gammas

    def _solve(
        self, y: Array, a: Array, variance: Array, m: Array, k: Array, starts: Array, which: Array
    ) -> tuple[Array, Array]:
        """t and γ = k / (n + t m) in the bins with counts, where μ(t) (1 - t) = y."""
        m, n = np.maximum(m, FLOOR), self.events

        def excess(t: Array) -> tuple[Array, Array]:
            share = m / (n + t[:, which] * m)
            mean = a - variance * t + np.add.reduceat(k * share, starts, axis=1)
            fall = variance + np.add.reduceat(k * share**2, starts, axis=1)
            return mean - y / (1 - t), fall + y / (1 - t) ** 2

        heaviest = np.maximum.reduceat(m / n, starts, axis=1)
        low, high = -_INSIDE / heaviest, np.full(y.shape, _INSIDE)
        slack = np.maximum(-excess(low)[0], 0)  # what a cell whose count is 0 must supply
        high = np.where(slack > 0, low, high)
        low = np.where(excess(high)[0] >= 0, high, low)
        t = np.where(low < high, 0, low)
        for _ in range(_MOST_STEPS):
            value, fall = excess(t)
            low, high = np.where(value > 0, t, low), np.where(value < 0, t, high)
            newton = t + value / fall
            before, t = t, np.where((newton >= low) & (newton <= high), newton, (low + high) / 2)
            if not (np.abs(t - before) > 1e-10 * (1 + np.abs(t))).any():
                break
        takes = m / n == heaviest[:, which]
        slack /= np.add.reduceat(1.0 * takes, starts, axis=1)
        return t, k / (n + t[:, which] * m) + takes * slack[:, which] / m

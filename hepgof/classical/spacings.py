"""Tests of the n + 1 gaps that the events leave in [0, 1], on the reference's distribution function."""

import zlib
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from hepgof.errors import HepgofError
from hepgof.method import Method, Statistic, Values
from hepgof.model.base import Model
from hepgof.model.views.cdf import Cdf, Transformed
from hepgof.numerics.compiled import compiled
from hepgof.numerics.randomness import own_stream
from hepgof.types import Array

MAX_RPS_EVENTS = 50_000  # a toy then takes 1.25 × 10⁹ steps
_SMALLEST = 1e-18  # below the rounding of G


@dataclass(frozen=True)
class SpacingTest(Method):
    """What the two tests share. They test the shape of one feature."""

    def freeze(self, model: Model) -> Statistic:
        cdf = model.cdf()
        if not cdf.by_event:
            raise HepgofError(
                f"{type(self).__name__} needs events, not a histogram; use AndersonDarling or Deviance"
            )
        if (count := cdf.dimension) > 1:
            raise HepgofError(
                f"{type(self).__name__} tests one feature, and the reference has {count}; keep one, or use "
                "KolmogorovSmirnov or KernelNPLM"
            )
        return Spacings(self, cdf, model.seed)

    @abstractmethod
    def values(self, gaps: Array, counts: Array) -> Values:
        """The statistic of toys whose first `counts` gaps sum to 1; the others are 1."""


@dataclass(frozen=True)
class Moran(SpacingTest):
    """M = -Σ log s over the gaps s. It is large where events cluster.

    Moran, JRSS B 13 (1951) 147. Toys are ranked by M less its mean over its width, which are those of uniform
    gaps (Cheng and Stephens, Biometrika 76 (1989) 385), so that toys of different sizes compare.
    """

    def values(self, gaps: Array, counts: Array) -> Values:
        k = counts[:, None]
        mean = k * (special.digamma(k) + np.euler_gamma)
        variance = k * np.pi**2 / 6 - k**2 * special.polygamma(1, k)
        return Values(-np.log(gaps).sum(axis=1, keepdims=True), mean, np.sqrt(np.where(k > 1, variance, 1)))


@dataclass(frozen=True)
class RPS(SpacingTest):
    """The recursive product of spacings (Eller and Shtembari, arXiv:2111.02252). Moran's sums are added up
    while the points give way to their neighbours' midpoints, so it sees clusters of any size.

    The statistic is that total's least possible value over its actual one: at most 1, and *small* for a bad
    fit. Its cost grows as n².
    """

    def freeze(self, model: Model) -> Statistic:
        _limit(model.expected)
        return super().freeze(model)

    def values(self, gaps: Array, counts: Array) -> Values:
        _limit(gaps.shape[1] / 2)
        k = np.arange(1, gaps.shape[1] + 1)
        least = np.where(counts > 1, (k * np.log(k)).cumsum()[counts - 1], 1)[:, None]
        # Under the null the excess has a mean near 0.376 n^1.5, and a spread that grows as n^1.25.
        typical = least / (least + 0.376 * (counts[:, None] - 1) ** 1.5)
        statistic = least / (least + _excess(gaps, counts)[:, None])
        return Values(statistic, typical, -(typical**2) * counts[:, None] ** 1.25 / least)


class Spacings(Statistic):
    """Against m simulated events, the gaps are counted in the pooled order of both samples."""

    tests_rate = False
    matched = True

    def __init__(self, method: SpacingTest, cdf: Cdf, seed: int) -> None:
        self.method, self.cdf, self.seed = method, cdf, seed
        self.channels, self.batch_size = (type(method).__name__,), cdf.batch_size

    def __call__(self, batch: Any) -> Values:
        t = self.cdf.transform(batch)
        real = np.arange(t.x.shape[1] + 1) <= t.counts[:, None]
        gaps = np.diff(t.upper, axis=1, prepend=0, append=1)
        if t.continuous:
            tied = np.isinf(t.size) & ((gaps <= 0) & real).any(axis=1)
        else:
            tied = (np.abs(t.upper - t.lower) > 1e-12).any(axis=1)
        for b in np.flatnonzero(tied).tolist():
            rng = own_stream(
                self.seed, "ties", batch.toys, b, zlib.crc32(t.upper[b].astype(np.float32).tobytes())
            )
            gaps[b, : t.counts[b] + 1] = np.diff(np.sort(_scattered(t, b, rng)), prepend=0, append=1)
        gaps = np.where(real, np.maximum(gaps, _SMALLEST) + 1 / t.size[:, None], 0)
        gaps = np.where(real, gaps / gaps.sum(axis=1, keepdims=True), 1)
        values = self.method.values(gaps, t.counts + 1)
        return Values(values.statistic, values.offset, values.scale, converged=t.converged)


def _scattered(t: Transformed, toy: int, rng: np.random.Generator) -> Array:
    """A toy's G(x), with ties broken at random.

    At a step of G they are scattered over the step. Under a continuous law they come from rounding, or lie
    on a fitted edge, and are scattered up to halfway to the nearer neighbour.
    """
    lower, upper = t.lower[toy, : t.counts[toy]], t.upper[toy, : t.counts[toy]]
    if t.continuous:
        levels, index, repeats = np.unique(
            np.append(upper.clip(0, 1), [0, 1]), return_inverse=True, return_counts=True
        )
        gaps = np.diff(levels, prepend=-np.inf, append=np.inf)
        reach = (np.minimum(gaps[:-1], gaps[1:]) / 2 * (repeats > 1))[index[:-2]]
        lower, upper = (upper - reach).clip(0, 1), (upper + reach).clip(0, 1)
    return lower + (upper - lower) * rng.random(len(upper))


def _limit(events: float) -> None:
    if events > MAX_RPS_EVENTS:
        raise HepgofError(f"RPS costs n² steps a toy and takes up to {MAX_RPS_EVENTS:,} events; use Moran")


@compiled(fastmath={"reassoc", "contract"})
def _excess(gaps: Array, counts: Array) -> Array:
    """The sum over the levels of -Σ log(gap / mean gap). Gaps are multiplied in runs, to spare logarithms."""
    out = np.zeros(len(gaps))
    for b in range(len(gaps)):
        now, following = gaps[b, : counts[b]] * counts[b], np.empty(counts[b])
        total = float(counts[b])
        for k in range(counts[b], 1, -1):
            logs = 0.0
            for start in range(0, k, 256):
                run, product = now[start : min(start + 256, k)], 1.0
                for i in range(len(run)):
                    product *= run[i]
                logs += np.log(product) if 1e-100 < product < 1e100 else np.log(run).sum()
            out[b] += k * np.log(total / k) - logs
            total = 0.0
            for i in range(k - 1):
                following[i] = 0.5 * (now[i] + now[i + 1])
                total += following[i]
            now, following = following, now
    return out

"""Families whose fit is a formula, so that refitting a toy costs one pass over its events."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special, stats

from hepgof.distributions import tabulated
from hepgof.distributions.distribution import Mask, columns
from hepgof.distributions.family import Family, general_law
from hepgof.types import Array


class LocationScale(Family):
    """A family whose last two parameters are loc and scale."""

    def location(self, x: Array, mask: Mask) -> Array:
        """(B,): the estimate of loc, which must not depend on the scale."""
        return x.min(axis=1, where=mask, initial=np.inf)

    def width(self, offsets: Array, mask: Mask) -> Array:
        """(B,): the estimate of scale, from the events less loc."""
        return mean(np.abs(offsets, out=offsets), mask)

    def estimate(self, x: Array, mask: Mask, p: Array, free: Array) -> Array | None:
        x, fitted = x[..., 0], np.tile(p, (len(x), 1))
        if free[0]:
            fitted[:, 0] = self.location(x, mask)
        if free[1]:
            fitted[:, 1] = self.width(x - fitted[:, :1], mask)
        return fitted

    @staticmethod
    def standard(x: Array, p: Array) -> Array:
        """(x - loc) / scale."""
        loc, scale = columns(p)
        z = x - loc
        z *= 1 / scale
        return z


class Normal(LocationScale):
    """The likeliest loc is the mean, and the likeliest scale the root mean square about it, over n."""

    def location(self, x: Array, mask: Mask) -> Array:
        return mean(x, mask)

    def width(self, offsets: Array, mask: Mask) -> Array:
        if mask is True:
            return np.sqrt(np.vecdot(offsets, offsets) / offsets.shape[1])
        return np.sqrt(mean(offsets**2, mask))

    def log_density(self, x: Array, p: Array) -> Array:
        return -(self.standard(x[..., 0], p) ** 2) / 2 - np.log(np.sqrt(2 * np.pi) * p[:, 1:])

    def sample(self, rng: np.random.Generator, n: int, p: Array) -> Array:
        return rng.normal(p[0], p[1], (n, 1))

    def cdf(self, x: Array, p: Array) -> Array:
        return tabulated.normal_cdf(x, *p.T)

    def sorted_samples(self, rng: np.random.Generator, toys: int, n: int, p: Array) -> Array:
        """Running sums of n exponential gaps, over the sum of n + 1, are ordered uniform values."""
        sums = tabulated.accumulate(rng.standard_exponential((toys, n)), np.ones(n), 0.0)
        x = tabulated.normal_ppf(sums, np.zeros(1), sums[:, -1] + rng.standard_exponential(toys))
        x *= p[1]
        x += p[0]
        return x

    def sf(self, x: Array, p: Array) -> Array:
        return special.ndtr(-self.standard(x, p))


class Exponential(LocationScale):
    """The likeliest loc is the smallest event, and the likeliest scale the mean distance from it."""

    def log_density(self, x: Array, p: Array) -> Array:
        z = self.standard(x[..., 0], p)
        return np.where(z < 0, -np.inf, -z) - np.log(p[:, 1:])

    def sample(self, rng: np.random.Generator, n: int, p: Array) -> Array:
        return p[0] + rng.exponential(p[1], (n, 1))

    def sorted_samples(self, rng: np.random.Generator, toys: int, n: int, p: Array) -> Array:
        """The k-th gap between ordered exponential values is exponential, with 1 / (n - k) of the scale."""
        return tabulated.accumulate(rng.standard_exponential((toys, n)), p[1] / np.arange(n, 0, -1), p[0])

    def cdf(self, x: Array, p: Array) -> Array:
        return tabulated.exponential_cdf(x, *p.T)


class Laplace(LocationScale):
    """The likeliest loc is the median, and the likeliest scale the mean distance from it."""

    def location(self, x: Array, mask: Mask) -> Array:
        ordered = np.sort(np.where(mask, x, np.inf), axis=1)
        count, toys = np.broadcast_to(mask, x.shape).sum(axis=1), np.arange(len(x))
        return (ordered[toys, (count - 1) // 2] + ordered[toys, count // 2]) / 2


class Uniform(LocationScale):
    """The likeliest ends are the smallest and the largest event."""

    def width(self, offsets: Array, mask: Mask) -> Array:
        return offsets.max(axis=1, where=mask, initial=0)


class LogNormal(Family):
    """With loc fixed, the fit is that of a normal law to log(x - loc)."""

    def estimate(self, x: Array, mask: Mask, p: Array, free: Array) -> Array | None:
        if free[1]:
            return None
        logs, fitted = np.log(x[..., 0] - p[1]), np.tile(p, (len(x), 1))
        if free[2]:
            fitted[:, 2] = np.exp(mean(logs, mask))
        if free[0]:
            fitted[:, 0] = np.sqrt(mean((logs - np.log(fitted[:, 2:])) ** 2, mask))
        return fitted


class Poisson(Family):
    """The likeliest mean is the mean of the events."""

    def estimate(self, x: Array, mask: Mask, p: Array, free: Array) -> Array | None:
        return np.column_stack([mean(x[..., 0], mask) - p[1], np.full(len(x), p[1])])


def mean(x: Array, mask: Mask) -> Array:
    """Each toy's mean; NaN for an empty one."""
    if mask is True:
        return x @ np.full(x.shape[1], 1 / x.shape[1])
    return np.einsum("bn,bn->b", x, mask) / mask.sum(axis=1)


def family_law(family: Any) -> Family:
    """The law of a univariate scipy.stats family."""
    known: dict[type, Callable[[Any], Family]] = {
        type(stats.norm): Normal,
        type(stats.expon): Exponential,
        type(stats.laplace): Laplace,
        type(stats.uniform): Uniform,
        type(stats.lognorm): LogNormal,
        type(stats.poisson): Poisson,
    }
    return known.get(type(family), general_law)(family)

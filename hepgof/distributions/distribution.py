"""Probability laws with parameters, evaluated for many toys at once.

Events are (B, n, d) and parameter values (B, P); either first axis may be 1. A single set of values is (P,).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats

from hepgof.errors import HepgofError
from hepgof.types import Array

Mask = Any  # (B, n): which events are real and not padding; True if all are


@dataclass(frozen=True, eq=False)
class Parameters:
    """A law's P parameters, each field (P,)."""

    values: Array  # the fixed or starting value
    free: Array
    low: Array
    high: Array


class Distribution(ABC):
    """A normalised density or mass function."""

    names: tuple[str, ...] = ()
    low: Array = np.empty(0)  # each parameter's limits
    high: Array = np.empty(0)
    dimension: int = 1
    discrete: bool = False

    @abstractmethod
    def log_density(self, x: Array, p: Array) -> Array:
        """(B, n); NaN where the parameters are not allowed."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, n: int, p: Array) -> Array:
        """(n, d) random events."""

    def sorted_samples(self, rng: np.random.Generator, toys: int, n: int, p: Array) -> Array:
        """(toys, n) values of one feature, ascending in each toy. Some laws draw those without sorting."""
        return np.sort(self.sample(rng, toys * n, p).reshape(toys, n), axis=1)

    def cdf(self, x: Array, p: Array) -> Array:
        """P(X ≤ x) for (B, n) values of a one-dimensional law."""
        raise HepgofError(
            f"a law in {self.dimension} dimensions has no distribution function of one variable"
        )

    def sf(self, x: Array, p: Array) -> Array:
        """P(X > x), which keeps its precision in the upper tail where the law allows."""
        return 1 - self.cdf(x, p)

    def ppf(self, q: Array, p: Array) -> Array:
        """The quantiles of a one-dimensional law."""
        raise HepgofError(f"a law in {self.dimension} dimensions has no quantiles")

    def support(self, p: Array) -> Array:
        """The smallest and the largest value of a one-dimensional law."""
        return self.ppf(np.array([0.0, 1.0]), p)

    def just_below(self, x: Array) -> Array:
        """Where `cdf` gives P(X < x): lower by far more than rounding, and far less than a step."""
        return x - 1e-9 * np.maximum(np.abs(x).clip(max=1e6), 1) if self.discrete else x

    def nodes(self, rng: np.random.Generator, n: int, p: Array) -> tuple[Array, Array]:
        """About n points for integrals over the law, with weights that sum to 1. n is a power of 2."""
        x = self.ppf((np.arange(n) + 0.5) / n, p)[:, None] if self.dimension == 1 else self.sample(rng, n, p)
        return x, np.full(n, 1 / n)

    def total(self, p: Array) -> Array:
        """(B,): the integral before normalisation."""
        return np.ones(len(p))

    def estimate(self, x: Array, mask: Mask, p: Array, free: Array) -> Array | None:
        """(B, P): the maximum-likelihood values of the `free` parameters, where a formula gives them."""
        return None

    def guess(self, x: Array, parameters: Parameters) -> Array:
        """Values from which a fit to these (n, d) events can start."""
        return parameters.values

    def adapted(self, p: Array) -> "Distribution":
        """The law, with any numerical tables made for values near these."""
        return self


class Gaussian(Distribution):
    """The normal law in several dimensions, by its means, widths and correlations."""

    def __init__(self, dimension: int) -> None:
        self.dimension, self._pairs = dimension, np.triu_indices(dimension, 1)
        pairs = [f"corr{i}_{j}" for i, j in zip(*self._pairs, strict=True)]
        self.names = (*(f"{kind}{i}" for kind in ("mean", "sigma") for i in range(dimension)), *pairs)
        counts = [dimension, dimension, len(pairs)]
        self.low, self.high = np.repeat([-np.inf, 0, -1], counts), np.repeat([np.inf, np.inf, 1], counts)

    def values(self, mean: Array, covariance: Array) -> Array:
        """The parameters for these means (..., d) and covariances (..., d, d)."""
        sigma, (i, j) = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1)), self._pairs
        return np.concatenate([mean, sigma, covariance[..., i, j] / (sigma[..., i] * sigma[..., j])], axis=-1)

    def _axes(self, p: Array) -> tuple[Array, Array, Array, Array]:
        """The means and widths, then the eigenvalues and eigenvectors of the correlations."""
        d, (i, j) = self.dimension, self._pairs
        correlation = np.tile(np.eye(d), (len(p), 1, 1))
        correlation[:, i, j] = correlation[:, j, i] = np.nan_to_num(p[:, 2 * d :], nan=2.0)
        return p[:, None, :d], p[:, None, d : 2 * d], *np.linalg.eigh(correlation)

    def log_density(self, x: Array, p: Array) -> Array:
        mean, sigma, variances, axes = self._axes(p)
        variances = np.where(variances > 1e-12, variances, np.nan)
        z = (x - mean) @ (axes / np.sqrt(variances)[:, None] / sigma.transpose(0, 2, 1))
        volume = np.log(2 * np.pi * variances * sigma[:, 0] ** 2).sum(axis=1, keepdims=True)
        return -(np.einsum("bnd,bnd->bn", z, z) + volume) / 2

    def _placed(self, z: Array, p: Array) -> Array:
        mean, sigma, variances, axes = (part[0] for part in self._axes(p[None]))
        x = z @ ((axes * np.sqrt(variances.clip(0))) @ axes.T * sigma)
        x += mean
        return x

    def sample(self, rng: np.random.Generator, n: int, p: Array) -> Array:
        return self._placed(rng.standard_normal((n, self.dimension)), p)

    def nodes(self, rng: np.random.Generator, n: int, p: Array) -> tuple[Array, Array]:
        return self._placed(special.ndtri(sobol(rng, n, self.dimension)), p), np.full(n, 1 / n)

    def estimate(self, x: Array, mask: Mask, p: Array, free: Array) -> Array | None:
        d = self.dimension
        if np.ptp(free[:d] * 1) or np.ptp(free[d:] * 1):
            return None
        real = np.broadcast_to(mask, x.shape[:2])[:, None].astype(float)
        count = real.sum(axis=2, keepdims=True)
        mean = real @ x / count if free[0] else np.broadcast_to(p[:d], (len(x), 1, d))
        centred = (x - mean).transpose(0, 2, 1) * real
        return np.where(free, self.values(mean[:, 0], centred @ centred.transpose(0, 2, 1) / count), p)

    def guess(self, x: Array, parameters: Parameters) -> Array:
        return np.where(parameters.free, self.values(x.mean(axis=0), np.cov(x.T)), parameters.values)


class Frozen(Distribution):
    """Any other distribution of scipy.stats, taken as it is, with no parameters."""

    def __init__(self, distribution: Any) -> None:
        self.distribution = distribution
        shape = self._draw(np.random.default_rng(0), 3).shape
        if len(shape) > 2 or (len(shape) == 2 and hasattr(distribution, "icdf")):
            raise HepgofError(
                f"the distribution gives events of shape {shape[1:]}; give it scalar parameters"
            )
        self.dimension = shape[1] if len(shape) == 2 else 1
        self.discrete = not hasattr(distribution, "logpdf") or any(
            kind.__name__ == "DiscreteDistribution" for kind in type(distribution).__mro__
        )

    def _draw(self, rng: np.random.Generator, n: int) -> Array:
        if hasattr(self.distribution, "rvs"):
            return np.asarray(self.distribution.rvs(size=n, random_state=rng), float)
        return np.asarray(self.distribution.sample(n, rng=rng), float)

    def log_density(self, x: Array, p: Array) -> Array:
        flat = x.reshape(-1, self.dimension)
        function = self.distribution.logpmf if self.discrete else self.distribution.logpdf
        by_rows = type(self.distribution).__name__ != "dirichlet_frozen"
        return np.reshape(function(flat if by_rows else flat.T), x.shape[:2])

    def sample(self, rng: np.random.Generator, n: int, p: Array) -> Array:
        return self._draw(rng, n).reshape(n, self.dimension)

    def cdf(self, x: Array, p: Array) -> Array:
        return self.distribution.cdf(self._stepped(x))

    def sf(self, x: Array, p: Array) -> Array:
        return self.distribution.ccdf(self._stepped(x))

    def _stepped(self, x: Array) -> Array:
        """Between whole numbers, the functions of scipy's discrete classes interpolate or are undefined."""
        return np.floor(x) if self.discrete else x

    def ppf(self, q: Array, p: Array) -> Array:
        return self.distribution.icdf(q) if self.dimension == 1 else super().ppf(q, p)


def columns(p: Array) -> Array:
    """Each parameter as a (B, 1) column."""
    return p.T[:, :, None]


def sobol(rng: np.random.Generator, n: int, dimension: int) -> Array:
    """n evenly spread points strictly inside the unit cube."""
    return stats.qmc.Sobol(dimension, bits=30, rng=rng).random(n) + 2.0**-31

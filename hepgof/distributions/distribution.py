"""Probability laws with parameters, evaluated for many toys at once.

Events are (B, n, d) and parameter values (B, P); either first axis may be 1. A single set of values is (P,).
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import special, stats

from hepgof.errors import HepgofError
from hepgof.types import Array

Mask = Any  # (B, n): which events are real and not padding; True if all are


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

    def just_below(self, x: Array) -> Array:
        """Where `cdf` gives P(X < x)."""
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

    def guess(self, x: Array, p: Array, free: Array) -> Array:
        """Values from which a fit to these (n, d) events can start."""
        return p

    def adapted(self, p: Array) -> "Distribution":
        """The law, with any numerical tables made for values near these."""
        return self


class Family(Distribution):
    """A univariate family of scipy.stats. Its parameters are the shapes, loc and, if continuous, scale."""

    def __init__(self, family: Any) -> None:
        self.family, self.discrete = family, isinstance(family, stats.rv_discrete)
        shapes = [name.strip() for name in (family.shapes or "").split(",") if name.strip()]
        self.names = (*shapes, "loc") if self.discrete else (*shapes, "loc", "scale")
        known = family._shape_info() if shapes and hasattr(family, "_shape_info") else []
        self.whole = {info.name for info in known if info.integrality} | ({"loc"} if self.discrete else set())
        domains = {info.name: info.endpoints for info in known} | {"scale": (0, np.inf)}
        self.low, self.high = np.array([domains.get(name, (-np.inf, np.inf)) for name in self.names], float).T

    def log_density(self, x: Array, p: Array) -> Array:
        return (self.family.logpmf if self.discrete else self.family.logpdf)(x[..., 0], *columns(p))

    def sample(self, rng: np.random.Generator, n: int, p: Array) -> Array:
        values = [
            int(value) if name in self.whole else value for name, value in zip(self.names, p, strict=True)
        ]
        return self.family.rvs(*values, size=(n, 1), random_state=rng).astype(np.float64)

    def cdf(self, x: Array, p: Array) -> Array:
        return self.family.cdf(x, *columns(p))

    def sf(self, x: Array, p: Array) -> Array:
        return self.family.sf(x, *columns(p))

    def ppf(self, q: Array, p: Array) -> Array:
        return self.family.ppf(q, *p)

    def guess(self, x: Array, p: Array, free: Array) -> Array:
        if self.discrete:
            trials = np.tile(p, (200, 1))
            spread = np.exp(np.random.default_rng(0).uniform(-7, 7, trials.shape))
            between = np.isfinite(self.high)
            spread[:, between] *= (self.high - self.low)[between] / (1 + spread[:, between])
            trials[:, free] = (np.maximum(self.low, 0) + spread)[:, free]
            return trials[np.nan_to_num(self.log_density(x[None, :500], trials).sum(1), nan=-np.inf).argmax()]
        fixed = {f"f{name}": p[k] for k, name in enumerate(self.names) if not free[k]}
        try:
            return np.array(self.family.fit(x[:, 0], **fixed), float)
        except (stats.FitError, ValueError):
            return p


class Truncated(Distribution):
    """A one-dimensional law, seen only between two bounds."""

    def __init__(self, law: Distribution, box: Array) -> None:
        self.law, self.box = law, box
        self.names, self.low, self.high, self.discrete = law.names, law.low, law.high, law.discrete
        self._ends = np.array([[law.just_below(box[0]), box[1]]])

    def _mass(self, start: Array, stop: Array, p: Array) -> Array:
        """The mass between two values, from the tail that keeps its precision."""
        law = self.law
        below = law.cdf(start, p)
        return np.where(below > 0.5, law.sf(start, p) - law.sf(stop, p), law.cdf(stop, p) - below)

    def _inside(self, p: Array) -> Array:
        return self._mass(self._ends[:, :1], self._ends[:, 1:], p)

    def log_density(self, x: Array, p: Array) -> Array:
        inside = self._inside(p)
        return self.law.log_density(x, p) - np.log(np.where(inside > 0, inside, np.nan))

    def sample(self, rng: np.random.Generator, n: int, p: Array) -> Array:
        return self.ppf(rng.random(n), p)[:, None]

    def cdf(self, x: Array, p: Array) -> Array:
        return self._mass(self._ends[:, :1], x.clip(*self._ends[0]), p) / self._inside(p)

    def ppf(self, q: Array, p: Array) -> Array:
        below, above = self.law.cdf(self._ends, p[None])[0], self.law.sf(self._ends, p[None])[0]
        if below[0] > 0.5 and isinstance(self.law, Family):
            return self.law.family.isf(above[0] - q * (above[0] - above[1]), *p).clip(*self.box)
        return self.law.ppf(below[0] + q * (below[1] - below[0]), p).clip(*self.box)

    def guess(self, x: Array, p: Array, free: Array) -> Array:
        return self.law.guess(x, p, free)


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

    def guess(self, x: Array, p: Array, free: Array) -> Array:
        return np.where(free, self.values(x.mean(axis=0), np.cov(x.T)), p)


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
        return self.distribution.cdf(x)

    def sf(self, x: Array, p: Array) -> Array:
        return self.distribution.ccdf(x)

    def ppf(self, q: Array, p: Array) -> Array:
        return self.distribution.icdf(q) if self.dimension == 1 else super().ppf(q, p)


def columns(p: Array) -> Array:
    """Each parameter as a (B, 1) column."""
    return p.T[:, :, None]


def sobol(rng: np.random.Generator, n: int, dimension: int) -> Array:
    """n evenly spread points strictly inside the unit cube."""
    return stats.qmc.Sobol(dimension, bits=30, rng=rng).random(n) + 2.0**-31

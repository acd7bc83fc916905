"""How parameters change the expected count in each bin: by a factor r(ν), for B values of ν at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hepgof.types import Array

NOTHING = 1e-100  # the expectation that stands for none, so that its logarithm is finite


class Effect(ABC):
    """log r in n bins, as a function of K parameters."""

    bounds: Array | None = None  # (2, K); None if log r is smooth for all values
    floating: bool = False  # the last parameter is a free normalisation

    @abstractmethod
    def log_ratio(self, nu: Array) -> Array:
        """(B, K) to (B, n)."""

    @abstractmethod
    def slopes(self, nu: Array) -> Array:
        """The derivatives of `log_ratio`, (B, n, K)."""

    def gradient(self, nu: Array, weights: Array) -> Array:
        """The slopes, summed over the bins with these (B, n) weights."""
        return (weights[:, None, :] @ self.slopes(nu))[:, 0]


@dataclass(frozen=True, eq=False)
class Templates(Effect):
    """log r = Σ_a ν_a δ1_a + ν_a² δ2_a / 2, with δ1 and δ2 each (K, n)."""

    first: Array
    second: Array

    def log_ratio(self, nu: Array) -> Array:
        return nu @ self.first + nu**2 / 2 @ self.second

    def slopes(self, nu: Array) -> Array:
        return self.first.T + nu[:, None, :] * self.second.T

    def gradient(self, nu: Array, weights: Array) -> Array:
        return weights @ self.first.T + nu * (weights @ self.second.T)


@dataclass(frozen=True, eq=False)
class Rates(Effect):
    """Another effect, times Σ_g f_g exp(Σ_a ν_a c_ag), for G groups of processes with shares f of a bin."""

    inner: Effect
    norms: Array  # c, (K, G)
    shares: Array  # f, (G, n)

    def log_ratio(self, nu: Array) -> Array:
        return self.inner.log_ratio(nu) + np.log(np.exp(nu @ self.norms) @ self.shares + NOTHING)

    def slopes(self, nu: Array) -> Array:
        parts = np.exp(nu @ self.norms)[:, None] * self.shares.T
        return self.inner.slopes(nu) + parts @ self.norms.T / (parts.sum(axis=2, keepdims=True) + NOTHING)

    def gradient(self, nu: Array, weights: Array) -> Array:
        rates = np.exp(nu @ self.norms)
        by_group = (weights / (rates @ self.shares + NOTHING)) @ self.shares.T * rates
        return self.inner.gradient(nu, weights) + by_group @ self.norms.T


@dataclass(frozen=True, eq=False)
class Joined(Effect):
    """The bins of several effects, end to end. Each sees the first K parameters.

    `floats` says, for each further parameter, which bins it normalises.
    """

    parts: tuple[Effect, ...]
    sizes: tuple[int, ...]
    floats: Array

    def log_ratio(self, nu: Array) -> Array:
        k = nu.shape[1] - len(self.floats)
        return np.hstack([part.log_ratio(nu[:, :k]) for part in self.parts]) + nu[:, k:] @ self.floats

    def slopes(self, nu: Array) -> Array:
        own = np.hstack([part.slopes(nu[:, : nu.shape[1] - len(self.floats)]) for part in self.parts])
        return np.dstack([own, np.broadcast_to(self.floats.T, (len(nu), *self.floats.T.shape))])

    def gradient(self, nu: Array, weights: Array) -> Array:
        own = nu[:, : nu.shape[1] - len(self.floats)]
        pieces = zip(self.parts, np.split(weights, np.cumsum(self.sizes)[:-1], axis=1), strict=True)
        return np.hstack(
            [np.sum([part.gradient(own, w) for part, w in pieces], axis=0), weights @ self.floats.T]
        )


class Floating(Effect):
    """Another effect, times a free normalisation exp(ν_last): the Poisson form of a multinomial."""

    floating = True

    def __init__(self, inner: Effect) -> None:
        self.inner = inner
        self.bounds = None if inner.bounds is None else np.hstack([inner.bounds, [[-np.inf], [np.inf]]])

    def log_ratio(self, nu: Array) -> Array:
        return self.inner.log_ratio(nu[:, :-1]) + nu[:, -1:]

    def slopes(self, nu: Array) -> Array:
        return np.pad(self.inner.slopes(nu[:, :-1]), ((0, 0), (0, 0), (0, 1)), constant_values=1)

    def gradient(self, nu: Array, weights: Array) -> Array:
        return np.column_stack([self.inner.gradient(nu[:, :-1], weights), weights.sum(axis=1)])


class Numeric(Effect):
    """Expected counts from a function of (B, K) parameters, with slopes from central differences.

    `steps` are small beside each parameter's error.
    """

    def __init__(self, counts: Callable[[Array], Array], steps: Array, bounds: Array) -> None:
        self.counts, self.steps, self.bounds = counts, steps, bounds

    @np.errstate(all="ignore")
    def log_ratio(self, nu: Array) -> Array:
        return np.log(np.maximum(self.counts(nu), NOTHING))

    @np.errstate(all="ignore")
    def slopes(self, nu: Array) -> Array:
        assert self.bounds is not None
        counts = self.counts(nu)
        slopes = np.empty((*counts.shape, len(self.steps)))
        for k, shift in enumerate(np.diag(self.steps)):
            low, high = np.maximum(nu - shift, self.bounds[0]), np.minimum(nu + shift, self.bounds[1])
            slopes[:, :, k] = (self.counts(high) - self.counts(low)) / (high - low)[:, k, None] / counts
        return np.where(np.isfinite(slopes) & (counts > NOTHING)[:, :, None], slopes, 0)

"""The extended likelihood of events, for a batch of toys, on numpy arrays or torch tensors.

With h = f(x) + log r(x; ν), where f = Φ α, the loss is

    Σ_reference [w h + m (exp h - 1 - h)] - Σ_data h + penalty |α|² / 2 - log [L(ν | A) / L(0 | A)]

The mass m is the weight w where weights are positive, which gives NPLM's loss. With negative weights it is
|w| times the local mean sign: as good an estimate of the integral, and one that keeps the loss convex.
The sums stand for integrals only where the reference has many events within the reach of f; toys carry the
rest. D'Agnolo and Wulzer, arXiv:1806.02350; with nuisances, D'Agnolo et al., arXiv:2111.13633.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hepgof.numerics.minimise import Minimum, minimise
from hepgof.types import Array

TOLERANCE = 0.004  # in the loss, which is half of t
Blocks = Iterable[tuple[slice, Any]]


@dataclass(frozen=True, eq=False)
class Likelihood:
    """B toys on P points. The parameters are α, then ν; the columns are Φ, δ1, then δ2.

    Large arrays are float32, and whatever is summed over blocks of points is float64.
    """

    xp: Any
    blocks: Blocks  # the points' columns, in blocks of rows; it can be iterated many times
    yields: Any  # (B, P)
    excess: Any  # (B, columns): each column summed over the data, less its sum over the reference
    curved: Any  # the nuisances that have a δ2
    center: Any  # (B, K)
    precision: Any  # (B or 1, K, K)
    penalty: float = 0.0
    precise: bool = False  # use the slower expm1, where one point may stand for millions of events

    def __call__(self, x: Any, rows: Any) -> tuple[Any, Any]:
        """The loss and its gradient, for the toys `rows` or, if None, for all."""
        xp, rank = self.xp, x.shape[1] - self.center.shape[1]
        rows = slice(None) if rows is None else rows
        alpha, nu = x[:, :rank], x[:, rank:]
        coefficients = xp.concat([x, nu[:, self.curved] ** 2 / 2], axis=1)
        value, slopes = self.integral(coefficients, rows)
        slopes -= self.excess[rows]
        precision = self.precision if len(self.precision) == 1 else self.precision[rows]
        auxiliary, pull = auxiliary_loss(nu, self.center[rows], precision)
        value += self.penalty * (alpha**2).sum(1) / 2 + auxiliary
        value -= (coefficients * self.excess[rows]).sum(1)
        gradient = slopes[:, : x.shape[1]] + xp.concat([self.penalty * alpha, pull], axis=1)
        gradient[:, rank + self.curved] += slopes[:, x.shape[1] :] * nu[:, self.curved]
        return value, gradient

    def integral(self, coefficients: Any, rows: Any) -> tuple[Any, Any]:
        """Σ m (exp h - 1 - h), and its gradient in the columns' coefficients."""
        xp = self.xp
        value, slopes = xp.zeros_like(coefficients.sum(1)), xp.zeros_like(coefficients)
        single = xp.asarray(coefficients, dtype=xp.float32, device=coefficients.device)
        for points, columns in self.blocks:
            yields = self.yields[rows, points]
            h = single @ columns.T
            change = xp.expm1(h) if self.precise else xp.exp(h)
            if not self.precise:
                change -= 1
            h -= change
            h *= yields
            value -= h.sum(1)
            change *= yields
            slopes += change @ columns
        return value, slopes

    def fit(self, start: Any, inverse: Any, at_zero: bool = False) -> Minimum:
        """The minimum, from `start` and a guess of the inverse Hessian. `at_zero`, the integral is 0."""
        first = replace(self, blocks=())(start, None) if at_zero else None
        return minimise(self.xp, self, start, inverse, TOLERANCE, first)


def auxiliary_loss(nu: Any, center: Any, precision: Any) -> tuple[Any, Any]:
    """-log [L(ν | A) / L(0 | A)] for each toy, and its gradient."""
    curvature, tilt = ((precision @ part[:, :, None])[:, :, 0] for part in (nu, center))
    return (nu * (curvature / 2 - tilt)).sum(1), curvature - tilt


def invert(hessian: Array) -> Array:
    """The inverse of a Hessian, leaving out directions that nothing determines."""
    if np.count_nonzero(hessian) == np.count_nonzero(diagonal := np.diag(hessian)):
        return np.diag(1 / np.where(diagonal != 0, diagonal, np.inf))
    scale = np.sqrt(np.where(np.diag(hessian) > 0, np.diag(hessian), 1))
    scales = np.outer(scale, scale)
    with suppress(np.linalg.LinAlgError):
        inverse = np.linalg.inv(hessian / scales)
        if np.abs(inverse).max(initial=0) < 1e8:
            return inverse / scales
    return np.linalg.pinv(hessian / scales, rtol=1e-9, hermitian=True) / scales

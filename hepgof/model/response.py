"""How the nuisances change the density of events: log r = Σ_a ν_a δ1_a(x) + ν_a² δ2_a(x) / 2."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hepgof.types import Array

_ROWS = 8192  # whose functions are held at once


@dataclass(frozen=True, eq=False)
class Response:
    """The δ as linear combinations of some functions of the events.

    Its columns are δ1 for every parameter, then δ2 for those listed in `curved`.
    """

    functions: Callable[[Array], Array]  # (n, d) events to (n, p)
    matrix: Array  # (p, columns)
    curved: Array
    checks: dict[str, Any] = field(default_factory=dict)

    @property
    def size(self) -> int:
        """The number of parameters."""
        return self.matrix.shape[1] - len(self.curved)

    def columns(self, x: Array) -> Array:
        """The δ of these events, (n, columns) in float32."""
        return self.combine(x, self.matrix)

    def combine(self, x: Array, matrix: Array) -> Array:
        """`functions(x) @ matrix`, in bounded memory."""
        out = np.empty((len(x), matrix.shape[1]), np.float32)
        for start in range(0, len(x) if matrix.size else 0, _ROWS):
            out[start : start + _ROWS] = self.functions(x[start : start + _ROWS]) @ matrix.astype(np.float32)
        return out

    def powers(self, nu: Array) -> Array:
        """What multiplies each column at these parameter values: (..., size) to (..., columns)."""
        return np.concatenate([nu, nu[..., self.curved] ** 2 / 2], axis=-1)

    def information(self, columns: Array, yields: Array, nu: Array) -> Array:
        """The expected Hessian of the negative log-likelihood at `nu`, for events with these columns."""
        slopes = columns[:, : self.size].astype(np.float64)
        slopes[:, self.curved] += columns[:, self.size :] * nu[self.curved]
        slopes *= np.sqrt(yields * np.exp(np.minimum(columns @ self.powers(nu), 60)))[:, None]
        return slopes.T @ slopes

    def log_ratio(self, x: Array, nu: Array) -> Array:
        """log r of these events at one value of the parameters."""
        return self.combine(x, (self.matrix @ self.powers(nu))[:, None])[:, 0].astype(np.float64)


def constant(x: Array) -> Array:
    """The only function that normalisations need."""
    return np.ones((len(x), 1), np.float32)

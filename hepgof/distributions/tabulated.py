"""The special functions that dominate a toy's cost, from tables of Taylor coefficients."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from hepgof.numerics.compiled import compiled
from hepgof.types import Array

_STEPS = 8192  # a table of 256 kB, which stays in the cache; its precision is given below


@dataclass(frozen=True, eq=False)
class Tabulated:
    """A function that is a cubic about each step from `low` to `high`, and `exact` elsewhere."""

    exact: Callable[[Array], Array]
    derivatives: Callable[[Array], list[Array]]  # the first three
    low: float
    high: float

    @cached_property
    def _table(self) -> Array:
        z, h = np.linspace(self.low, self.high, _STEPS + 1, retstep=True)
        return np.column_stack([self.exact(z), *self.derivatives(z)]) * [1, h, h**2 / 2, h**3 / 6]

    def __call__(self, x: Array, loc: Array, scale: Array) -> Array:
        """The function of (x - loc) / scale, for (B or 1, n) values and (B or 1,) parameters."""
        out, missed = _evaluate(
            np.ascontiguousarray(x), loc * 1.0, 1 / scale, self._table, self.low, self.high
        )
        out.flat[missed] = self.exact(out.flat[missed])
        return out


@compiled(fastmath={"contract"})
def _evaluate(
    x: Array, loc: Array, factor: Array, table: Array, low: float, high: float
) -> tuple[Array, Array]:
    """The values, and where the argument was beyond the table and stands in their place."""
    out = np.empty((max(len(x), len(loc), len(factor)), x.shape[1]))
    missed, count, steps = np.empty(out.size, np.int64), 0, (len(table) - 1) / (high - low)
    for b in range(len(out)):
        row, values, shift, stretch = x[b % len(x)], out[b], loc[b % len(loc)], factor[b % len(factor)]
        for i in range(len(row)):
            z = (row[i] - shift) * stretch
            if low <= z < high:
                place = (z - low) * steps
                k = np.uint32(place + 0.5)
                d = place - k
                values[i] = table[k, 0] + d * (table[k, 1] + d * (table[k, 2] + d * table[k, 3]))
            else:
                values[i], missed[count] = z, b * len(row) + i
                count += 1
    return out, missed[:count]


@compiled
def accumulate(x: Array, weights: Array, start: float) -> Array:
    """`start` plus the running sum of x × weights along each row, in place."""
    for row in x:
        total = start
        for i in range(len(row)):
            total += row[i] * weights[i]
            row[i] = total
    return x


def _normal_density(z: Array) -> Array:
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)


def _normal_cdf_derivatives(z: Array) -> list[Array]:
    density = _normal_density(z)
    return [density, -z * density, (z**2 - 1) * density]


def _normal_ppf_derivatives(u: Array) -> list[Array]:
    z = special.ndtri(u)
    slope = 1 / _normal_density(z)
    return [slope, z * slope**2, (1 + 2 * z**2) * slope**3]


def _exponential_cdf(z: Array) -> Array:
    return -np.expm1(-np.maximum(z, 0))


def _exponential_cdf_derivatives(z: Array) -> list[Array]:
    return [np.exp(-z), -np.exp(-z), np.exp(-z)]


# The distribution functions are good to 1e-13, and the quantiles to 1e-9.
normal_cdf = Tabulated(special.ndtr, _normal_cdf_derivatives, -6.0, 6.0)
normal_ppf = Tabulated(special.ndtri, _normal_ppf_derivatives, 0.006, 0.994)
exponential_cdf = Tabulated(_exponential_cdf, _exponential_cdf_derivatives, 0.0, 12.0)

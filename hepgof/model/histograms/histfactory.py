"""HistFactory's expected counts, for many parameter values at once."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from hepgof.model.bins.effects import NOTHING, Effect
from hepgof.types import Array

_POWERS = np.arange(1, 7)
_DERIVATIVES = np.array([_POWERS**0, _POWERS, _POWERS * (_POWERS - 1)])
# The value, slope and curvature of each power at +1 and at -1.
_ENDS = np.array(
    [factor * x ** (_POWERS - order) for order, factor in enumerate(_DERIVATIVES) for x in (1.0, -1.0)]
)


@dataclass(frozen=True, eq=False)
class Cells:
    """A cell is one bin of one sample. Each modifier is a parameter's index, its cells, and its sizes."""

    nominal: list[float] = field(default_factory=list)
    bins: list[int] = field(default_factory=list)
    samples: list[str] = field(default_factory=list)
    shifts: list[tuple[int, Array, Array, Array]] = field(default_factory=list)  # hi - nominal, nominal - lo
    norms: list[tuple[int, Array, float, float]] = field(default_factory=list)  # hi, lo
    factors: list[tuple[int, Array]] = field(default_factory=list)

    def add(self, values: Array, first_bin: int, sample: str = "") -> Array:
        """New cells in consecutive bins, and their indices."""
        self.nominal.extend(values)
        self.samples.extend([sample] * len(values))
        self.bins.extend(range(first_bin, first_bin + len(values)))
        return np.arange(len(self.nominal) - len(values), len(self.nominal))


class HistFactory(Effect):
    """Each cell is (nominal + Σ shifts) × Π norms × Π factors, and a bin is the sum of its cells.

    Beyond ±1σ a shift is linear and a norm exponential. Within, each is the polynomial of degree 6 that meets
    those with two derivatives: pyhf's defaults, codes 4p and 4. Cranmer et al., CERN-OPEN-2012-016.

    Args:
        values: Of all K parameters. Those that are not `floating` keep theirs.
        bounds: (K, 2).
    """

    def __init__(self, parts: Cells, values: Array, bounds: Array, floating: Array) -> None:
        self.values, self.floating_rows = values, np.flatnonzero(floating)
        self.bounds = bounds[self.floating_rows].T
        nominal, bins, norms = np.array(parts.nominal), np.array(parts.bins), parts.norms
        self.nominal, self.cells = nominal, [np.flatnonzero(bins == i) for i in range(bins.max() + 1)]
        self.samples, self.bins = parts.samples, bins
        self.to_bins = 1.0 * (bins[:, None] == np.arange(len(self.cells)))
        self.odd, self.even, self.powers = np.zeros((3, len(values), len(nominal)))
        for k, cells, up, down in parts.shifts:
            self.odd[k, cells] += (up + down) / 2
            self.even[k, cells] += (up - down) / 2
        for k, cells in parts.factors:
            self.powers[k, cells] += 1
        self.is_factor = self.powers.any(axis=1)
        self.owner = np.array([norm[0] for norm in norms], np.intp)
        self.scaled = np.zeros((len(norms), len(nominal)))
        for row, norm in zip(self.scaled, norms, strict=True):
            row[norm[1]] = 1
        hi, lo = np.array([norm[2:] for norm in norms], float).reshape(-1, 2).T
        self.up, self.down = np.log(hi), np.log(lo)
        ends = [hi - 1, lo - 1, hi * self.up, -lo * self.down, hi * self.up**2, lo * self.down**2]
        self.polynomial = np.linalg.solve(_ENDS, np.array(ends))

    def counts(self, nu: Array) -> Array:
        """The expected counts, (B, n)."""
        added, scale = self._parts(self._all(nu))
        return (added * scale) @ self.to_bins

    def contents(self, nu: Array) -> Array:
        """Each cell's yield, at K values."""
        added, scale = self._parts(self._all(nu[None]))
        return (added * scale)[0]

    def log_ratio(self, nu: Array) -> Array:
        return np.log(np.maximum(self.counts(nu), NOTHING))

    def slopes(self, nu: Array) -> Array:
        x = self._all(nu)
        added, scale = self._parts(x)
        cells, inside = added * scale, np.clip(x, -1, 1)
        bend = inside * (30 + inside**2 * (18 * inside**2 - 40)) / 8
        alpha = x[:, self.owner]
        inside = np.clip(alpha, -1, 1)
        within = _horner(self.polynomial * _POWERS[:, None], inside) / (
            1 + inside * _horner(self.polynomial, inside)
        )
        log_slope = np.where(alpha >= 1, self.up, np.where(alpha <= -1, -self.down, within))
        (odd, even, powers, norms), (norm, cell) = self._into_bins, self._norm_cells
        shape, counts = (len(self.cells), *x.T.shape), cells @ self.to_bins
        slopes = (odd @ scale.T + norms @ (log_slope.T[norm] * cells.T[cell])).reshape(shape)
        slopes += (even @ scale.T).reshape(shape) * bend.T
        slopes += (powers @ cells.T).reshape(shape) / np.where(self.is_factor, x, 1).T
        slopes /= np.where(counts > NOTHING, counts, np.inf).T[:, None]
        return np.ascontiguousarray(slopes[:, self.floating_rows].transpose(2, 0, 1))

    @cached_property
    def _norm_cells(self) -> tuple[Array, ...]:
        return np.nonzero(self.scaled)

    @cached_property
    def _into_bins(self) -> list[Any]:
        """Sparse matrices that sum into each pair of a bin and a parameter.

        Those of the odd shifts, the even ones and the factors take cells, and the last takes `_norm_cells`.
        """
        from scipy import sparse  # a plain χ² starts without scipy

        def matrix(values: Array, parameters: Array, cells: Array, columns: Array, width: int) -> Any:
            size = len(self.values)
            rows = self.bins[cells] * size + parameters
            return sparse.csr_array((values, (rows, columns)), shape=(len(self.cells) * size, width))

        found, (norm, cell) = [], self._norm_cells
        for table in (self.odd, self.even, self.powers):
            parameters, cells = np.nonzero(table)
            found.append(matrix(table[parameters, cells], parameters, cells, cells, len(self.bins)))
        return [*found, matrix(np.ones(len(cell)), self.owner[norm], cell, np.arange(len(cell)), len(cell))]

    def _all(self, nu: Array) -> Array:
        """With the fixed parameters. A factor is never quite 0, so that its slope can be divided out."""
        x = np.tile(self.values, (len(nu), 1))
        x[:, self.floating_rows] = nu
        return np.where(self.is_factor & (x == 0), 1e-60, x)

    def _parts(self, x: Array) -> tuple[Array, Array]:
        bend = np.where(np.abs(x) < 1, x**2 * (15 + x**2 * (3 * x**2 - 10)) / 8, np.abs(x))
        alpha = x[:, self.owner]
        inside = np.clip(alpha, -1, 1)
        logs = np.log(np.maximum(1 + inside * _horner(self.polynomial, inside), NOTHING))
        logs += np.where(alpha > 0, self.up, -self.down) * (alpha - inside)
        factors = np.where(self.is_factor, x, 1)
        scale = np.exp(logs @ self.scaled + np.log(np.abs(factors)) @ self.powers)
        if (factors < 0).any():
            scale *= 1 - 2 * ((factors < 0) @ self.powers % 2)
        return self.nominal + x @ self.odd + bend @ self.even, scale


def _horner(coefficients: Array, x: Array) -> Array:
    total = np.zeros_like(x)
    for coefficient in coefficients[::-1]:
        total *= x
        total += coefficient
    return total

"""A distribution function and its inverse from the density alone, where scipy integrates for each event."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hepgof.types import Array

_ERROR = 1e-8  # of the distribution function in a cell: below the step that one event makes in any toy
_MISSING = 1e-5  # of the mass. If more is missing, the cells have passed over a peak or a pole.
_ROUNDS = 50  # of halving, which reach the precision of a double
_MOST_CELLS = 2**14  # a smooth density needs under 1000
_OFFSETS = 10.0 ** np.arange(-15, 15.1)  # of the first cells from an end of the support, or from 0
_NEWTON_STEPS = 3  # each squares the error of a straight line through a cell


@dataclass(frozen=True, eq=False)
class Integrated:
    """In each cell, the cubic that has the distribution function and the density at both ends."""

    x: Array
    below: Array
    density: Array

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, pdf: Callable[[Array], Array], low: float, high: float) -> "Integrated | None":
        """Cells are halved until Simpson's rule and the cubic agree. None if their mass is not 1."""

        def density(x: Array) -> Array:
            return np.nan_to_num(pdf(x), posinf=0)

        x = np.concatenate([[0], -_OFFSETS, _OFFSETS, low + _OFFSETS, high - _OFFSETS])
        x = np.unique(x[(x > low) & (x < high)])
        if len(x) < 2:
            return None
        f, left, width = density(x), x[:-1], np.diff(x)
        f, cells = np.stack([f[:-1], density(left + width / 2), f[1:]]), []
        for step in range(_ROUNDS):
            first, third = density(left + width * np.array([[0.25], [0.75]]))
            lower, upper = width / 12 * (f[0] + 4 * first + f[1]), width / 12 * (f[1] + 4 * third + f[2])
            error = np.abs(lower - upper - width / 4 * (f[0] - f[2]))
            error += np.abs(lower + upper - width / 6 * (f[0] + 4 * f[1] + f[2]))
            split = (error > 16 * _ERROR) & (step < _ROUNDS - 1) & (len(left) < _MOST_CELLS)
            cells += [
                np.stack([left, lower, f[0]])[:, ~split],
                np.stack([left + width / 2, upper, f[1]])[:, ~split],
            ]
            if not split.any():
                break
            f = np.hstack([np.stack([f[0], first, f[1]])[:, split], np.stack([f[1], third, f[2]])[:, split]])
            left, width = np.append(left[split], (left + width / 2)[split]), np.tile(width[split] / 2, 2)
        table = np.hstack(cells)
        starts, masses, heights = table[:, table[0].argsort()]
        below = np.append(0, masses.cumsum())
        if not abs(below[-1] - 1) < _MISSING:
            return None
        return cls(np.append(starts, x[-1]), below / below[-1], np.append(heights, 0) / below[-1])

    @np.errstate(all="ignore")
    def cdf(self, x: Array) -> Array:
        """P(X ≤ x)."""
        cell = (np.searchsorted(self.x, x, "right") - 1).clip(0, len(self.x) - 2)
        t = np.nan_to_num((x - self.x[cell]) / (self.x[cell + 1] - self.x[cell])).clip(0, 1)
        return self.below[cell] + (self.below[cell + 1] - self.below[cell]) * self._cubic(cell, t)[0]

    @np.errstate(all="ignore")
    def ppf(self, q: Array) -> Array:
        """The quantiles."""
        cell = (np.searchsorted(self.below, q, "right") - 1).clip(0, len(self.x) - 2)
        t = share = np.nan_to_num((q - self.below[cell]) / (self.below[cell + 1] - self.below[cell]))
        for _ in range(_NEWTON_STEPS):
            value, slope = self._cubic(cell, t)
            t = (t - (value - share) / np.maximum(slope, 0.1)).clip(0, 1)
        return self.x[cell] + t * (self.x[cell + 1] - self.x[cell])

    @cached_property
    def _slopes(self) -> Array:
        """At both ends of each cell, as a share of the mean slope. Up to 3, the cubic never falls."""
        ends = np.stack([self.density[:-1], self.density[1:]])
        return np.nan_to_num(ends * np.diff(self.x) / np.diff(self.below)).clip(0, 3)

    def _cubic(self, cell: Array, t: Array) -> tuple[Any, Any]:
        """The share of a cell's mass below the share t of its width, and the slope of that."""
        a, b = self._slopes[:, cell]
        second, third = 3 - 2 * a - b, a + b - 2
        return t * (a + t * (second + t * third)), a + t * (2 * second + 3 * t * third)

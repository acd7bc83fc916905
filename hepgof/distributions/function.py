"""A user's function on a box, normalised and sampled numerically."""

import copy
from collections.abc import Callable
from functools import cached_property

import numpy as np

from hepgof.distributions.distribution import Distribution, sobol
from hepgof.errors import HepgofError
from hepgof.lazy import DropsCaches
from hepgof.types import Array

MAX_DIMENSION = 8  # beyond it, the points below are under 4 along each axis
_CELLS = 2048  # along a single axis; none then holds over 0.07% of the mass
_CELLS_EACH = 64  # along each of several, so that 256 points measure the mass of each
_POINTS = 2**14  # for an integral in several dimensions, which every step of every toy's fit takes
_EVEN = 0.25  # the share of the cells that is spread evenly, wherever the mass lies
_ROUNDS = 5  # of moving the cells; each can narrow one by a factor of the cells' number


class FunctionDistribution(Distribution, DropsCaches):
    """Each axis is cut into cells that are narrow where the mass is, and integrals use points spread evenly
    over the cells: two Gauss points each in one dimension, and a Sobol sequence in more.

    Args:
        function: Takes (n, d) events and (P,) values to n numbers.
        box: (d, 2).
    """

    def __init__(self, function: Callable[[Array, Array], Array], names: tuple[str, ...], box: Array) -> None:
        self.function, self.names, self.box, self.dimension = function, names, box, len(box)
        self.low, self.high = np.full(len(names), -np.inf), np.full(len(names), np.inf)
        self.edges = np.linspace(box[:, 0], box[:, 1], (_CELLS if len(box) == 1 else _CELLS_EACH) + 1, axis=1)

    @cached_property
    def _unit(self) -> Array:
        if self.dimension > 1:
            return sobol(np.random.default_rng(0), _POINTS, self.dimension)
        return ((np.arange(_CELLS)[:, None] + 0.5 + np.array([-1, 1]) / np.sqrt(12)) / _CELLS).reshape(-1, 1)

    @cached_property
    def _points(self) -> tuple[Array, Array]:
        return self._placed(self._unit)

    def _placed(self, unit: Array) -> tuple[Array, Array]:
        """Points of the unit cube in the box, and the volume that the cube has there."""
        cells, axes = self.edges.shape[1] - 1, np.arange(self.dimension)
        cell = (unit * cells).astype(np.intp)
        widths = np.diff(self.edges)[axes, cell]
        return self.edges[axes, cell] + (unit * cells - cell) * widths, (widths * cells).prod(axis=1)

    def _masses(self, p: Array) -> Array:
        """What each point adds to the integral; NaN if the function is negative."""
        x, volume = self._points
        masses = self.function(x, p) * volume / len(x)
        return masses if masses.min() >= 0 else masses * np.nan

    def adapted(self, p: Array) -> "FunctionDistribution":
        law = self
        for _ in range(_ROUNDS):
            masses, edges = law._masses(p), law.edges.copy()
            if not 0 < masses.sum() < np.inf:
                values = dict(zip(self.names, p.tolist(), strict=True))
                raise HepgofError(
                    f"the function is negative or not finite in its box, or 0 throughout, at {values}; "
                    "change the box, the starting values or the limits"
                )
            cells = edges.shape[1] - 1
            for axis, unit in zip(edges, law._unit.T, strict=True):
                share = np.bincount((unit * cells).astype(np.intp), masses, cells) / masses.sum()
                share = (1 - _EVEN) * share + _EVEN * np.diff(axis) / np.ptp(axis)
                below = np.append(0, share.cumsum())
                axis[1:-1] = np.interp(np.arange(1, cells) / cells, below, axis)
            law = copy.copy(law)
            law.edges = edges
        return law

    def total(self, p: Array) -> Array:
        return np.array([self._masses(values).sum() for values in p])

    def log_density(self, x: Array, p: Array) -> Array:
        x = np.broadcast_to(x, (max(len(x), len(p)), *x.shape[1:]))
        rows = [self.function(events, p[b % len(p)]) for b, events in enumerate(x)]
        return np.log(rows) - np.log(self.total(p))[:, None]

    def _table(self, p: Array) -> Array:
        below = np.append(0, self._masses(p).cumsum()[1::2])
        return below / below[-1]

    def cdf(self, x: Array, p: Array) -> Array:
        if len(p) == 1:
            return np.interp(x, self.edges[0], self._table(p[0]))
        return np.array([np.interp(x[b % len(x)], self.edges[0], self._table(p[b])) for b in range(len(p))])

    def ppf(self, q: Array, p: Array) -> Array:
        return np.interp(q, self._table(p), self.edges[0]) if self.dimension == 1 else super().ppf(q, p)

    def support(self, p: Array) -> Array:
        filled = np.flatnonzero(self._masses(p)) // 2
        return self.edges[0, [filled[0], filled[-1] + 1]] if len(filled) else self.box[0]

    def sample(self, rng: np.random.Generator, n: int, p: Array) -> Array:
        if self.dimension == 1:
            return self.ppf(rng.random(n), p)[:, None]
        masses = self._masses(p)
        ceiling, kept = 1.3 * masses.max() * len(masses), [np.empty((0, self.dimension))]
        while (missing := n - sum(map(len, kept))) > 0:
            if ceiling > 1e4 * masses.sum():
                raise HepgofError(
                    "the function is too sharply peaked to sample; give simulated events instead"
                )
            tries = min(int(1.1 * missing * ceiling / masses.sum()) + 100, 2**17)
            x, volume = self._placed(rng.random((tries, self.dimension)))
            heights = self.function(x, p) * volume
            if heights.max() > ceiling:  # what was kept under too low a ceiling is biased
                ceiling, kept = 1.3 * heights.max(), kept[:1]
            else:
                kept.append(x[rng.random(tries) * ceiling < heights])
        return np.concatenate(kept)[:n]

    def nodes(self, rng: np.random.Generator, n: int, p: Array) -> tuple[Array, Array]:
        if self.dimension == 1:
            return super().nodes(rng, n, p)
        x, volume = self._placed(sobol(rng, n, self.dimension))
        weights = self.function(x, p) * volume
        return x[weights > 0], weights[weights > 0] / weights.sum()

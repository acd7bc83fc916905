"""The projected bootstrap and the K-2 rotation, which refit no toy (Algeri, arXiv:2202.02597).

Let a be 1 and the model's orthonormal scores. The projected process is the mean over the events of the
indicator of x ≤ corner, less its projection on a. To first order that is what a fit takes out, so the process
is the same at the true parameters as at fitted ones.

The rotation starts from the projected indicators of a standard model Q, whose functions are b: the uniform
law on the unit cube, with Legendre polynomials as scores, carried to the model's space by its marginals.
Multiplying by l = sqrt(q / f) and reflecting each l b onto its a keeps all inner products, so the process has
Q's limit whatever the model. The projection is the case Q = F.

Both are l × indicator + E C, where E holds a and l b for each event and C is a column for each corner.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from hepgof.distributions.distribution import sobol
from hepgof.errors import HepgofError
from hepgof.model.density.base import Density
from hepgof.model.density.batch import DensityBatch
from hepgof.model.density.corners import DensityCorners
from hepgof.model.density.morphing import FLOOR
from hepgof.model.density.quadrature import Quadrature
from hepgof.model.events.batches import segment_sums
from hepgof.model.views.cdf import Distances
from hepgof.numerics.orthants import Orthants
from hepgof.types import Array

_LEVELS = (1 - np.cos(np.linspace(0, np.pi, 65))) / 2  # where the marginals are tabulated


class Projected(DensityCorners):
    """The projected or the rotated process."""

    def __init__(self, model: Density, count: int, wide: bool, rotated: bool) -> None:
        super().__init__(model, count, wide)
        self.rotated = rotated
        if self.rotated and (model.morphing.law.discrete or len(model.features) < len(model.labels)):
            raise HepgofError(
                "the K-2 rotation needs a continuous model and all its features; use 'projected'"
            )

    def location(self, corner: int) -> dict[str, Any] | None:
        return None

    def events(self) -> Array:
        count, dimension = self.count, len(self.model.labels)
        if dimension == 1:
            levels = (np.arange(count)[:, None] + 0.5) / count
            return levels if self.rotated else self.model.ppf(levels)
        if self.rotated:
            return sobol(np.random.default_rng(0), 2 ** (count - 1).bit_length(), dimension)[:count]
        return super().events()

    @cached_property
    def _processes(self) -> dict[bytes, "_Process"]:
        return {}

    def __call__(self, batch: DensityBatch) -> Distances:
        if (key := batch.at.tobytes()) not in self._processes:
            made = _Process(self.model, batch.at, self.orthants, self.rotated)
            for old in list(self._processes)[:-2]:
                self._processes.pop(old, None)
            self._processes[key] = made
        process, events = self._processes[key], batch.events
        ranks, factor, functions = process.terms(events.values)
        sums = self.orthants.sums(ranks, factor, events.offsets)
        sums += segment_sums(functions, events.offsets) @ process.coefficients
        difference = sums / np.maximum(batch.counts, 1)[:, None]
        return Distances(difference, process.variance, 1.0, batch.counts)


class _Process:
    """C, and what gives E, at one value of the parameters."""

    def __init__(self, model: Density, at: Array, orthants: Orthants, rotated: bool) -> None:
        self.morphing, self.features, self.orthants, self.rotated = (
            model.morphing,
            model.features,
            orthants,
            rotated,
        )
        self.at, self.shape = at, model.morphing.shape(at[None])
        x, weights = Quadrature(model.morphing.law, self.shape[0], model.expected).fine
        steps = np.diag(0.02 * model.errors(at))[model.morphing.shaping] if len(at) else np.empty((0, 0))
        self.ends = np.clip(at + np.vstack([steps, -steps]), *model.morphing.limits)
        self.mixing = self._orthonormal(x, weights)
        if rotated and x.shape[1] > 1:
            orders = np.argsort(x, axis=0).T
            self.marginals = [np.interp(_LEVELS, weights[o].cumsum(), x[o, j]) for j, o in enumerate(orders)]
        ranks, factor, functions = self.terms(x)
        gram = functions.T @ (functions * weights[:, None])
        overlaps = orthants.each(ranks, functions.T * (weights * factor))
        self.coefficients = _coefficients(gram, overlaps, 1 + self.mixing.shape[1])
        below = np.minimum(orthants.corners, 1).prod(axis=1) if rotated else overlaps[0]
        self.variance = below * (1 - below)

    def _slopes(self, x: Array) -> Array:
        """(n, k): differences of the log density, which are proportional to the scores."""
        if not len(self.ends):
            return np.empty((len(x), 0))
        up, down = np.split(self.morphing.log_density(x[None], self.ends), 2)
        return (up - down).T

    def _orthonormal(self, x: Array, weights: Array) -> Array:
        """What makes the slopes orthonormal, leaving out any that repeat the others."""
        slopes = self._slopes(x)
        if not slopes.size:
            return np.empty((0, 0))
        sizes = np.sqrt(weights @ slopes**2) + 1e-300
        if not ((np.abs(weights @ slopes) < 0.1 * sizes).all() and np.abs(slopes).max() < -FLOOR / 2):
            raise HepgofError("a parameter moves the edge of the model's support; use bootstrap='parametric'")
        variances, axes = np.linalg.eigh((slopes * weights[:, None]).T @ slopes / np.outer(sizes, sizes))
        return axes[:, variances > 1e-7] / np.sqrt(variances[variances > 1e-7]) / sizes[:, None]

    def terms(self, x: Array) -> tuple[Array, Array, Array]:
        """The events' ranks among the corners, their l, and their E."""
        scores = np.column_stack([np.ones(len(x)), self._slopes(x) @ self.mixing])
        if not self.rotated:
            return self.orthants.ranks(x[:, self.features]), scores[:, 0], scores
        u, factor = self._in_cube(x)
        degrees, axes = np.divmod(np.arange(self.mixing.shape[1]), u.shape[1])
        standard = np.column_stack([scores[:, 0], special.eval_sh_legendre(degrees + 1, u[:, axes])])
        return self.orthants.ranks(u), factor, np.hstack([scores, standard * factor[:, None]])

    def _in_cube(self, x: Array) -> tuple[Array, Array]:
        """The events in the unit cube, and their l."""
        if x.shape[1] == 1:
            return self.morphing.law.cdf(x.T, self.shape).T, np.ones(len(x))
        u, logs = np.empty_like(x), -self.morphing.log_density(x[None], self.at[None])[0]
        for j, edges in enumerate(self.marginals):
            u[:, j] = np.interp(x[:, j], edges, _LEVELS)
            densities = np.log(np.diff(_LEVELS) / np.maximum(np.diff(edges), 1e-300))
            logs += np.pad(densities, 1, constant_values=-np.inf)[np.searchsorted(edges, x[:, j])]
        return u, np.exp(np.minimum(logs / 2, 20))


def _coefficients(gram: Array, overlaps: Array, size: int) -> Array:
    """C, from the inner products of E with itself and with each l × indicator. `size` counts the a."""
    identity = np.eye(len(gram))
    targets, sources = (
        np.linalg.solve(np.linalg.cholesky(gram[part, part]), identity[part]).T
        for part in (slice(size), slice(-size, None))
    )
    coefficients = -sources @ (sources.T @ overlaps)
    for j in range(size):
        normal = targets[:, j] - sources[:, j]
        if (square := normal @ gram @ normal) > 1e-10:
            coefficients -= np.outer(normal, normal @ (overlaps + gram @ coefficients)) * (2 / square)
            sources = sources - np.outer(normal, normal @ gram @ sources) * (2 / square)
    return coefficients

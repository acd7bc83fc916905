"""The unbinned likelihood of a density, for several toys at once."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hepgof.distributions.distribution import Mask
from hepgof.model.density.morphing import FLOOR, Morphing
from hepgof.numerics.fitting import fit_toys
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.types import Array

_OFF_THE_FOLD = 0.5  # sigmas; at the fold itself the likelihood has no slope to follow
_ABOVE_THE_REST = 3.0  # in the log density. Without a pole, 3 of 10 events lie far nearer the top than that.
_FEWEST = 10


@dataclass(frozen=True, eq=False)
class DensityLikelihood:
    """-log L(θ) = -Σ log p(x; θ) + μ(θ) - n log μ(θ) + χ²(θ) / 2, for n events and the auxiliary data's χ².

    The terms in the yield μ make it the extended likelihood, and are there only where the rate is tested.
    """

    morphing: Morphing
    nominal: float | None  # the yield that `Morphing.rate` multiplies; None in a test of the shape
    x: Array  # (B, n, d)
    mask: Mask
    counts: Array
    constraint: GaussianTerm
    weight: float = 1.0  # how many events each row of `x` stands for

    @np.errstate(all="ignore")
    def __call__(self, theta: Array, rows: Any = slice(None)) -> Array:
        """The loss of the toys `rows`, at one row of `theta` each; infinite where that is not allowed."""
        precision = self.constraint.precision
        constraint = GaussianTerm(
            self.constraint.center[rows], precision[rows] if len(precision) > 1 else precision
        )
        value = constraint.chi2(theta) / 2
        if self.morphing.shaping.any():
            mask = self.mask if self.mask is True else self.mask[rows]
            logs = self.morphing.log_density(self.x[rows], theta)
            logs = _without_poles(logs, mask) if self.morphing.moves_poles else logs
            value -= self.weight * logs.sum(axis=1, where=mask)
        if self.nominal is not None:
            mean = self.nominal * self.morphing.rate(theta)
            value += mean - self.counts[rows] * np.log(mean)
        return np.where(np.isnan(value), np.inf, value)

    def minimum(self, start: Array, errors: Array, held: int) -> tuple[Array, Array]:
        """Each toy's best parameters, with the first `held` as in `start`, and whether its fit converged.

        A nuisance whose effect folds back has a minimum on each side of the fold, so both are tried.
        """
        low, high = (limit[held:] for limit in self.morphing.limits)

        def loss(part: Array, rows: Any) -> Array:
            return self(np.hstack([start[rows, :held], part]), rows)

        best, converged = fit_toys(loss, start[:, held:], errors[held:], (low, high))
        for k, fold in self.morphing.folds:
            distance = np.maximum(np.abs(best[:, k - held] - fold), _OFF_THE_FOLD)
            for side in (1, -1):
                other = best.copy()
                other[:, k - held] = fold + side * distance
                other, done = fit_toys(loss, other, errors[held:], (low, high))
                lower = loss(other, slice(None)) < loss(best, slice(None))
                best[lower], converged[lower] = other[lower], done[lower]
        return np.hstack([start[:, :held], best]), converged


def _without_poles(logs: Array, mask: Mask) -> Array:
    """Log densities, none of them far above the third largest, which leaves room for a pole at each end.

    A pole, as of a gamma law with a < 1, makes the likelihood infinite once the fit slides it onto an event.
    """
    if logs.shape[1] < _FEWEST:
        return logs
    third = np.partition(logs if mask is True else np.where(mask, logs, FLOOR), -3, axis=1)[:, -3, None]
    return np.minimum(logs, np.where(third > FLOOR, third + _ABOVE_THE_REST, np.inf))

"""Learning a smooth log ratio from varied samples.

At each end of a variation, log r is the function of the smooth basis whose reweighting gives the nominal
the varied sample's moments. It has an odd part in ν and an even one. Each coefficient is shrunk by
the ratio of its signal to its noise, which is measured between random groups of events; an event and its
shifted copy share a group, so their common fluctuation cancels.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse, special

from hepgof.inputs.sample import weights_of
from hepgof.inputs.simulation import Side
from hepgof.model.events.morphing.smooth import SmoothBasis
from hepgof.numerics.minimise import minimise
from hepgof.numerics.neighbourhoods import Neighbourhoods, effective_size
from hepgof.numerics.randomness import fixed_stream
from hepgof.numerics.tilting import tilted
from hepgof.types import Array

_GROUPS = 32  # they give each variance to a quarter of itself
_TRAINING = 24  # groups; the others are held out for the check
_NODES = 100_000  # nominal events that stand for all in the non-linear part of the fit
_INDEPENDENT = 0.3  # of the nominal's own variance; two other samples of its size give 0.5
_ALONE = 16  # the χ², 4σ, from which a coefficient is judged apart from its family
_VISIBLE = 0.12  # the χ² that an effect of one standard error would add to the data


@dataclass(frozen=True, eq=False)
class _End:
    """One side of a variation, with its events grouped."""

    side: Side
    groups: Array  # of the added events
    moments: Array  # (groups, functions): varied minus nominal, over the nominal's yield


class Learner:
    """What the fits of all variations of some weighted events share."""

    def __init__(self, x: Array, weights: Array, yields: Array) -> None:
        self.x, self.weights, self.expected = x, weights, float(weights.sum())
        order = fixed_stream("response").permutation(len(self.x))
        self.groups = np.empty(len(self.x), np.uint8)
        self.groups[order] = np.arange(len(self.x)) % _GROUPS
        self.shuffled = order[:_NODES]
        self.basis = SmoothBasis.of(self.x[self.shuffled], yields[self.shuffled])
        self.nodes = np.sort(self.shuffled)
        self.yields = (yields[self.nodes] / yields[self.nodes].sum()).astype(np.float32)

    @cached_property
    def functions(self) -> Array:
        """The basis at the events."""
        return self.basis(self.x)

    def slope(self, sides: dict[int, Side]) -> Array:
        """The odd part of log r for two sides that are so close that it is linear."""
        by_group = self._sums(sides[1].weights - sides[-1].weights)
        by_group += self._added(sides[1], 1)[1] - self._added(sides[-1], -1)[1]
        by_group = by_group[:, None] / (2 * self.expected)
        moments = by_group.sum(axis=0)
        return (moments * self._trust(moments, self._noise(by_group)))[0]

    def fit(self, sides: dict[int, Side], doubtful: bool = False) -> tuple[Array, Array, dict[str, Any]]:
        """The odd and even parts of log r at the sides, their variances, and the held-out check.

        Args:
            doubtful: An odd part that the samples do not show may still be there, and gets its variance.
        """
        ends = {sign: self._end(side, sign) for sign, side in sides.items()}
        # `mix` takes the two parts to log r at each end. With one end there is no even part.
        mix = np.array([[sign, len(ends) - 1] for sign in ends], dtype=float)
        by_group = np.einsum("ek,egp->gkp", mix, [end.moments for end in ends.values()]) / len(ends)
        training = by_group[:_TRAINING].mean(axis=0) * _GROUPS
        trust = self._trust(training, self._noise(by_group) * _GROUPS / _TRAINING)
        parts = self._solve(mix, training, trust, trust * training)
        check = self._check(list(ends.values()), mix @ parts)

        # What this first fit leaves unexplained gives a better estimate of both signal and noise.
        predicted = self._tilted(mix @ parts)[1]
        left = by_group - np.einsum("ek,egp->gkp", mix, predicted) / len(ends)
        noise = self._noise(left)
        trust = self._trust(parts + left.sum(axis=0), noise) * [[1], [len(ends) - 1]]
        variances = trust * noise
        if doubtful:
            trust[0, self._unresolved(noise[0])] = 1
            signal = np.maximum(trust[0], self._mean_trust((parts + left.sum(axis=0))[0], noise[0]))
            dropped = (1 - trust[0]) ** 2 * signal / np.maximum(1 - signal, 1e-12)
            variances[0] = (trust[0] ** 2 + dropped) * noise[0]
        start = trust * (parts + left.sum(axis=0))  # the answer, if the curvature is that of the first fit
        return self._solve(mix, by_group.sum(axis=0), trust, start), variances, check

    def _unresolved(self, noise: Array) -> Array:
        """The lines and squares in which noise could hide an effect that the data would see.

        That needs a varied sample of other events than the nominal's, and not far more of them than the
        data. Shrinking such an effect would drop the uncertainty; kept whole, its noise goes into the toys.
        """
        lines = self.basis.family == 1
        level = noise[lines].sum() / max(lines.sum(), 1)
        hides = level * effective_size(self.weights) > _INDEPENDENT and level * self.expected > _VISIBLE
        return (lines | (self.basis.family == 2)) & hides

    def _noise(self, by_group: Array) -> Array:
        """The variance of the groups' sum, steadied by that of each function's family."""
        noise = _GROUPS * by_group.var(axis=0, ddof=1) + 1e-30
        return (noise + self._family_mean(noise)) / 2

    def _end(self, side: Side, sign: int) -> _End:
        groups, added = self._added(side, sign)
        kept = self._sums(side.weights - self.weights) if side.weights.any() else -self._nominal
        return _End(side, groups, (kept + added) / self.expected)

    def _added(self, side: Side, sign: int) -> tuple[Array, Array]:
        """The group of each added event, and the functions' sums over those of each group."""
        if side.added is None or side.partner is None:
            return self.groups[:0], np.zeros((_GROUPS, len(self.basis.family)))
        groups, alone = self.groups[side.partner], side.partner < 0
        groups[alone] = fixed_stream("response", 2 + sign).integers(_GROUPS, size=alone.sum())
        x, weights = side.added.values, weights_of(side.added)
        members = np.split(
            np.argsort(groups, kind="stable"), np.bincount(groups, None, _GROUPS).cumsum()[:-1]
        )
        return groups, np.array([self.basis.sums(x.take(rows, axis=0), weights[rows]) for rows in members])

    def _sums(self, weights: Array) -> Array:
        """The functions' sums over each group of the nominal's events, with these weights."""
        rows = np.flatnonzero(weights)
        shape, entries = (_GROUPS, len(self.x)), (self.groups[rows], rows)
        spread = sparse.coo_array((weights[rows].astype(np.float32), entries), shape=shape).tocsc()
        return (spread @ self.functions).astype(np.float64)

    @cached_property
    def _nominal(self) -> Array:
        return self._sums(self.weights)

    def _tilted(self, coefficients: Array) -> tuple[float, Array]:
        return tilted(*self._at_nodes, _GROUPS, self.yields, coefficients.astype(np.float32))

    @cached_property
    def _at_nodes(self) -> tuple[Array, Array]:
        """Their functions and their groups."""
        rows = self.nodes if len(self.nodes) < len(self.x) else slice(None)
        return self.functions[rows], self.groups[rows]

    def _family_mean(self, values: Array) -> Array:
        same = self.basis.family[:, None] == self.basis.family
        return values @ (same / same.sum(axis=0))

    def _trust(self, estimate: Array, noise: Array) -> Array:
        """The share of each estimate that is signal: from its family, or from itself where it stands out."""
        power = estimate**2 / noise
        alone = power > _ALONE
        members = self._family_mean(1.0 * ~alone) * np.bincount(self.basis.family)[self.basis.family]
        family = self._family_mean(power * ~alone) / np.maximum(self._family_mean(1.0 * ~alone), 1e-9)
        members = np.maximum(members, 1)
        family = np.where(family * members > special.chdtri(members, 0.005), family, 1)
        trust = 1 - 1 / np.where(alone, power, family)
        trust[:, 0] = 1  # the change in yield is taken as stated
        return trust

    def _mean_trust(self, estimate: Array, noise: Array) -> Array:
        """The posterior mean of each family's share of signal, under a flat prior. It is never 0.

        With m members whose χ² is S, one minus that share has a gamma distribution of the shape m / 2 + 1 and
        the rate S / 2, cut off at 1 (Strawderman, Ann. Math. Statist. 42 (1971) 385).
        """
        shape = np.bincount(self.basis.family)[self.basis.family] / 2 + 1
        rate = np.maximum(self._family_mean(np.minimum(estimate**2 / noise, _ALONE)), 0.3) * (shape - 1)
        return 1 - shape / rate * special.gammainc(shape + 1, rate) / special.gammainc(shape, rate)

    @cached_property
    def cells(self) -> Neighbourhoods:
        """Those of the held-out check."""
        return Neighbourhoods.of(self.x[self.shuffled], self.weights[self.shuffled], smallest=400, depth=6)

    @cached_property
    def cell(self) -> Array:
        """Of each nominal event."""
        return self.cells(self.x)

    @cached_property
    def _held(self) -> tuple[Array, Array]:
        """The held-out rows, and their functions."""
        rows = np.flatnonzero(self.groups >= _TRAINING)
        return rows, self.functions[rows]

    @np.errstate(over="ignore", invalid="ignore")
    def _solve(self, mix: Array, moments: Array, trust: Array, start: Array) -> Array:
        target, ridge = moments * (trust > 0), 1 / np.maximum(trust, 1e-12) - 1
        unit = 1 / max(float((trust * target**2).sum()), 1e-30)

        def objective(x: Array, _: Any) -> tuple[Array, Array]:
            parts = x.reshape(target.shape)
            value, sums = self._tilted(mix @ parts)
            value = value / len(mix) + (parts * (ridge * parts / 2 - target)).sum()
            slopes = mix.T @ sums.sum(axis=1, dtype=np.float64) / len(mix) + ridge * parts - target
            return np.array([value * unit]), (slopes * (trust > 0)).reshape(1, -1) * unit

        x = start.reshape(1, -1)
        if not (first := objective(x, None))[0] <= 0:  # a large effect is far from linear, and 0 is better
            x, first = 0 * x, (np.zeros(1), -target.reshape(1, -1) * unit)
        return minimise(np, objective, x, np.diag(trust.ravel() / unit), 1e-6, first).x.reshape(target.shape)

    def _check(self, ends: list[_End], coefficients: Array) -> dict[str, Any]:
        """Compare the held-out varied events with the reweighted nominal, in cells that the fit never used.

        `misfit` estimates the χ² that the difference would add to data at that end.
        """
        (held, functions), cells = self._held, len(self.cells)
        share = 1 - _TRAINING / _GROUPS
        expected = np.bincount(self.cell, self.weights, cells)
        chi2, ndof, misfit = 0.0, 0, 0.0
        for end, beta in zip(ends, coefficients, strict=True):
            own = np.zeros(len(self.x))
            own[held] = end.side.weights[held] - self.weights[held] * np.exp(
                functions @ beta.astype(np.float32)
            )
            residual: Array = np.bincount(self.cell[held], own[held], cells)
            variance: Array = np.bincount(self.cell[held], own[held] ** 2, cells)
            if (added := end.side.added) is not None and end.side.partner is not None:
                rows = np.flatnonzero(end.groups >= _TRAINING)
                w, partner = weights_of(added)[rows], end.side.partner[rows]
                cell = self.cells(added.values.take(rows, axis=0))
                together = (partner >= 0) & (cell == self.cell[partner])
                residual += np.bincount(cell, w, cells)
                variance += np.bincount(cell, w * (w + 2 * own[partner] * together), cells)
            filled = (variance > 0) & (expected > 0)
            variance = variance[filled] / _TRAINING * _GROUPS  # the training groups' noise adds to it
            variance += 1e-3 * share**2 * expected[filled]  # far below what data can resolve
            chi2 += float((residual[filled] ** 2 / variance).sum())
            ndof += int(filled.sum())
            misfit = max(
                misfit, float(((residual[filled] ** 2 - variance) / expected[filled]).sum()) / share**2
            )
        pvalue = float(special.chdtrc(ndof, chi2)) if ndof else 1.0
        return {
            "chi2": chi2,
            "ndof": ndof,
            "pvalue": pvalue,
            "misfit": misfit,
            "ok": pvalue > 1e-4 or misfit < 1,
        }

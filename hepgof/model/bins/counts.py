"""The likelihood of counts in bins, with the prediction's own error, and its fit for many toys at once.

A bin's prediction b is worth k = b / s simulated events of weight s. The data y and k are Poisson with the
means λ s r(ν) and λ. Profiling λ (Barlow and Beeston's method, with one factor a bin) gives the pooled
expectation μ = (b r + t y) / (1 + t), where t = s r. An exact prediction is the limit s = 0.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hepgof.model.bins.effects import Effect
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.numerics.minimise import minimise
from hepgof.types import Array

_WELL_KNOWN = 25  # effective events, from which a bin's own variance gives its weight
_WELL_KNOWN_IF_ERRATIC = 100
_MOST_STEPS = 200
_FEW_TO_TIE = 200  # data events, below which toys repeat the same counts
_MOST_SLOPES = 2**20  # held at once
_TINY = 1e-100


@dataclass(frozen=True, eq=False)
class Counts:
    """y, b and s of B toys in n bins. The first axis of b and s is 1 where all toys share them."""

    data: Array
    base: Array
    weight: Array

    def __getitem__(self, rows: Any) -> "Counts":
        return Counts(self.data[rows], _some(self.base, rows), _some(self.weight, rows))

    @cached_property
    def exact(self) -> bool:
        """Whether the prediction has no statistical error."""
        return not self.weight.any()

    @cached_property
    def simulated(self) -> Array:
        """k, which is all but infinite where the prediction is exact."""
        return self.base / np.maximum(self.weight, _TINY)

    def pooled(self, ratio: Array) -> Array:
        """μ: the expected counts, with the prediction's own error profiled."""
        if self.exact:
            return self.base * ratio
        odds = self.weight * ratio
        return (self.base * ratio + odds * self.data) / (1 + odds)

    def information(self, ratio: Array) -> Array:
        """What each bin knows of its log r."""
        return self.pooled(ratio) / (1 + self.weight * ratio)

    def loss(self, log_ratio: Array) -> tuple[Array, Array]:
        """Each toy's negative log-likelihood up to a constant, and its gradient in log r."""
        ratio = np.exp(log_ratio)
        pooled = self.pooled(ratio)
        total = pooled
        if not self.exact:
            total = (self.data + self.simulated) * np.log1p(np.maximum(self.weight, _TINY) * ratio)
        return (total - self.data * log_ratio).sum(axis=1), pooled - self.data

    def pearson(self, ratio: Array) -> Array:
        """Each bin's term of X²."""
        variance = (self.base + self.weight * self.data) * ratio
        return (self.data - self.base * ratio) ** 2 / np.maximum(variance, _TINY)

    def deviance(self, ratio: Array) -> Array:
        """Each bin's term of G²."""
        pooled = np.maximum(self.pooled(ratio), _TINY)
        excess = self.data - pooled
        if not self.exact:
            excess = self.simulated * np.log1p(
                np.maximum(excess / np.maximum(self.simulated, _TINY), 1e-16 - 1)
            )
        return 2 * np.maximum(self.data * np.log(np.maximum(self.data, _TINY) / pooled) - excess, 0)


def events_to_know(values: Array, variances: Array) -> int:
    """How many effective events fix a bin's weight s.

    Where s jumps from bin to bin, and by more than equal weights of either sign would make it, rare heavy
    events decide it. Most bins then lack theirs, and understate their error.
    """
    filled = (values > 0) & (variances > 0)
    values, weights = values[filled], variances[filled] / values[filled]
    jumps = np.abs(np.diff(np.log(weights), 2))
    erratic = (
        len(jumps) > 2 and np.median(jumps) > 0.6 and np.median(jumps * np.sqrt(values / weights)[1:-1]) > 3
    )
    return _WELL_KNOWN_IF_ERRATIC if erratic else _WELL_KNOWN


def typical_weights(values: Array, variances: Array, enough: int = _WELL_KNOWN) -> Array:
    """For each bin of a vector, the weight s of it and its neighbours, as many as hold `enough` events."""
    size = np.maximum(values, np.sqrt(variances))
    if not variances.any():
        return np.zeros_like(values)
    events = np.cumsum(np.minimum(size**2 / np.where(variances > 0, variances, np.inf), enough))
    before = np.append(0, events[:-1])
    start = np.maximum(np.searchsorted(before, before - enough, "right") - 1, 0)
    stop = np.minimum(np.searchsorted(events, events + enough), len(values) - 1) + 1
    # Each window is summed on its own, since differences of running sums would lose a steep spectrum's tail.
    windows, which = np.unique(np.column_stack([start, stop]), axis=0, return_inverse=True)
    parts = np.pad(np.column_stack([values, variances]), ((0, 1), (0, 0)))
    total, squares = np.add.reduceat(parts, windows.ravel())[::2][which.ravel()].T
    return squares / np.maximum(np.maximum(total, np.sqrt(squares)), _TINY)


def bin_weights(values: Array, variances: Array, typical: Array, enough: int = _WELL_KNOWN) -> Array:
    """s = variance / value. A bin of few events may have missed heavy ones, so it leans to `typical`."""
    own = variances / np.maximum(np.maximum(values, np.sqrt(variances)), _TINY)
    known = np.clip(values / np.maximum(own * enough, _TINY), 0, 1)
    return own + (1 - known) * np.maximum(typical - own, 0)


@dataclass(frozen=True, eq=False)
class BinnedFit:
    """The parameters that are likeliest for each toy, given its counts and its auxiliary data."""

    counts: Counts
    effect: Effect
    constraint: GaussianTerm
    nu: Array
    converged: Array

    @cached_property
    def ratio(self) -> Array:
        """r in each bin."""
        return np.exp(self.effect.log_ratio(self.nu if self.nu.size else self.nu[:1]))

    @cached_property
    def used(self) -> Array:
        """The first toy's bins that expect or hold anything."""
        return self.counts.pooled(self.ratio)[0] > 1e-80

    def ndof(self) -> int:
        """The first toy's bins, less the directions that only they determine. Constraints cost none."""
        return int(self.used.sum()) + _rank(self.constraint.precision[0]) - _rank(self.precision[0])

    @cached_property
    def precision(self) -> Array:
        """(B, K, K): the expected information on the parameters."""
        if not self.nu.size:
            return self.constraint.precision
        parts = [
            _information(self.counts[rows], self.effect, self.nu[rows], self.effect.slopes(self.nu[rows]))
            for rows in _blocks(np.arange(len(self.nu)), self.counts, self.nu)
        ]
        return np.concatenate(parts) + self.constraint.precision


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def fit(counts: Counts, effect: Effect, constraint: GaussianTerm, start: Array) -> BinnedFit:
    """Maximise each toy's likelihood from `start`. That and `constraint` omit a free normalisation.

    L-BFGS from one shared Hessian is quickest. Fisher scoring takes bounded models, and what that leaves.
    """
    nu = np.tile(start, (len(counts.data), 1))
    if effect.floating:
        expected = counts.base @ np.exp(effect.log_ratio(np.append(start, 0)[None]))[0]
        nu = np.column_stack(
            [nu, np.log(np.maximum(counts.data.sum(axis=1), 1e-9) / np.maximum(expected, 1e-9))]
        )
        constraint = constraint.widened(1)
    converged = np.full(len(nu), not nu.size)
    tolerance = 1e-8 + 1e-13 * counts.data.sum(axis=1).max()
    problem = Problem(counts, effect, constraint)
    if nu.size and effect.bounds is None:
        hessian = _information(counts[:1], effect, nu[:1], effect.slopes(nu[:1]))[0] + constraint.precision[0]
        found = minimise(np, problem, nu, np.linalg.inv(_damped(hessian)), tolerance)
        converged = found.converged & np.isfinite(found.x).all(axis=1)
        nu[converged] = found.x[converged]
    for rows in _blocks(np.flatnonzero(~converged), counts, nu):
        nu[rows], converged[rows] = _score(problem[rows], nu[rows], tolerance)
    if len(start) and not constraint.precision.any():  # the statistic is discrete, so equal counts must tie
        for rows in _blocks(np.flatnonzero(converged & (counts.data.sum(axis=1) < _FEW_TO_TIE)), counts, nu):
            nu[rows] = _polish(problem[rows], nu[rows])
    return BinnedFit(counts, effect, constraint, nu, converged)


@dataclass(frozen=True, eq=False)
class Problem:
    """The negative log-likelihood of each toy."""

    counts: Counts
    effect: Effect
    constraint: GaussianTerm

    def __getitem__(self, rows: Any) -> "Problem":
        constraint = GaussianTerm(self.constraint.center[rows], _some(self.constraint.precision, rows))
        return Problem(self.counts[rows], self.effect, constraint)

    def value(self, nu: Array) -> Array:
        """(B, K) to (B,)."""
        return self.counts.loss(self.effect.log_ratio(nu))[0] + self.constraint.chi2(nu) / 2

    def __call__(self, nu: Array, rows: Any = None) -> tuple[Array, Array]:
        """The values and gradients, for the toys `rows` or, if None, for all."""
        part = self if rows is None else self[rows]
        value, residual = part.counts.loss(self.effect.log_ratio(nu))
        pull = part.constraint.pull(nu)
        value += ((nu - part.constraint.center) * pull).sum(axis=1) / 2
        return value, self.effect.gradient(nu, residual) + pull


def _score(problem: Problem, start: Array, tolerance: float) -> tuple[Array, Array]:
    """Fisher scoring within the bounds, with a line search. A toy without a likelihood ends at NaN."""
    effect, size = problem.effect, start.shape[1]
    low, high = (-np.inf, np.inf) if effect.bounds is None else effect.bounds
    found, converged = np.clip(start, low, high), np.zeros(len(start), bool)
    rows, values = np.arange(len(start)), problem.value(found)
    for _ in range(_MOST_STEPS):
        part, nu = problem[rows], found[rows]
        slopes, residual = effect.slopes(nu), part.counts.loss(effect.log_ratio(nu))[1]
        gradient = (residual[:, None, :] @ slopes)[:, 0] + part.constraint.pull(nu)
        hessian = _information(part.counts, effect, nu, slopes) + part.constraint.precision
        room = np.where(gradient > 0, nu - low, high - nu)
        held = room * np.sqrt(np.einsum("bkk->bk", hessian)) < 1e-3  # pressed against a bound
        hessian *= ~(held[:, :, None] | held[:, None, :]) | np.eye(size, dtype=bool)
        step = -np.linalg.solve(_damped(np.nan_to_num(hessian)), gradient[:, :, None])[:, :, 0]
        step = np.where(held, np.clip(step, -room, room), step)
        promise = -(gradient * step).sum(axis=1) / 2
        searching, length = np.flatnonzero(promise >= tolerance), 1.0
        while len(searching) and length > 1e-12:
            trial = np.clip(nu[searching] + length * step[searching], low, high)
            change = part[searching].value(trial) - values[rows[searching]]
            better = change < np.minimum(
                0.25 * ((trial - nu[searching]) * gradient[searching]).sum(axis=1), 0
            )
            found[rows[searching[better]]] = trial[better]
            values[rows[searching[better]]] += change[better]
            searching, length = searching[~better], length * (0.5 if length > 0.2 else 0.2)
        converged[rows] = promise < tolerance
        converged[rows[searching]] = promise[searching] < 1e4 * tolerance  # the objective's rounding
        going = promise >= tolerance
        going[searching] = False
        if not len(rows := rows[going]):
            break
    return np.where(np.isfinite(values)[:, None], found, np.nan), converged


def _polish(problem: Problem, nu: Array) -> Array:
    """A few more small steps, beyond what the likelihood's rounding lets a line search see."""
    effect = problem.effect
    for _ in range(3):
        gradient = problem(nu)[1]
        hessian = _damped(np.nan_to_num(_information(problem.counts, effect, nu, effect.slopes(nu))))
        step = np.linalg.solve(hessian, gradient[:, :, None])[:, :, 0]
        trial = nu - step if effect.bounds is None else np.clip(nu - step, *effect.bounds)
        nu = np.where((problem.value(trial) < problem.value(nu) + 1e-11)[:, None], trial, nu)
    return nu


def _information(counts: Counts, effect: Effect, nu: Array, slopes: Array) -> Array:
    weights = counts.information(np.exp(effect.log_ratio(nu)))
    return slopes.transpose(0, 2, 1) @ (slopes * weights[:, :, None])


def _damped(hessian: Array) -> Array:
    """A Hessian that can be inverted even if a parameter is redundant or has no effect."""
    diagonal = np.einsum("...kk->...k", hessian)
    return hessian + np.where(diagonal > 0, 1e-11 * diagonal, 1)[..., None] * np.eye(hessian.shape[-1])


def _blocks(rows: Array, counts: Counts, nu: Array) -> list[Array]:
    step = max(1, _MOST_SLOPES // max(1, nu.shape[1] * max(counts.data.shape[1], nu.shape[1])))
    return [rows[start : start + step] for start in range(0, len(rows), step)]


def _some(values: Array, rows: Any) -> Array:
    return values if len(values) == 1 else values[rows]


def _rank(matrix: Array) -> int:
    scale = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1))
    return int((np.linalg.eigvalsh(matrix / np.outer(scale, scale)) > 1e-10).sum())

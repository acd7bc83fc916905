"""The likelihood of counts in bins, with the prediction's own error, and its fit for many toys at once.

A bin's prediction b is worth k = b / s simulated events of weight s. The data y and k are Poisson with the
means λ s r(ν) and λ. Profiling λ (Barlow and Beeston's method, with one factor a bin) gives the pooled
expectation μ = (b r + t y) / (1 + t), where t = s r. An exact prediction is the limit s = 0.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.model.bins.effects import Effect
from hepgof.model.bins.solvable import Solvable
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.numerics.minimise import minimise
from hepgof.numerics.scoring import damped, scoring_step
from hepgof.types import Array

_MOST_STEPS = 200  # a limit on cost; a fit that reaches it is marked as not converged
_FEW_TO_TIE = 200  # data events, below which toys repeat the same counts
_MOST_SLOPES = 2**22  # held at once
_TINY = 1e-100
_LEAST_BEND = 0.25  # the χ² of δ2; with less, the constraint keeps the likelihood convex up to a 2σ misfit
_FARTHEST_TURN = 2.0  # sigmas; the constraint rules out a minimum beyond a turn that is further away
_SHARPEST = 2  # times δ2, the curvature at a turn: HistFactory's interpolation has 15 / 8
_MOST_SWEEPS = 3  # over all such parameters, since crossing one turn can change the best side of another
_ROUGH = 0.03  # in the likelihood's logarithm: enough to tell whether another minimum can compete
_LOWER = 1e-5  # in the likelihood's logarithm: well above the fits' tolerance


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


@dataclass(frozen=True, eq=False)
class BinnedFit:
    """The parameters that are likeliest for each toy, given its counts and its auxiliary data."""

    counts: Counts
    effect: Effect
    constraint: GaussianTerm
    nu: Array
    converged: Array

    def require_converged(self) -> None:
        """Refuse a fit to the data that found no minimum, whose misfit would pass for a disagreement."""
        if not self.converged[0] or np.isnan(self.nu).any():
            raise HepgofError(
                "the binned fit to the data did not converge; try other starting values, or constrain or "
                "remove the parameters that the bins do not determine"
            )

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
    """Maximise each toy's likelihood from `start`, (K,) or (B, K). It and `constraint` omit a free rate.

    L-BFGS from one shared Hessian is quickest. Fisher scoring takes bounded models, and what that leaves.
    """
    if isinstance(effect, Solvable) and start.size and (terms := effect.terms(counts, constraint)):
        return BinnedFit(counts, effect, constraint, *effect.solve(*terms, start))
    size = start.shape[-1]
    nu = np.broadcast_to(start, (len(counts.data), size)).copy()
    if effect.floating:
        ratio = np.exp(effect.log_ratio(np.pad(np.atleast_2d(start), ((0, 0), (0, 1)))))
        expected = (counts.base * ratio).sum(axis=1)
        nu = np.column_stack(
            [nu, np.log(np.maximum(counts.data.sum(axis=1), 1e-9) / np.maximum(expected, 1e-9))]
        )
        constraint = constraint.widened(1)
    tolerance = 1e-8 + 1e-13 * counts.data.sum(axis=1).max()
    problem, first = Problem(counts, effect, constraint), nu[0].copy()
    nu, converged = _descend(problem, nu, tolerance)
    if len(rows := np.flatnonzero(~converged & np.isfinite(nu).all(axis=1))):  # again, with a new Hessian
        nu[rows], converged[rows] = _descend(problem[rows], nu[rows], tolerance)
    if size:
        _try_other_sides(problem, first, nu, converged, tolerance)
    if size and not constraint.precision.any():  # the statistic is discrete, so equal counts must tie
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

    def value(self, nu: Array, log_ratio: Array | None = None) -> Array:
        """(B, K) to (B,), with the effect's `log_ratio` there if it is known."""
        log_ratio = self.effect.log_ratio(nu) if log_ratio is None else log_ratio
        return self.counts.loss(log_ratio)[0] + self.constraint.chi2(nu) / 2

    def __call__(self, nu: Array, rows: Any = None) -> tuple[Array, Array]:
        """The values and gradients, for the toys `rows` or, if None, for all."""
        part = self if rows is None else self[rows]
        value, residual = part.counts.loss(self.effect.log_ratio(nu))
        pull = part.constraint.pull(nu)
        value += ((nu - part.constraint.center) * pull).sum(axis=1) / 2
        return value, self.effect.gradient(nu, residual) + pull


def _descend(problem: Problem, nu: Array, tolerance: float) -> tuple[Array, Array]:
    """The minimum nearest to each start, and whether it was reached."""
    effect, counts, converged = problem.effect, problem.counts, np.full(len(nu), not nu.size)
    if nu.size and effect.bounds is None:
        hessian = _information(counts[:1], effect, nu[:1], effect.slopes(nu[:1]))[0]
        inverse = np.linalg.inv(damped(np.nan_to_num(hessian) + problem.constraint.precision[0]))
        found = minimise(np, problem, nu, inverse, tolerance)
        converged = found.converged & np.isfinite(found.x).all(axis=1)
        nu = np.where((np.isfinite(found.x).all(axis=1) & np.isfinite(found.value))[:, None], found.x, nu)
    for rows in _blocks(np.flatnonzero(~converged), counts, nu):
        nu[rows], converged[rows] = _score(problem[rows], nu[rows], tolerance)
    return nu, converged


def _folds(problem: Problem, start: Array, nu: Array) -> tuple[Array, Array, Array] | None:
    """The J parameters that may have a second minimum, their turning points, and the (B, J) toys in doubt.

    Where up and down lie on one side of the nominal, the prediction turns back as ν grows. Two minima need
    the likelihood to curve downwards at that turn: the residuals there, times δ2, must outweigh the
    constraint. A turn can also appear once the other parameters have undone the difference of up and down.
    """
    effect, first, prior = problem.effect, problem.counts[:1], np.diag(problem.constraint.precision[0])
    tried = np.ones(len(start), bool)
    if effect.bounds is not None:  # only a constrained parameter around 0 is in sigmas
        tried = (effect.bounds[0] <= -1) & (effect.bounds[1] >= 1) & (prior > 0)
    if not len(which := np.flatnonzero(tried)):
        return None
    own = np.eye(len(start), dtype=bool)[which]
    up, middle, down = (effect.log_ratio(np.where(own, value, start)) for value in (1.0, 0.0, -1.0))
    odd, even = (up - down) / 2, up + down - 2 * middle
    information = first.information(np.exp(effect.log_ratio(start[None])))[0]
    if not ((bend := even**2 @ information) > _LEAST_BEND).any():
        return None
    hessian = (
        _information(first, effect, start[None], effect.slopes(start[None])) + problem.constraint.precision[0]
    )
    slope = (1 / np.diag(np.linalg.inv(damped(np.nan_to_num(hessian[0])))) - prior)[which]
    if not (
        kept := (bend > _LEAST_BEND) & (slope < bend * (_FARTHEST_TURN + np.abs(start[which])) ** 2)
    ).any():
        return None
    which, odd, even, bend = which[kept], odd[kept], even[kept], bend[kept]
    turn = np.clip(-(odd * even) @ information / bend, -_FARTHEST_TURN, _FARTHEST_TURN)
    distance = np.maximum(np.abs(nu[:, which] - turn), np.abs(nu[:, which]))
    curvature = problem.counts.loss(effect.log_ratio(nu))[1] @ even.T - bend * distance**2 / 2
    return which, turn, ~(_SHARPEST * curvature + prior[which] > 0)


def _try_other_sides(problem: Problem, start: Array, nu: Array, converged: Array, tolerance: float) -> None:
    """Replace each minimum by a lower one beyond a parameter's turning point, where there is one."""
    if (found := _folds(problem, start, nu)) is None:
        return
    which, turn, folds = found
    going = np.ones(len(nu), bool)
    for _ in range(_MOST_SWEEPS):
        improved = np.zeros(len(nu), bool)
        for j in np.flatnonzero((folds & going[:, None]).any(axis=0)):
            rows, k = np.flatnonzero(folds[:, j] & going), which[j]
            part, other, side = problem[rows], nu[rows], nu[rows, k] - turn[j]
            other[:, k] = turn[j] - np.copysign(np.maximum(np.abs(side), 1), side)
            other = _descend(part, other, _ROUGH)[0]
            near = ~(part.value(other) > part.value(nu[rows]) + 2 * _ROUGH)
            near &= (other[:, k] - turn[j]) * side <= 0  # and it has not slid back
            if not near.any():
                continue
            rows, part = rows[near], part[near]
            other, reached = _descend(part, other[near], tolerance)
            lower = reached & ~(part.value(other) > part.value(nu[rows]) - _LOWER)
            nu[rows[lower]], converged[rows[lower]], improved[rows[lower]] = other[lower], True, True
        going = improved


def _score(problem: Problem, start: Array, tolerance: float) -> tuple[Array, Array]:
    """Fisher scoring within the bounds, with a line search. A toy without a likelihood ends at NaN."""
    effect = problem.effect
    low, high = (-np.inf, np.inf) if effect.bounds is None else effect.bounds
    found, converged = np.clip(start, low, high), np.zeros(len(start), bool)
    rows, logs = np.arange(len(start)), np.array(effect.log_ratio(found))
    values = problem.value(found, logs)
    for _ in range(_MOST_STEPS):
        part, nu = problem[rows], found[rows]
        slopes, residual = effect.slopes(nu), part.counts.loss(logs[rows])[1]
        gradient = (residual[:, None, :] @ slopes)[:, 0] + part.constraint.pull(nu)
        weights, room = (
            part.counts.information(np.exp(logs[rows])),
            np.where(gradient > 0, nu - low, high - nu),
        )
        step = scoring_step(slopes, weights, part.constraint.precision, gradient, room)
        promise = -(gradient * step).sum(axis=1) / 2
        searching, length = np.flatnonzero(promise >= tolerance), 1.0
        while len(searching) and length > 1e-12:
            trial = np.clip(nu[searching] + length * step[searching], low, high)
            there = effect.log_ratio(trial)
            change = part[searching].value(trial, there) - values[rows[searching]]
            better = change < np.minimum(
                0.25 * ((trial - nu[searching]) * gradient[searching]).sum(axis=1), 0
            )
            found[rows[searching[better]]] = trial[better]
            logs[rows[searching[better]]] = there[better]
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
        hessian = damped(np.nan_to_num(_information(problem.counts, effect, nu, effect.slopes(nu))))
        step = np.linalg.solve(hessian, gradient[:, :, None])[:, :, 0]
        trial = nu - step if effect.bounds is None else np.clip(nu - step, *effect.bounds)
        nu = np.where((problem.value(trial) < problem.value(nu) + 1e-11)[:, None], trial, nu)
    return nu


def _information(counts: Counts, effect: Effect, nu: Array, slopes: Array) -> Array:
    weights = counts.information(np.exp(effect.log_ratio(nu)))
    return slopes.transpose(0, 2, 1) @ (slopes * weights[:, :, None])


def _blocks(rows: Array, counts: Counts, nu: Array) -> list[Array]:
    step = max(1, _MOST_SLOPES // max(1, nu.shape[1] * max(counts.data.shape[1], nu.shape[1])))
    return [rows[start : start + step] for start in range(0, len(rows), step)]


def _some(values: Array, rows: Any) -> Array:
    return values if len(values) == 1 else values[rows]


def _rank(matrix: Array) -> int:
    scale = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1))
    return int((np.linalg.eigvalsh(matrix / np.outer(scale, scale)) > 1e-10).sum())

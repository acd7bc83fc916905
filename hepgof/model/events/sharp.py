"""Nuisances that move a narrow peak, a threshold or an edge, which no smooth ratio follows."""

from functools import cache

import numpy as np
from scipy import special
from scipy.ndimage import uniform_filter1d
from scipy.optimize import minimize_scalar

from hepgof.model.bins.counts import Counts
from hepgof.model.events.expansion import Expansion
from hepgof.model.events.morphing.effects import State
from hepgof.model.events.morphing.loops import cells_of
from hepgof.model.events.morphing.memory import Memory
from hepgof.model.events.morphing.morphing import Morphing
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.types import Array

FARTHEST = 5.0  # σ, to which events are moved; the data of a true null go beyond in 6 of 10 million cases
_PROBED = 3.0  # σ, at which the response is compared with the moved events
_BY_CHANCE = 1e-3  # that a smooth nuisance is taken for a sharp one, which only costs its blind toys
_VISIBLE = 3.0  # the χ² that the misfit adds to data at 3σ; at 1σ it is then a third or less
_PINNED = 14  # the rise of G² over two of the smooth fit's errors: 4, and twice the noise of the bins
_BINS = 32  # more would add to the noise that moving the events makes in G²


def find_sharp(nominal: Expansion, memory: Memory) -> Array:
    """Which parameters move events in a way that the response does not describe out to ±3σ."""
    morphing, sharp = nominal.morphing, np.zeros(len(nominal.origin), bool)

    @cache
    def binned(j: int) -> tuple[Array, Array]:
        edges = _edges(nominal.pool.x[:, j])
        return edges, cells_of(edges, nominal.pool.x[:, j])

    def misses(k: int, sign: int) -> bool:
        response, columns = nominal.response, nominal.columns
        nu = sign * _PROBED * np.eye(response.size)[k]
        state, powers = morphing.at(nu[: len(sharp)]), response.powers(nu)
        logs = sum(powers[c] * columns[:, c] for c in np.flatnonzero(powers))
        reweighted = nominal.pool.weights * np.exp(np.minimum(logs, 10))
        return any(_differs(state, reweighted, columns[:, k], j, *binned(j)) for j in morphing.moved(k))

    def is_sharp(k: int) -> bool:
        return not nominal.response.checks[morphing.names[k]]["ok"] or misses(k, 1) or misses(k, -1)

    moving = {k: f"sharp: {name}" for k, name in enumerate(morphing.names) if morphing.moving[k]}
    sharp[list(moving)] = list(memory.each(moving, is_sharp).values())
    return sharp


def _differs(moved: State, reweighted: Array, slope: Array, column: int, edges: Array, cell: Array) -> bool:
    """Whether the moved events and the reweighted nominal differ, beyond what a change of ν would mend."""
    size, count = len(edges) + 1, len(cell)
    new = cells_of(edges, moved.x[:, column])
    expected, predicted = np.bincount(new, moved.weights, size), np.bincount(cell, reweighted, size)
    together = np.bincount(cell, reweighted * moved.weights[:count] * (new[:count] == cell), size)
    squares = np.bincount(new, moved.weights**2, size) + np.bincount(cell, reweighted**2, size)
    typical = squares.sum() / (np.abs(moved.weights).sum() + np.abs(reweighted).sum())
    noise = squares - 2 * together + typical**2
    fluctuation = (np.abs(expected) + np.abs(predicted) + squares) / 2 + typical
    direction, residual = np.bincount(cell, reweighted * slope, size), expected - predicted
    residual -= (
        direction
        * (direction @ (residual / fluctuation))
        / max(direction @ (direction / fluctuation), 1e-300)
    )
    pulls = residual**2 / noise
    chance = min(special.chdtrc(size, pulls.sum()), size * special.chdtrc(1, pulls.max()))
    return bool(chance < _BY_CHANCE and ((residual**2 - noise) / fluctuation).sum() > _VISIBLE)


def aligned(
    morphing: Morphing, data: Array, nu: Array, sharp: Array, constraint: GaussianTerm, errors: Array | None
) -> tuple[Array, Array]:
    """`nu` with the sharp parameters where the moved events best match the data's fine structure.

    Each is fitted in turn, to the shape of every feature that it moves, in bins that grow finer towards the
    data's own ends. Given the smooth fit's `errors`, it starts from a scan of all values.

    Returns:
        The parameters, and those that an edge pins down far better than the smooth fit can.
    """
    nu, pinned, wide = nu.copy(), sharp.copy(), errors is not None
    for k in np.tile(np.flatnonzero(sharp), 1 + (wide and sharp.sum() > 1)) if len(data) > 1 else ():
        loss = _Mismatch(morphing, data, nu, k, constraint)
        starts = np.append(np.arange(1 - FARTHEST, FARTHEST), nu[k]) if wide else nu[[k]]
        values = [loss(start) for start in starts]
        best, reach = starts[np.argmin(values)], 0.8 if wide else 0.4
        bounds = np.clip([best - reach, best + reach], -FARTHEST, FARTHEST)
        found = minimize_scalar(loss, bounds=bounds, options={"xatol": 0.01, "maxiter": 14})
        nu[k] = found.x if found.fun < min(values) else best
        if errors is not None:
            rise = np.mean([loss(nu[k] + sign * 2 * errors[k]) for sign in (1, -1)]) - min(found.fun, *values)
            pinned[k] = rise > _PINNED * len(loss.edges)
    return nu, pinned


class _Mismatch:
    """G² of the features that parameter k moves, plus the auxiliary χ², as a function of that parameter."""

    def __init__(self, morphing: Morphing, data: Array, nu: Array, k: int, constraint: GaussianTerm) -> None:
        self.morphing, self.nu, self.constraint, self.unit = morphing, nu, constraint, np.eye(len(nu))[k]
        self.others, self.count = morphing.at(nu * (1 - self.unit)), len(data)
        self.edges = {j: _edges(data[:, j]) for j in morphing.moved(k)}
        self.observed = {
            j: np.bincount(np.searchsorted(cuts, data[:, j]), None, len(cuts) + 1)
            for j, cuts in self.edges.items()
        }
        state, self.weights = self._state(nu[k]), {}
        for j, cuts in self.edges.items():
            cell = cells_of(cuts, state.x[:, j])
            sums, squares = (
                uniform_filter1d(np.bincount(cell, state.weights**p, len(cuts) + 1), 9) for p in (1, 2)
            )
            known = squares > 1e-9 * squares.max()
            local = squares / np.maximum(sums, np.sqrt(np.abs(squares)) + 1e-300)
            self.weights[j] = np.where(known, local, squares.sum() / sums.sum())

    def _state(self, value: float) -> State:
        state = self.morphing.changed(self.others, self.unit * value)
        state.weights *= np.exp(self.unit * value @ self.morphing.rates)[
            self.morphing.simulation.process[state.row]
        ]
        state.weights *= self.count / max(state.weights.sum(), 1e-9 * self.count)
        return state

    def __call__(self, value: float) -> float:
        state = self._state(value)
        total = self.constraint.chi2((self.nu * (1 - self.unit) + self.unit * value)[None])[0]
        for j, cuts in self.edges.items():
            base = np.bincount(cells_of(cuts, state.x[:, j]), state.weights, len(cuts) + 1).clip(0)
            total += (
                Counts(self.observed[j][None] * 1.0, base[None], self.weights[j][None])
                .deviance(np.ones(1))
                .sum()
            )
        return float(total)


def _edges(values: Array) -> Array:
    """Bins of equal content, halved again and again towards both ends, and a bin beyond each."""
    ordered, last = np.sort(values), len(values) - 1
    width = max(len(values) // _BINS, 4)
    ends = 2 ** np.arange(int(np.log2(width)) + 1) - 1
    ranks = np.concatenate([ends, np.arange(width, last - width // 2, width), last - ends]).clip(0, last)
    return np.unique(np.append(ordered[ranks], np.nextafter(ordered[0], -np.inf)))

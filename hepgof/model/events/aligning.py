"""Sharp nuisances, fitted by moving the simulated events against the data's fine structure."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.optimize import minimize_scalar

from hepgof.model.bins.counts import Counts
from hepgof.model.events.morphing.effects import State
from hepgof.model.events.morphing.loops import cells_of
from hepgof.model.events.morphing.morphing import Morphing
from hepgof.model.events.sharp import FARTHEST, Stretch, fine_edges
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.types import Array

_PINNED = 14  # the rise of G² over two of the smooth fit's errors: 4, and twice the noise of the bins


def aligned(
    morphing: Morphing,
    data: Array,
    nu: Array,
    sharp: Array,
    stretches: Mapping[int, list[Stretch]],
    constraint: GaussianTerm,
    errors: Array | None,
) -> tuple[Array, Array]:
    """`nu` with the sharp parameters where the moved events best match the data's fine structure.

    Each is fitted in turn, to the shape of every feature that it moves, in bins that grow finer towards the
    data's own ends, and to the quantities of its stretches, in finer bins there. Given the smooth fit's
    `errors`, it starts from a scan of all values.

    Returns:
        The parameters, and those that an edge pins down far better than the smooth fit can.
    """
    nu, pinned, wide = nu.copy(), sharp.copy(), errors is not None
    for k in np.tile(np.flatnonzero(sharp), 1 + (wide and sharp.sum() > 1)) if len(data) > 1 else ():
        loss = _Mismatch(morphing, data, nu, k, constraint, stretches.get(k, []))
        starts = (
            np.append(np.arange(1 - FARTHEST, FARTHEST, 0.5 if k in stretches else 1), nu[k])
            if wide
            else nu[[k]]
        )
        values = [loss(start) for start in starts]
        best, reach = starts[np.argmin(values)], 0.8 if wide and k not in stretches else 0.4
        bounds = np.clip([best - reach, best + reach], -FARTHEST, FARTHEST)
        found = minimize_scalar(loss, bounds=bounds, options={"xatol": 0.01, "maxiter": 14})
        nu[k] = found.x if found.fun < min(values) else best
        if errors is not None and k not in stretches:  # the smooth fit is blind to those
            rise = np.mean([loss(nu[k] + sign * 2 * errors[k]) for sign in (1, -1)]) - min(found.fun, *values)
            pinned[k] = rise > _PINNED * len(loss.edges)
    return nu, pinned


class _Mismatch:
    """G² of the features that parameter k moves, plus the auxiliary χ², as a function of that parameter."""

    def __init__(
        self,
        morphing: Morphing,
        data: Array,
        nu: Array,
        k: int,
        constraint: GaussianTerm,
        stretches: list[Stretch],
    ) -> None:
        self.morphing, self.nu, self.constraint, self.unit = morphing, nu, constraint, np.eye(len(nu))[k]
        self.others, self.count = morphing.at(nu * (1 - self.unit)), len(data)
        self.edges: dict[Callable[[Array], Array], Array] = {
            partial(_column, j): fine_edges(data[:, j]) for j in morphing.moved(k)
        }
        for stretch in stretches:
            values = stretch(data)
            inside = values[(values > stretch.low) & (values < stretch.high)]
            self.edges[stretch] = np.union1d(
                fine_edges(values), fine_edges(np.append(inside, [stretch.low, stretch.high]))
            )
        self.observed = {
            along: np.bincount(np.searchsorted(cuts, along(data)), None, len(cuts) + 1)
            for along, cuts in self.edges.items()
        }
        state, self.weights = self._state(nu[k]), {}
        for along, cuts in self.edges.items():
            cell = cells_of(cuts, along(state.x))
            sums, squares = (
                uniform_filter1d(np.bincount(cell, state.weights**p, len(cuts) + 1), 9) for p in (1, 2)
            )
            known = squares > 1e-9 * squares.max()
            local = squares / np.maximum(sums, np.sqrt(np.abs(squares)) + 1e-300)
            self.weights[along] = np.where(known, local, squares.sum() / sums.sum())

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
        for along, cuts in self.edges.items():
            base = np.bincount(cells_of(cuts, along(state.x)), state.weights, len(cuts) + 1).clip(0)
            total += (
                Counts(self.observed[along][None] * 1.0, base[None], self.weights[along][None])
                .deviance(np.ones(1))
                .sum()
            )
        return float(total)


def _column(j: int, x: Array) -> Array:
    return x[:, j]

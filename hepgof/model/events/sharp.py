"""Nuisances that move a narrow peak, a threshold or an edge, which no smooth ratio follows."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from scipy import special

from hepgof.model.events.expansion import Expansion
from hepgof.model.events.morphing.effects import State
from hepgof.model.events.morphing.loops import cells_of
from hepgof.model.events.morphing.memory import Memory
from hepgof.model.invariants import Invariants
from hepgof.types import Array

FARTHEST = 5.0  # σ, to which events are moved; the data of a true null go beyond in 6 of 10 million cases
_PROBED = 3.0  # σ, at which the response is compared with the moved events
_BY_CHANCE = 1e-3  # that a smooth nuisance is taken for a sharp one, which only costs its blind toys
_VISIBLE = 3.0  # the χ² that the misfit adds to data at 3σ; at 1σ it is then a third or less
_BINS = 32  # more would add to the noise that moving the events makes in G²
_MASS_BINS = 512  # in which a mass is probed too, since its scan resolves a peak of a few events
_CLEAR = 16  # a squared pull, which one of those bins has by chance 3% of the time
_INNER = 0.95  # the share of the cells, about the middle, in which a peak is looked for
_MOST_STRETCHES = 3  # of one parameter; each costs its fit as much as a feature does

Grid = tuple[int, Array, Array]  # a quantity, its edges, and each nominal event's cell


@dataclass(frozen=True, eq=False)
class Stretch:
    """The part of a quantity of the objects, such as a mass, in which a parameter moves fine structure."""

    quantity: Invariants
    low: float
    high: float

    def __call__(self, x: Array) -> Array:
        return _values(self.quantity, x)[0]


def find_sharp(
    nominal: Expansion, invariants: Invariants, memory: Memory
) -> tuple[Array, dict[int, list[Stretch]]]:
    """Which parameters move events in a way that the response does not describe out to ±3σ.

    Also, for those that do so in a quantity of the objects, the stretches where it shows most.
    """
    morphing, sharp = nominal.morphing, np.zeros(len(nominal.origin), bool)

    @cache
    def binned(j: int) -> tuple[Array, Array]:
        edges = fine_edges(nominal.pool.x[:, j])
        return edges, cells_of(edges, nominal.pool.x[:, j])

    def misses(k: int, sign: int) -> bool:
        state, reweighted = _probed(nominal, k, sign)
        for j in morphing.moved(k):
            edges, cell = binned(j)
            cells = cell, cells_of(edges, state.x[:, j])
            if _misfit(state, reweighted, nominal.columns[:, k], cells, len(edges) + 1, _BY_CHANCE)[0]:
                return True
        return False

    def is_sharp(k: int) -> bool:
        return not nominal.response.checks[morphing.names[k]]["ok"] or misses(k, 1) or misses(k, -1)

    moving = {k: f"sharp: {name}" for k, name in enumerate(morphing.names) if morphing.moving[k]}
    sharp[list(moving)] = list(memory.each(moving, is_sharp).values())
    if not (moving and invariants.quantities):
        return sharp, {}
    grids = [
        (j, edges := fine_edges(values, bins), np.searchsorted(edges, values).astype(np.int16))
        for j, values in enumerate(_values(invariants, nominal.pool.x))
        for bins in (_BINS, _MASS_BINS)[: 1 + invariants.quantities[j].is_mass]
    ]
    names = {k: f"{name} in objects" for k, name in moving.items()}
    found = memory.each(names, partial(_worst_stretches, nominal, invariants, grids))
    stretches = {
        k: [Stretch(invariants.only([int(j)]), *ends) for j, *ends in own]
        for k, own in found.items()
        if len(own)
    }
    sharp[list(stretches)] = True
    return sharp, stretches


def _worst_stretches(nominal: Expansion, invariants: Invariants, grids: list[Grid], k: int) -> Array:
    """(stretches, 3): the quantities in which parameter k's response misses most, and where."""
    moved = set(nominal.morphing.moved(k).tolist())
    grids = [grid for grid in grids if moved & set(invariants.columns(invariants.quantities[grid[0]]))]
    used, misfits = sorted({grid[0] for grid in grids}), np.zeros(len(grids))
    pulls = [np.zeros(1)] * len(grids)
    for sign in (1, -1) if grids else ():
        state, reweighted = _probed(nominal, k, sign)
        values = dict(zip(used, _values(invariants.only(used), state.x), strict=True))
        for g, (j, edges, cell) in enumerate(grids):
            cells, chance = (cell, np.searchsorted(edges, values[j])), _BY_CHANCE / len(grids)
            misfit, own = _misfit(state, reweighted, nominal.columns[:, k], cells, len(edges) + 1, chance)
            misfits[g], pulls[g] = misfits[g] + misfit, np.maximum(pulls[g], own)
    found: dict[int, list[float]] = {}
    for g in np.argsort(-misfits, kind="stable")[: np.count_nonzero(misfits)]:
        j, edges, _ = grids[g]
        # The clear cells around the worst one. The ends have fine bins in any case, and must not widen it.
        inner = pulls[g] * (np.abs(np.linspace(-1, 1, len(pulls[g]))) < _INNER)
        clear = np.flatnonzero(inner >= min(_CLEAR, inner.max() / 2))
        first, last = clear[np.abs(clear - inner.argmax()) <= len(inner) // 8][[0, -1]]
        margin = 1 + (last - first) // 3  # so that it reaches from the probed shift to the farthest
        found.setdefault(j, [j, *edges[np.clip([first - 1 - margin, last + margin], 0, len(edges) - 1)]])
    return np.array(list(found.values())[:_MOST_STRETCHES]).reshape(-1, 3)


def _probed(nominal: Expansion, k: int, sign: int) -> tuple[State, Array]:
    """The events with parameter k at ±3σ, and the nominal ones' weights there by the response."""
    response, columns = nominal.response, nominal.columns
    nu = sign * _PROBED * np.eye(response.size)[k]
    state, powers = nominal.morphing.at(nu[: len(nominal.origin)]), response.powers(nu)
    logs = sum(powers[c] * columns[:, c] for c in np.flatnonzero(powers))
    return state, nominal.pool.weights * np.exp(np.minimum(logs, 10))


def _values(invariants: Invariants, x: Array) -> Array:
    """(quantities, n). None is negative, so -1 can stand for an absent object."""
    return np.nan_to_num(invariants(x).T, nan=-1.0)


def _misfit(
    moved: State, reweighted: Array, slope: Array, cells: tuple[Array, Array], size: int, by_chance: float
) -> tuple[float, Array]:
    """How the moved events and the reweighted nominal differ, beyond what a change of ν would mend.

    Args:
        cells: Those of the nominal events and of the moved ones, among `size`.

    Returns:
        The χ² that this adds to data, or 0 where it is too small to see; and each cell's squared pull.
    """
    (cell, new), count = cells, len(cells[0])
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
    added = float(((residual**2 - noise) / fluctuation).sum())
    return added * bool(chance < by_chance and added > _VISIBLE), pulls


def fine_edges(values: Array, bins: int = _BINS) -> Array:
    """Bins of equal content, halved again and again towards both ends, and a bin beyond each."""
    ordered, last = np.sort(values), len(values) - 1
    width = max(len(values) // bins, 4)
    ends = 2 ** np.arange(int(np.log2(width)) + 1) - 1
    ranks = np.concatenate([ends, np.arange(width, last - width // 2, width), last - ends]).clip(0, last)
    return np.unique(np.append(ordered[ranks], np.nextafter(ordered[0], -np.inf)))

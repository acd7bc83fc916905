"""A variation that moves events, continued to any ν.

An event goes in a straight line through its varied copy, so peaks, thresholds and edges move as they do in
the samples. The selection is not known. A cut on a column shows as a gap into which events vanish, and is
applied again. For any other cut, the events that cross it in one σ are taken to cross in each further σ too.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from hepgof.inputs.sample import weights_of
from hepgof.inputs.simulation import Side, Simulation
from hepgof.model.events.morphing import loops
from hepgof.model.events.morphing.cuts import Cut, find_cuts
from hepgof.model.events.morphing.effects import Effect, State
from hepgof.numerics.scaling import Scaling
from hepgof.types import Array

_NEIGHBOURS = 8  # that share the loss of an event, or show how far events move around it
_MOST_COORDINATES = 8  # in which neighbours are sought; a k-d tree is slow in more
_MOVED_COUNT = 3  # times as much as other columns in that distance, since shifts mostly follow their value
_STEPS = 5  # of one σ each, as far as events are moved
_JUMP = 30  # times the median shift: an event that goes further has changed its objects, and is a new one
_DISCRETE = 20  # values, as in `Scaling`; a count cannot move by a fraction
_COHERENT = 0.5  # correlation of neighbours' shifts, below which they are a smearing and have no mirror image


@dataclass(frozen=True, eq=False)
class Entrants:
    """Events that are selected at one side only. At a times that shift, a times as many have entered."""

    x: Array
    weights: Array
    row: Array  # the nearest nominal event
    drift: Array  # of the moved columns, for each unit of a
    growth: Array  # of the log weight, where the spectrum goes on rising or falling beyond the cut


@dataclass(frozen=True, eq=False)
class Way:
    """Where the nominal's events go on one side of ν = 0."""

    shift: Array  # (N, moved columns)
    gain: Array  # the relative change of the weight
    losses: Array  # (0 or 5, N): the share of the weight that other cuts take in each unit of the shift
    entrants: Entrants

    @cached_property
    def reweights(self) -> bool:
        """Whether it has any gain or loss."""
        return bool(len(self.losses) or self.gain.any())


@dataclass(frozen=True, eq=False)
class Flow(Effect):
    """Paired events, moved along their own shifts."""

    columns: Array
    ways: dict[int, Way]
    cuts: tuple[Cut, ...]
    slots: dict[int, slice]  # where each way's entrants stand in a `State`

    @property
    def moved(self) -> Array:
        return self.columns

    def apply(self, state: State, t: float) -> None:
        sign, a, row = 1 if t > 0 else -1, abs(t), state.row
        way, slot = self.ways[sign], self.slots[sign]
        if way.reweights:
            lost = np.clip(a - np.arange(len(way.losses)), 0, 1).astype(np.float32) @ way.losses
            state.weights *= (np.maximum(1 + a * way.gain, 0) * np.maximum(1 - lost, 0))[row]
        loops.move(state.x, row, self.columns, way.shift, a)
        entrants = way.entrants
        state.x[slot] = entrants.x
        state.x[slot, self.columns] += (a - 1) * entrants.drift
        state.weights[slot] = a * entrants.weights * np.exp((a - 1) * entrants.growth)
        for cut in self.cuts:
            loops.cut_moved(state.x, state.weights, row, way.shift, cut.column, cut.low, cut.high)


def without_jumps(simulation: Simulation, side: Side) -> Side:
    """The side with those pairs undone that differ in a discrete column, or by far more than the others."""
    if side.added is None or side.partner is None:
        return side
    paired, partner = np.flatnonzero(side.partner >= 0), side.partner.copy()
    x = simulation.sample.values
    for j, change in _changes(x, side.added.values, partner).items():
        size, probe = np.abs(change), x[:: 1 + len(x) // 2000, j]
        if len(np.unique(probe)) <= min(_DISCRETE, len(probe) / 2):
            partner[paired[size > 0]] = -1
        else:
            far = size > _JUMP * np.median(size[size > 0])
            if far.any():
                relative = size / np.maximum(np.abs(x[side.partner[paired], j]), 1e-300)
                partner[paired[far & (relative > _JUMP * np.median(relative[size > 0]))]] = -1
    return replace(side, partner=partner)


def _changes(nominal: Array, varied: Array, partner: Array) -> dict[int, Array]:
    """How the varied events that have a partner differ from it, in each column where any does."""
    paired = np.flatnonzero(partner >= 0)
    rows = partner[paired]
    columns = np.flatnonzero(loops.differing(nominal, rows, varied, paired)).tolist()
    return {j: varied[:, j][paired] - nominal[:, j][rows] for j in columns}


class FlowBuilder:
    """Makes the flow of the nominal's `rows`, a mask, from sides that hold only their processes."""

    def __init__(self, simulation: Simulation, rows: Array, sides: dict[int, Side]) -> None:
        self.x, self.weights, self.process = simulation.sample.values, simulation.weights, simulation.process
        self.rows, self.sides = rows, sides
        self.present: dict[int, Array] = {}
        self.gains: dict[int, Array] = {}
        self.entered: dict[int, tuple[Array, Array, Array]] = {}
        changes = {sign: self._read(sign, side) for sign, side in sides.items()}
        self.columns = np.array(sorted({j for _, change in changes.values() for j in change}), np.intp)
        self.shifts = {sign: np.zeros((len(self.x), len(self.columns))) for sign in sides}
        for sign, (paired, change) in changes.items():
            for k, j in enumerate(self.columns.tolist()):
                self.shifts[sign][:, k][paired] = change.get(j, 0)

    def is_smearing(self) -> bool:
        """Whether it has one side only, and that moves neighbouring events in unrelated directions."""
        if len(self.sides) > 1 or not len(self.columns):
            return False
        ((sign, shift),) = self.shifts.items()
        probe = np.flatnonzero(shift.any(axis=1))
        probe = probe[:: 1 + len(probe) // 1000]
        near = self._nearest(self.x[probe], self.process[probe])[:, 1]
        own, other = np.sign(shift[probe]), np.sign(shift[near]) * self.present[sign][near, None]
        return bool(len(probe) > 50 and (own * other).sum() < _COHERENT * np.abs(own * other).sum())

    def build(self, parameter: int, at: float, first_slot: int) -> Flow:
        """The flow, whose entrants stand in a `State` from `first_slot` on."""
        leavers = {sign: np.flatnonzero(self.rows & ~present) for sign, present in self.present.items()}
        for sign, rows in leavers.items():
            self._guess_shifts(sign, rows)
        near = {sign: self._nearest(x, process) for sign, (x, _, process) in self.entered.items()}
        cuts = self._cuts(leavers, near)
        ways = {sign: self._way(sign, leavers[sign], near[sign], cuts) for sign in self.sides}
        if len(ways) == 1:
            (sign,) = ways
            ways[-sign] = self._mirrored(sign, leavers[sign], near[sign], cuts)
        ends = first_slot + np.cumsum([0, *(len(way.entrants.x) for way in ways.values())])
        slots = {sign: slice(int(ends[k]), int(ends[k + 1])) for k, sign in enumerate(ways)}
        return Flow(parameter, at, self.columns, ways, tuple(cuts), slots)

    def _read(self, sign: int, side: Side) -> tuple[Array, dict[int, Array]]:
        """Note who is present and who enters. It returns the paired rows, and how they change."""
        added, partner, process = side.added, side.partner, side.process
        weights, present = side.weights.copy(), side.weights != 0
        if added is None or partner is None or process is None:
            x, own, partner, process = self.x[:0], self.weights[:0], self.process[:0], self.process[:0]
        else:
            x, own = added.values, weights_of(added)
        paired = partner >= 0
        weights[partner[paired]], present[partner[paired]] = own[paired], True
        self.present[sign] = present = present | (self.weights == 0)
        self.gains[sign] = (weights - self.weights) / np.where(self.weights != 0, self.weights, np.inf)
        self.gains[sign] *= self.rows & present
        paired |= ~np.isin(process, self.process[self.rows])
        self.entered[sign] = x[~paired], own[~paired], process[~paired]
        return partner[partner >= 0], _changes(self.x, x, partner)

    def _guess_shifts(self, sign: int, leavers: Array) -> None:
        """A lost event's shift is opposite to its own on the other side, or else like a neighbour's."""
        shift, present = self.shifts[sign], self.present[sign]
        if -sign in self.sides:
            known = self.present[-sign][leavers] & self.shifts[-sign][leavers].any(axis=1)
            shift[leavers[known]], leavers = -self.shifts[-sign][leavers[known]], leavers[~known]
        if len(leavers) and (stayed := self.rows & present).any():
            near = self._search(stayed)(self.x[leavers], self.process[leavers], 1)
            shift[leavers] = shift[near[:, 0]]

    def _cuts(self, leavers: dict[int, Array], near: dict[int, Array]) -> list[Cut]:
        cuts = []
        for k, j in enumerate(self.columns):
            selected, lost = [self.x[:, j]], []
            for sign, shift in self.shifts.items():
                ends, entered = self.x[:, j] + shift[:, k], self.entered[sign][0][:, j]
                selected += [ends[self.rows & self.present[sign]], entered]
                lost += [ends[leavers[sign]], entered - shift[near[sign][:, 0], k]]
            cuts += find_cuts(int(j), np.concatenate(selected), np.concatenate(lost))
        return cuts

    def _way(self, sign: int, leavers: Array, near: Array, cuts: list[Cut]) -> Way:
        shift, (x, weights, _) = self.shifts[sign], self.entered[sign]
        around = self._nearest(self.x[leavers], self.process[leavers])
        hidden = np.ones(len(leavers), bool)
        for cut, k, depth, slab in self._at_cuts(self.x[leavers], shift[around], cuts):
            crossed = leavers[slab != 0]  # a guessed shift may fall short of the cut that the event did cross
            depth = depth[slab != 0]
            shift[crossed, k] = -np.copysign(
                np.maximum(np.abs(shift[crossed, k]), 1.001 * np.abs(depth)), depth
            )
            ends = self.x[crossed]
            ends[:, cut.column] += shift[crossed, k]
            hidden[slab != 0] &= ~cut.holds(ends)
        gone = leavers[hidden]
        losses = self._losses(
            self.x[gone], self.weights[gone], gone, shift[gone], self.rows & self.present[sign], 1
        )
        losses[:1, gone] = 1
        return Way(shift, self.gains[sign], losses, self._entrants(x, weights, near, shift, cuts))

    def _mirrored(self, sign: int, leavers: Array, near: Array, cuts: list[Cut]) -> Way:
        """The other side: as many enter as left on this one, and the reverse."""
        shift, (x, weights, _) = -self.shifts[sign], self.entered[sign]
        hidden = np.ones(len(x), bool)
        for _, _, _, slab in self._at_cuts(x, shift[near], cuts):
            hidden &= slab == 0
        like = near[hidden, 0]
        losses = self._losses(x[hidden], weights[hidden], like, shift[like], self.rows, 0)
        around = self._nearest(self.x[leavers], self.process[leavers])
        entrants = self._entrants(self.x[leavers], self.weights[leavers], around, shift, cuts)
        gain = 1 / np.maximum(1 + self.gains[sign], 0.1) - 1
        return Way(shift, gain, losses, entrants)

    def _entrants(self, x: Array, weights: Array, near: Array, shift: Array, cuts: list[Cut]) -> Entrants:
        """Those that crossed a cut on a column fill the slab that the nominal's events leave behind them."""
        drift, growth = shift[near[:, 0]], np.zeros(len(x))
        for cut, k, depth, slab in self._at_cuts(x, shift[near], cuts):
            drift[slab != 0, k] = depth[slab != 0]
            for own in (slab > 0, slab < 0):
                if own.any():
                    slope = cut.slope(self.x[self.rows], self.weights[self.rows], float(np.median(slab[own])))
                    growth[own] = np.clip(slope * np.maximum(np.abs(slab) - np.abs(depth), 0)[own], -1, 1)
        return Entrants(x, weights, near[:, 0], drift, growth)

    def _at_cuts(self, x: Array, around: Array, cuts: list[Cut]) -> list[tuple[Cut, int, Array, Array]]:
        """For each cut: its place among the moved columns, each event's depth, and the local shift's size.

        That size has the sign of the depth, and is 0 for events too far away to have crossed.
        """
        found = []
        for cut in cuts:
            k, depth = int(np.searchsorted(self.columns, cut.column)), cut.depth(x)
            sizes, side = np.abs(around[:, :, k]), np.where(x[:, cut.column] >= cut.high, 1, -1)
            slab = side * sizes.mean(axis=1) * (np.abs(depth) <= 1.2 * sizes.max(axis=1))
            found.append((cut, k, np.copysign(depth, side), slab))
        return found

    def _losses(
        self, x: Array, weights: Array, like: Array, shift: Array, takers: Array, first: int
    ) -> Array:
        """Events at `x` cross a cut in the first step. In each later one, those a shift further back do.

        The nearest of the `takers` give up that weight between them, from the step `first` on.
        """
        losses = np.zeros((_STEPS if len(x) else 0, len(self.x)), np.float32)
        search = self._search(takers) if len(x) and takers.any() else None
        for step in range(first, _STEPS):
            if search is not None:
                back = x.copy()
                back[:, self.columns] -= step * shift
                near = search(back, self.process[like], _NEIGHBOURS)
                shares = weights / np.maximum(np.abs(self.weights[near]).sum(axis=1), 1e-300)
                np.add.at(losses[step], near, shares[:, None] * np.sign(self.weights[near]))
        return losses

    def _nearest(self, x: Array, process: Array) -> Array:
        return self._among_all(x, process, _NEIGHBOURS) if len(x) else np.empty((0, _NEIGHBOURS), np.intp)

    @cached_property
    def _among_all(self) -> "_Search":
        return self._search(self.rows)

    def _search(self, among: Array) -> "_Search":
        columns = np.append(self.columns, np.setdiff1d(np.arange(self.x.shape[1]), self.columns))
        return _Search(
            self.x, self.process, np.flatnonzero(among), columns[:_MOST_COORDINATES], len(self.columns)
        )


class _Search:
    """The nearest of some nominal rows, within each process as far as it has any."""

    def __init__(self, x: Array, process: Array, rows: Array, columns: Array, moved: int) -> None:
        self.rows, self.columns = rows, columns
        self.scaling = Scaling.of(x[rows[:: 1 + len(rows) // 5000]][:, columns])
        self.counts = np.where(np.arange(len(columns)) < moved, _MOVED_COUNT, 1)
        self.process = process[rows]
        self.tree = KDTree(self._places(x[rows], self.process), balanced_tree=False, compact_nodes=False)

    def __call__(self, x: Array, process: Array, count: int) -> Array:
        near = self.tree.query(self._places(x, process), np.arange(1, count + 1), eps=0.5)[1]
        near = np.where(near < len(self.rows), near, near[:, :1])
        return self.rows[np.where(self.process[near] == process[:, None], near, near[:, :1])]

    def _places(self, x: Array, process: Array) -> Array:
        return np.column_stack([self.scaling(x[:, self.columns]) * self.counts, 1e4 * process])

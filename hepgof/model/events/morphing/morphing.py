"""The simulation at any ν, with each variation in the most exact form that its samples allow.

| the variation | becomes |
|---|---|
| a normalisation | a factor on each process |
| the same events with other weights | `Reweighting` |
| the same events, moved | `Flow` |
| other events | a `Flow` for a scale or an offset that they show, and a `Learned` ratio for the rest |
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hepgof.inputs.sample import Sample, join, weights_of
from hepgof.inputs.simulation import Side, Simulation, Variation
from hepgof.model.events.morphing.affine import stretched
from hepgof.model.events.morphing.effects import Effect, Learned, Reweighting, State
from hepgof.model.events.morphing.flow import Flow, FlowBuilder, without_jumps
from hepgof.model.events.morphing.learning import Learner
from hepgof.model.events.morphing.memory import Memory
from hepgof.numerics.neighbourhoods import effective_size
from hepgof.progress import step_done
from hepgof.types import Array

_EVENTS_PER_FUNCTION = 25  # that a process needs for lines and squares of its own; else all are reweighted


@dataclass(frozen=True)
class _Lessons:
    """What the unpaired variations share while they are learned."""

    learners: dict[bytes, Learner]  # by the processes that they vary
    memory: Memory


class Morphing:
    """The effects of the parameters `names` on a simulation, whose events stand for `yields` data events.

    Attributes:
        rates: (parameters, processes): the logarithm of the factor on each process, for one σ.
        checks: By name, how well a `Learned` ratio describes held-out events.
        learned: The reference's, in which each `Memory` lies.
    """

    def __init__(
        self, simulation: Simulation, yields: Array, names: Sequence[str], learned: dict[str, Any]
    ) -> None:
        self.simulation, self.yields, self.names = simulation, yields, tuple(names)
        self.rates = np.zeros((len(names), len(simulation.processes)))
        self.effects: list[Effect] = []
        self.checks: dict[str, dict[str, Any]] = {}
        self.nominal = State(simulation.sample.values, simulation.weights, np.arange(len(yields)))
        self.learned = learned
        lessons = _Lessons({}, Memory(learned, "unpaired"))
        for name, norm in simulation.norms:
            self.rates[names.index(name)] += norm
        for variation in simulation.variations:
            if variation.exponent is None:
                self._add(variation, lessons)
                step_done()
            else:
                self.rates[names.index(variation.name), simulation.process] += variation.exponent
        self.effects.sort(key=lambda effect: not len(effect.moved))  # entrants are then reweighted too

    def at(self, nu: Array, rates_at: Array | None = None) -> State:
        """The events at `nu`, or with the normalisations at `rates_at` instead."""
        state = self.changed(self.nominal, nu)
        exponents = (nu if rates_at is None else rates_at) @ self.rates
        if exponents.any():
            state.weights *= np.exp(exponents)[self.simulation.process[state.row]]
        return state

    def changed(self, state: State, nu: Array) -> State:
        """A copy of `state` after the effects, other than normalisations, of parameters that are not 0."""
        effects = [effect for effect in self.effects if nu[effect.parameter]]
        state = state.copy(any(len(effect.moved) for effect in effects))
        for effect in effects:
            effect.apply(state, nu[effect.parameter] / effect.at)
        return state

    def moved(self, parameter: int) -> Array:
        """The columns that a parameter moves."""
        own = [effect.moved for effect in self.effects if effect.parameter == parameter]
        return np.unique(np.concatenate([np.empty(0, np.intp), *own]))

    @cached_property
    def moving(self) -> Array:
        """Which parameters move events."""
        return np.array([len(self.moved(k)) > 0 for k in range(len(self.names))], bool)

    @cached_property
    def reach(self) -> Array:
        """For each parameter, the least ν at which it has a varied sample; infinite if it has none."""
        reach = np.full(len(self.names), np.inf)
        for effect in self.effects:
            reach[effect.parameter] = min(reach[effect.parameter], effect.at)
        return reach

    def _add(self, variation: Variation, lessons: _Lessons) -> None:
        simulation, k = self.simulation, self.names.index(variation.name)
        sides = {sign: without_jumps(simulation, side) for sign, side in variation.sides.items()}
        sizes = np.bincount(simulation.process, minlength=len(simulation.processes))
        replaced, unpaired = np.zeros((2, len(sizes)), bool)
        for side in sides.values():
            if side.process is not None and side.partner is not None:
                added, pairs = (np.bincount(side.process, w, len(sizes)) for w in (None, side.partner >= 0))
                replaced |= added > 0
                unpaired |= (added > 0) & (2 * pairs <= np.minimum(added, sizes))
        weights = {sign: self._part(side, ~replaced).weights for sign, side in sides.items()}
        if any((side != simulation.weights).any() for side in weights.values()):
            self.effects.append(Reweighting.of(k, variation.at, simulation.weights, weights))
        if (paired := replaced & ~unpaired).any():
            parts = {sign: self._part(side, paired) for sign, side in sides.items()}
            builder = FlowBuilder(simulation, paired[simulation.process], parts)
            if builder.is_smearing():
                unpaired = replaced
            else:
                self._add_flow(builder, k, variation.at)
        if unpaired.any():
            parts = {sign: self._part(side, unpaired) for sign, side in variation.sides.items()}
            self._learn(
                replace(variation, sides=self._less_stretch(k, variation.at, parts, unpaired)),
                unpaired,
                lessons,
            )

    def _part(self, side: Side, processes: Array) -> Side:
        """The side with only these processes varied."""
        weights = np.where(processes[self.simulation.process], side.weights, self.simulation.weights)
        if side.added is None or side.process is None or side.partner is None:
            return Side(weights)
        own = processes[side.process]
        if own.all():
            return replace(side, weights=weights)
        return (
            Side(weights, side.added[own], side.partner[own], side.process[own])
            if own.any()
            else Side(weights)
        )

    def _add_flow(self, builder: FlowBuilder, parameter: int, at: float) -> Flow:
        flow, state = builder.build(parameter, at, len(self.nominal.row)), self.nominal
        entrants = [way.entrants for way in flow.ways.values()]
        if count := sum(len(part.x) for part in entrants):
            self.nominal = State(
                np.concatenate([state.x, *(part.x for part in entrants)]),
                np.append(state.weights, np.zeros(count)),
                np.concatenate([state.row, *(part.row for part in entrants)]),
            )
        self.effects.append(flow)
        return flow

    def _less_stretch(
        self, parameter: int, at: float, sides: dict[int, Side], processes: Array
    ) -> dict[int, Side]:
        """Add the flow of any scales and offsets that unpaired sides show. It returns what that leaves."""
        simulation, x, weights = self.simulation, self.simulation.sample.values, self.simulation.weights
        parts: dict[int, list[tuple[Sample, Array, Array]]] = {sign: [] for sign in sides}
        moved = np.zeros(len(weights), bool)
        for p in np.flatnonzero(processes):
            rows, found = np.flatnonzero(simulation.process == p), {}
            for sign, side in sides.items():
                if side.added is not None:
                    own = side.added[side.process == p]
                    if (fit := stretched(x[rows], weights[rows], own.values, weights_of(own))) is not None:
                        found[sign] = own, *fit
            if len(found) == len(sides):
                moved[rows] = True
                for sign, (own, ends, stay, entered) in found.items():
                    events = join([Sample(ends[stay], weights[rows[stay]]), own[entered]])
                    partner = np.append(rows[stay], np.full(entered.sum(), -1))
                    parts[sign].append((events, partner, np.full(len(events), p)))
        if not moved.any():
            return sides
        stretches, left = {}, {}
        for sign, side in sides.items():
            assert side.added is not None and side.partner is not None
            samples, partners, owners = zip(*parts[sign], strict=True)
            stretch = stretches[sign] = Side(
                weights * ~moved, join(samples), np.concatenate(partners), np.concatenate(owners)
            )
            assert stretch.added is not None and stretch.partner is not None
            added = join([side.added, Sample(stretch.added, -weights_of(stretch.added))])
            left[sign] = Side(side.weights + weights * moved, added, np.append(side.partner, stretch.partner))
        self._add_flow(FlowBuilder(simulation, moved, stretches), parameter, at)
        return left

    def _learn(self, variation: Variation, processes: Array, lessons: _Lessons) -> None:
        simulation, x = self.simulation, self.simulation.sample.values
        weights = simulation.weights * processes[simulation.process]
        totals = {
            sign: side.total - (simulation.weights - weights).sum() for sign, side in variation.sides.items()
        }
        if effective_size(weights) < _EVENTS_PER_FUNCTION * (1 + 2 * x.shape[1]) or min(totals.values()) <= 0:
            processes, weights = np.ones_like(processes), simulation.weights
            totals = {sign: side.total for sign, side in variation.sides.items()}
        rows = np.flatnonzero(processes[simulation.process])
        if (key := processes.tobytes()) not in lessons.learners:
            lessons.learners[key] = Learner(x[rows], weights[rows], self.yields[rows])
        learner, sides = lessons.learners[key], {}
        for sign, side in variation.sides.items():
            partner = (
                None
                if side.partner is None
                else np.where(side.partner < 0, -1, np.searchsorted(rows, side.partner))
            )
            sides[sign] = Side(side.weights[rows], side.added, partner)
        coefficients, variances, check = lessons.memory(
            f"{variation.name} {len(self.effects)}", lambda: learner.fit(sides, doubtful=True)
        )
        parts = np.zeros((2, len(x)))
        parts[:, rows] = coefficients @ learner.functions.T
        logs = {sign: np.log(total / weights.sum()) for sign, total in totals.items()}
        up, down = (logs[sign] if sign in logs else -logs[-sign] for sign in (1, -1))
        k, stated = self.names.index(variation.name), np.array([up - down, up + down]) / 2
        self.effects.append(
            Learned(k, variation.at, parts, weights, stated, processes, learner.basis, variances)
        )
        self.checks[variation.name] = min(
            check, self.checks.get(variation.name, check), key=lambda c: c["pvalue"]
        )

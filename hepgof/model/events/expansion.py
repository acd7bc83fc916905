"""The simulation at one value of the nuisances, and how its density responds to them near there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.sample import Sample
from hepgof.inputs.simulation import Side
from hepgof.lazy import DropsCaches
from hepgof.model.events.mixture import Mixture
from hepgof.model.events.morphing.effects import State
from hepgof.model.events.morphing.learning import Learner
from hepgof.model.events.morphing.memory import Memory
from hepgof.model.events.morphing.morphing import Morphing
from hepgof.model.events.pool import Pool
from hepgof.model.response import Response, constant
from hepgof.numerics.scaling import Scaling
from hepgof.progress import stage
from hepgof.types import Array


@dataclass(frozen=True, eq=False)
class Expansion(DropsCaches):
    """The `response` counts the parameters from `origin`, and has a last one if only the shape is tested."""

    morphing: Morphing
    origin: Array
    pool: Pool
    rows: Array  # of the pool's events in the morphing's states
    response: Response

    @classmethod
    def nominal(cls, morphing: Morphing, pool: Pool, floating: bool, memory: Memory) -> "Expansion":
        """At ν = 0, with the parabola through the ends of each variation."""
        origin, rows = np.zeros(len(morphing.names)), np.arange(len(pool))
        return cls(
            morphing, origin, pool, rows, _response(morphing, origin, pool, rows, None, floating, memory)
        )

    @classmethod
    def about(
        cls, morphing: Morphing, origin: Array, steps: Array, size: int | None, memory: Memory
    ) -> "Expansion":
        """At `origin`, with the slopes over `steps` on either side. A `size` fixes the yield."""
        state = morphing.at(origin)
        rows = np.flatnonzero(state.weights)
        if not (total := state.weights.sum()) > 0:
            name = morphing.names[int(np.abs(origin).argmax())]
            raise HepgofError(
                f"the data pull {name!r} to {origin[morphing.names.index(name)]:.1f}σ, where the "
                "prediction has no events; check its variation, or give it a tighter constraint"
            )
        weights = state.weights[rows] * (size / total if size else 1)
        pool = Pool.of(state.x[rows], weights, morphing.simulation.process[state.row[rows]])
        with stage("Taking the simulation to the fit", int(np.isfinite(morphing.reach).sum())):
            response = _response(morphing, origin, pool, rows, steps, bool(size), memory)
        return cls(morphing, origin, pool, rows, response)

    @cached_property
    def columns(self) -> Array:
        """The response's columns at the pool's events."""
        return self.response.columns(self.pool.x)

    def own_slopes(self, parameter: int, step: float) -> Array:
        """The slope of each event's own log yield, in a parameter that moves none."""
        morphing, pool = self.morphing, self.pool
        slopes = morphing.rates[parameter, pool.process]
        if np.isfinite(morphing.reach[parameter]):
            sides = _Sides(morphing, self.origin, pool, self.rows)(parameter, step)
            change = pool.yields_of(sides[1].weights) - pool.yields_of(sides[-1].weights)
            slopes = slopes + change / np.where(pool.yields > 0, 2 * step * pool.yields, np.inf)
        return slopes


def _response(
    morphing: Morphing,
    origin: Array,
    pool: Pool,
    rows: Array,
    steps: Array | None,
    floating: bool,
    memory: Memory,
) -> Response:
    """δ of a normalisation is its known factor times its processes' share at x. The others' are learned."""
    count, size = len(origin), len(origin) + floating
    reach = morphing.reach
    learner = Learner(pool.x, pool.weights, pool.yields) if np.isfinite(reach).any() else None
    matrix = np.zeros((len(learner.basis.family) if learner else 1, 2 * size))
    matrix[0, count:size] = 1
    checks: dict[str, Any] = {}
    sides = _Sides(morphing, origin, pool, rows)

    def learn(k: int) -> tuple[Array, dict[str, Any] | None]:
        assert learner is not None
        if steps is not None:
            return np.outer(learner.slope(sides(k, steps[k])), [1 / steps[k], 0]), None
        parts, _, check = learner.fit(sides(k, reach[k]))
        return parts.T * [1 / reach[k], 2 / reach[k] ** 2], check

    shapes = {k: name for k, name in enumerate(morphing.names) if np.isfinite(reach[k])}
    for k, (columns, check) in memory.each(shapes, learn).items():
        matrix[:, [k, size + k]] = columns
        checks |= {shapes[k]: check} if check else {}
    curved = np.flatnonzero(np.abs(matrix[:, size:]).max(axis=0, initial=0) > 1e-6)
    matrix = matrix[:, [*range(size), *(size + curved)]]
    functions: Callable[[Array], Array] = constant
    if learner:  # the constant, then each column, so that an event costs one small product
        functions = learner.basis.combined(np.hstack([np.eye(len(matrix), 1), matrix]))
        matrix = np.eye(matrix.shape[1] + 1, matrix.shape[1], -1)
    simulated = np.unique(pool.process[pool.yields > 0])
    factors, kind = np.unique(morphing.rates[:, simulated], axis=1, return_inverse=True)
    if factors.shape[1] == 1:
        matrix[0, :count] += factors[:, 0]
    elif count:
        live = np.flatnonzero(pool.yields > 0)
        group = kind[np.searchsorted(simulated, pool.process[live])]
        functions = _WithShares(functions, _mixture(pool.x[live], pool.yields[live], group))
        matrix = np.vstack([matrix, np.pad(factors.T, ((0, 0), (0, matrix.shape[1] - count)))])
    return Response(functions, matrix, curved, checks)


@dataclass(frozen=True, eq=False)
class _Sides:
    """The pool's events with one parameter a step up and down, and the normalisations left as they are."""

    morphing: Morphing
    origin: Array
    pool: Pool
    rows: Array

    def __call__(self, k: int, step: float) -> dict[int, Side]:
        unit = np.eye(len(self.origin))[k]
        if self.morphing.moving[k]:
            return {sign: self._moved(k, self.origin + sign * step * unit) for sign in (1, -1)}
        here, *ends = (
            self.morphing.changed(self._entered, unit * (self.origin + s)).weights[self.rows]
            for s in (0, step, -step)
        )
        others = np.divide(self.pool.weights, here, out=np.ones(len(here)), where=here != 0)
        return {sign: Side(end * others) for sign, end in zip((1, -1), ends, strict=True)}

    def _moved(self, k: int, nu: Array) -> Side:
        state, rows = self.morphing.at(nu, self.origin), self.rows
        stays = np.zeros(len(state.row), bool)
        stays[rows] = np.all(
            [state.x[:, j][rows] == self.pool.x[:, j] for j in self.morphing.moved(k)], axis=0
        )
        added, weights = np.flatnonzero(~stays & (state.weights != 0)), state.weights * self._scale
        events = Sample(state.x.take(added, axis=0), weights[added])
        return Side((weights * stays)[rows], events, self._partner[added])

    @cached_property
    def _entered(self) -> State:
        nominal = self.morphing.nominal
        own = np.arange(len(nominal.row)) == nominal.row
        return State(nominal.x, np.where(own, nominal.weights, 1), nominal.row)

    @cached_property
    def _scale(self) -> float:
        return float(self.pool.weights.sum() / self.morphing.at(self.origin).weights.sum())

    @cached_property
    def _partner(self) -> Array:
        partner = np.full(len(self.morphing.nominal.row), -1)
        partner[self.rows] = np.arange(len(self.rows))
        return partner


def _mixture(x: Array, yields: Array, group: Array) -> Mixture:
    mixture = Mixture.of(Scaling.of(x[:: 1 + len(x) // 20_000]), x, yields, group)
    heavy = yields * 2000 / yields.sum()  # a systematic sample of at most 2000 events stands for all
    some = np.flatnonzero(counts := np.diff(np.floor(heavy.cumsum() + 0.5), prepend=0))
    return mixture.matched(mixture.densities(x[some])[0], counts[some], np.bincount(group, yields))


@dataclass(frozen=True, eq=False)
class _WithShares:
    """Some functions, then the share of each group of processes."""

    functions: Callable[[Array], Array]
    mixture: Mixture

    def __call__(self, x: Array) -> Array:
        return np.hstack([self.functions(x), self.mixture(x).astype(np.float32)])

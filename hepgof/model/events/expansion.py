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
from hepgof.model.events.morphing.morphing import Morphing
from hepgof.model.events.pool import Pool
from hepgof.model.response import Response, constant
from hepgof.numerics.scaling import Scaling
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
    def nominal(cls, morphing: Morphing, pool: Pool, floating: bool) -> "Expansion":
        """At ν = 0, with the parabola through the ends of each variation."""
        origin, rows = np.zeros(len(morphing.names)), np.arange(len(pool))
        return cls(morphing, origin, pool, rows, _response(morphing, origin, pool, rows, None, floating))

    @classmethod
    def about(cls, morphing: Morphing, origin: Array, steps: Array, size: int | None) -> "Expansion":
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
        return cls(morphing, origin, pool, rows, _response(morphing, origin, pool, rows, steps, bool(size)))

    @cached_property
    def columns(self) -> Array:
        """The response's columns at the pool's events."""
        return self.response.columns(self.pool.x)

    def own_slopes(self, parameter: int, step: float) -> Array:
        """The slope of each event's own log yield, in a parameter that moves none."""
        morphing, pool = self.morphing, self.pool
        slopes = morphing.rates[parameter, pool.process]
        if np.isfinite(morphing.reach[parameter]):
            sides = _sides(morphing, self.origin, pool, self.rows, parameter, step)
            change = pool.yields_of(sides[1].weights) - pool.yields_of(sides[-1].weights)
            slopes = slopes + change / np.where(pool.yields > 0, 2 * step * pool.yields, np.inf)
        return slopes


def _response(
    morphing: Morphing, origin: Array, pool: Pool, rows: Array, steps: Array | None, floating: bool
) -> Response:
    """δ of a normalisation is its known factor times its processes' share at x. The others' are learned."""
    count, size = len(origin), len(origin) + floating
    reach = morphing.reach
    learner = Learner(pool.x, pool.weights, pool.yields) if np.isfinite(reach).any() else None
    matrix = np.zeros((len(learner.basis.family) if learner else 1, 2 * size))
    matrix[0, count:size] = 1
    checks: dict[str, Any] = {}
    for k in np.flatnonzero(np.isfinite(reach)).tolist():
        assert learner is not None
        step = reach[k] if steps is None else steps[k]
        sides = _sides(morphing, origin, pool, rows, k, step)
        if steps is not None:
            matrix[:, k] = learner.slope(sides) / step
        else:
            parts, _, checks[morphing.names[k]] = learner.fit(sides)
            matrix[:, [k, size + k]] = parts.T * [1 / step, 2 / step**2]
    curved = np.flatnonzero(np.abs(matrix[:, size:]).max(axis=0, initial=0) > 1e-6)
    used = np.flatnonzero(matrix.any(axis=1) | (np.arange(len(matrix)) == 0))
    matrix = matrix[np.ix_(used, [*range(size), *(size + curved)])]
    functions: Callable[[Array], Array] = learner.basis.only(used) if learner else constant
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


def _sides(
    morphing: Morphing, origin: Array, pool: Pool, rows: Array, k: int, step: float
) -> dict[int, Side]:
    """The pool's events with parameter k one step up and down, and the normalisations left as they are."""
    unit = np.eye(len(origin))[k]
    if not len(morphing.moved(k)):
        nominal = morphing.nominal
        entered = State(
            nominal.x, np.where(np.arange(len(nominal.row)) == nominal.row, nominal.weights, 1), nominal.row
        )
        here, *ends = (morphing.changed(entered, unit * (origin + s)).weights[rows] for s in (0, step, -step))
        others = np.divide(pool.weights, here, out=np.ones(len(rows)), where=here != 0)
        return {sign: Side(end * others) for sign, end in zip((1, -1), ends, strict=True)}
    scale, sides = pool.weights.sum() / morphing.at(origin).weights.sum(), {}
    for sign in (1, -1):
        state = morphing.at(origin + sign * step * unit, origin)
        partner = np.full(len(state.row), -1)
        partner[rows] = np.arange(len(rows))
        stays, columns = np.zeros(len(state.row), bool), morphing.moved(k)
        stays[rows] = (state.x[rows[:, None], columns] == pool.x[:, columns]).all(axis=1)
        added = np.flatnonzero(~stays & (state.weights != 0))
        weights = state.weights * scale
        sides[sign] = Side((weights * stays)[rows], Sample(state.x[added], weights[added]), partner[added])
    return sides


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

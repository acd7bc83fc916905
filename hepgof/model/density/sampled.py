"""A density as a fixed sample of events, for the methods that learn from events."""

from dataclasses import dataclass, replace

import numpy as np

from hepgof.inputs.nuisance import Nuisance
from hepgof.inputs.reference import Reference
from hepgof.inputs.sample import Sample
from hepgof.model.base import Batch
from hepgof.model.density.base import Density
from hepgof.model.density.batch import DensityBatch
from hepgof.model.density.morphing import FLOOR, Morphing
from hepgof.model.events.batches import EventBatch
from hepgof.model.events.model import EventModel
from hepgof.model.events.points import EventPoints
from hepgof.model.response import Response
from hepgof.numerics.randomness import fixed_stream
from hepgof.types import Array

_LARGEST_LOG_RATIO = 10  # over one step; a support that moves would make it infinite
# A fit puts an edge on an event, whose ratio no sampled event comes near. Followed in full, that one event
# would draw the searches' fits on without end.
_LARGEST_AT_AN_EDGE = 0.3
# The log density's rise from an end's 1% quantile to its 0.01% one, above which the end is a pole. For
# x^(a - 1) the rise is (1 / a - 1) log 100, so this means a < 0.98; an exponential's is 0.01.
_POLE_RISE = 0.1


class SampledDensity(EventModel):
    """A density's events with the shape at its `center`, and their response to its parameters near there.

    Its own parameters count from that point. Toys come from the density and face this same sample, as the
    data do, so its fluctuation is in the null.
    """

    def __init__(self, model: Density) -> None:
        morphing, names = model.morphing, model.auxiliary.names
        self.origin = origin = _origin(model)
        # 20 times the data adds 5% to their variance; from 40,000 events on, time allows only 5 times.
        count = int(np.clip(20 * model.expected, 20_000, max(200_000, min(5 * model.expected, 5_000_000))))
        x = morphing.law.sample(fixed_stream("events of the density"), count, morphing.shape(origin[None])[0])
        total = float(model.yields(origin[None])[0])
        size = None if model.tests_rate else round(total)
        events = Reference(
            Sample(x, names=model.labels),
            expected=total if size is None else None,
            size=size,
            nuisances=[Nuisance(name, norm=0.0) for name in names],
            features=model.reference.features,
        )
        super().__init__(events, model.seed, exact=True, response=_response(model) if names else None)
        self.start, measured = model.center - origin, model.auxiliary.precision.any(axis=1)
        values = np.where(measured, model.auxiliary.values - origin, self.start)
        self.auxiliary = replace(model.auxiliary, values=values)


class SampledPoints(EventPoints):
    """The sample of a density. Every toy's events are `extra`."""

    model: SampledDensity

    def read(self, batch: Batch) -> EventBatch:
        if not isinstance(batch, DensityBatch):
            return super().read(batch)
        model, (events, constraint) = self.model, batch.recentred
        constraint = replace(constraint, center=constraint.center - model.origin)
        return replace(model.against(events, constraint, batch.toys), at=model.padded(model.start))


def misfit(model: Density, at: Array) -> float:
    """The χ² that the response's parabolas would leave in data whose parameters are truly `at`."""
    x, origin = model.quantile_sample(), _origin(model)
    exact = np.diff(model.morphing.log_density(x[None], np.stack([origin, at])), axis=0)[0]
    response = _response(model)
    nu = np.pad(at - origin, (0, response.size - len(at)))
    return float(model.expected * np.var(exact - response.log_ratio(x, nu)))


def _origin(model: Density) -> Array:
    """Normalisations are exact at any value, so they count from 0."""
    return np.where(model.morphing.shaping, model.center, 0)


@dataclass(frozen=True, eq=False)
class _LogRatios:
    """1, then the log ratio of the density at each of some parameter values to that at the first."""

    morphing: Morphing
    theta: Array
    largest: float

    @np.errstate(invalid="ignore")  # an event can round onto a pole
    def __call__(self, x: Array) -> Array:
        logs = self.morphing.log_density(x[None], self.theta)
        ratios = np.nan_to_num(logs - logs[0]).clip(-self.largest, self.largest)
        ratios[0] = 1
        return ratios.T.astype(np.float32)


@np.errstate(all="ignore")
def _moves_a_pole(model: Density) -> Array:
    """Which free parameters move an end of the support at which the density is infinite."""
    morphing, moves = model.morphing, np.zeros(len(model.center), bool)
    if not (morphing.free and model.moves_edge):
        return moves
    x = model.ppf(np.array([1e-2, 1 - 1e-2, 1e-4, 1 - 1e-4]))
    inner, outer = morphing.log_density(x[None, :, None], model.center[None]).reshape(2, 2)
    pole = ~(outer - inner < _POLE_RISE) | (outer <= FLOOR)  # the quantile may round to beyond the end
    moved = np.clip(model.center + np.diag(model.errors(model.center))[: morphing.free], *morphing.limits)
    own, *others = (morphing.law.support(p) for p in morphing.shape(np.vstack([model.center, moved])))
    moves[: morphing.free] = (np.not_equal(others, own) & pole).any(axis=1)
    return moves


def _response(model: Density) -> Response:
    """The parabola through the log density at two steps from the origin, for each parameter.

    A blind model steps by 1σ. Any other steps by the errors, the range over which the toys' fits scatter.
    No parabola describes the move of a pole. Such a parameter stays at the data's fit, to which each toy is
    taken from its own.
    """
    morphing, (low, high), origin = model.morphing, model.morphing.limits, _origin(model)
    curved = np.flatnonzero(morphing.shaping & ~_moves_a_pole(model))
    size = len(origin) + (not model.tests_rate)
    steps = np.ones(len(origin)) if model.blind else model.errors(model.center)
    matrix = np.zeros((1 + 2 * len(curved), size + len(curved)))
    matrix[0, : len(origin)] = morphing.norms * model.tests_rate
    matrix[0, len(origin) : size] = 1  # the free normalisation of a shape-only test
    theta = np.tile(origin, (len(matrix), 1))
    for c, k in enumerate(curved):
        room = np.array([high[k] - origin[k], low[k] - origin[k]])
        wider = room[np.abs(room).argmax()]
        step = min(steps[k], abs(wider) / 3)
        ends = step * (
            np.array([1, -1]) if np.abs(room).min() > 2 * step else np.sign(wider) * np.array([0.5, 1])
        )
        rows, targets = np.array([1 + 2 * c, 2 + 2 * c]), np.array([k, size + c])
        theta[rows, k] += ends
        weights = np.linalg.inv(np.column_stack([ends, ends**2 / 2])).T
        matrix[np.ix_(rows, targets)] = weights
        if morphing.extended:
            totals = morphing.law.total(morphing.shape(theta[[0, *rows]]))
            matrix[0, targets] += np.log(totals[1:] / totals[0]) @ weights
    largest = _LARGEST_AT_AN_EDGE if model.moves_edge else _LARGEST_LOG_RATIO
    return Response(_LogRatios(morphing, theta, largest), matrix, curved)

"""A density as a fixed sample of events, for the methods that learn from events."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from hepgof.inputs.nuisance import Nuisance
from hepgof.inputs.reference import Reference
from hepgof.inputs.sample import Sample
from hepgof.model.density.morphing import Morphing
from hepgof.model.events.model import EventModel
from hepgof.model.events.response import Response
from hepgof.numerics.randomness import stream
from hepgof.types import Array

if TYPE_CHECKING:
    from hepgof.model.density.model import DensityModel

_LARGEST_LOG_RATIO = 10  # over one step; a support that moves would make it infinite


def sampled_model(model: "DensityModel") -> EventModel:
    """The model's events at its fitted free parameters and nominal nuisances, with their exact response.

    Toys come from the density and face this same sample, as the data do, so its fluctuation is in the null.
    """
    morphing, reference, names = model.morphing, model.reference, model.auxiliary.names
    origin = np.where(np.arange(len(names)) < morphing.free, model.center, 0)
    count = int(np.clip(20 * model.expected, 20_000, max(200_000, min(5 * model.expected, 5_000_000))))
    x = morphing.law.sample(
        stream(model.seed, "events of the density"), count, morphing.shape(origin[None])[0]
    )
    total = float(model.yields(origin[None])[0])
    size = None if model.tests_rate else round(total)
    events = Reference(
        Sample(x, names=model.labels),
        expected=total if size is None else None,
        size=size,
        nuisances=[Nuisance(name, norm=0.0) for name in names],
        features=reference.features,
    )
    sampled = EventModel(events, model.seed, exact=True, response=_response(model, origin) if names else None)
    sampled.auxiliary = replace(model.auxiliary, values=model.center - origin)
    return sampled


@dataclass(frozen=True, eq=False)
class _LogRatios:
    """1, then the log ratio of the density at each of some parameter values to that at the first."""

    morphing: Morphing
    theta: Array

    def __call__(self, x: Array) -> Array:
        logs = self.morphing.log_density(x[None], self.theta)
        ratios = np.nan_to_num(logs - logs[0]).clip(-_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO)
        ratios[0] = 1
        return ratios.T.astype(np.float32)


def _response(model: "DensityModel", origin: Array) -> Response:
    """The parabola through the log density at two steps from the origin, for each parameter."""
    morphing, (low, high) = model.morphing, model.morphing.limits
    curved, size = np.flatnonzero(morphing.shaping), len(origin) + (not model.tests_rate)
    steps = np.where(np.arange(len(origin)) < morphing.free, model.errors(model.center), 1)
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
    return Response(_LogRatios(morphing, theta), matrix, curved)

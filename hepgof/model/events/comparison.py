"""Observed events beside the simulation's."""

from typing import Any

import numpy as np

from hepgof.inputs.sample import Sample
from hepgof.model.events.base import Events
from hepgof.model.views.comparison import Comparison
from hepgof.numerics.likelihood import Likelihood, invert
from hepgof.types import Array


class EventComparison(Comparison):
    """The data, and the simulation of a model that has not been pooled with them."""

    def __init__(self, model: Events, data: Any) -> None:
        self.model, self.edges, simulated = model, {}, model.simulation.sample
        self.data = Sample(Sample(data).aligned(simulated, "the data"), names=model.labels)
        self.points = Sample(simulated, names=model.labels)
        self.features = tuple(model.labels[j] for j in model.features)

    def fitted(self, f: Array | float) -> Array:
        model = self.model
        weights, yields = (part * np.exp(f) for part in (model.pool.weights, model.pool.yields))
        if not model.response.size:
            return weights
        excess = model.response.columns(self.data.values).sum(0, dtype=np.float64) - weights @ model.columns
        center = model.padded(model.auxiliary.values)
        start = np.zeros_like(center)  # where the response is exact
        blocks, curved = [(slice(None), model.columns)], model.response.curved
        likelihood = Likelihood(
            np, blocks, yields[None], excess[None], curved, center[None], model.precision[None]
        )
        return weights * model.ratio(likelihood.fit(start[None].copy(), invert(model.hessian(start))).x[0])

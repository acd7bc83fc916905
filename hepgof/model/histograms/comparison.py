"""Observed counts beside their fitted prediction."""

import numpy as np

from hepgof.inputs.sample import Sample
from hepgof.model.base import Observation
from hepgof.model.bins.counts import Counts, fit
from hepgof.model.histograms.batch import BinnedBatch
from hepgof.model.histograms.points import BinPoints
from hepgof.model.views.comparison import Comparison
from hepgof.types import Array


class BinComparison(Comparison):
    """The bins of one histogram, at their centres."""

    def __init__(self, observation: Observation) -> None:
        view, batch = observation.model.points(), observation.batch
        assert isinstance(view, BinPoints) and isinstance(batch, BinnedBatch)
        self.view, self.batch, self.start, toys = view, batch, observation.fitted, view.read(batch)
        self.points, self.features = Sample(view.shown.centres, names=view.labels), view.labels
        self.data = Sample(self.points, toys.observed[0])
        self.variances = toys.reference(of="squares")[0]
        self.edges = dict(zip(view.labels, view.shown.edges, strict=True))

    def fitted(self, f: Array | float) -> Array:
        batch, bins = self.batch, len(self.view)
        factor = np.ones(batch.counts.data.shape)
        factor[:, :bins] = np.exp(f)
        counts = Counts(batch.counts.data, batch.counts.base * factor, batch.counts.weight * factor)
        return (counts.base * fit(counts, batch.effect, batch.constraint, self.start).ratio)[0, :bins]

    def as_tested(self, x: Array) -> Array:
        return self.view.x[self.view.shown.index(x)]

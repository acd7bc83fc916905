"""A density in bins, whether the data come as events or as a histogram."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from hepgof.model.bins.bin_layout import BinLayout
from hepgof.model.bins.binning import Grid, choose_bins, default_count
from hepgof.model.bins.counts import BinnedFit, Counts, fit
from hepgof.model.bins.effects import Floating, Numeric
from hepgof.model.bins.prediction import require_expected
from hepgof.model.density.base import TYPICAL_EVENTS, Density
from hepgof.model.density.batch import DensityBatch
from hepgof.model.views.bins import Bins
from hepgof.types import Array

_STEP = 1e-3  # of an error, for derivatives: far above the integrals' rounding, and far below any curvature
Flow = Sequence[tuple[bool, bool]]


class DensityBins(Bins):
    """A toy's events on a grid, against the density's integrals there."""

    def __init__(self, model: Density, bins: Any) -> None:
        x = model.quantile_sample()
        if x.shape[1] == 1:
            x = model.ppf((np.arange(len(x)) + 0.5) / len(x)).reshape(-1, 1)
        count = max(default_count(model.expected), model.morphing.free + 2)
        grid = choose_bins(bins, x, np.ones(len(x)), model.labels, model.features, count, boxes=False)
        assert isinstance(grid, Grid)
        super().__init__(model.reference, BinLayout.of(grid.histogram))
        self.ones = np.ones((1, grid.histogram.values.size))
        self.cells = model.cells(len(self.regions), grid)
        self.effect = expected_counts(model, grid.cuts)
        self.floating = not model.tests_rate

    def fit(self, batch: DensityBatch) -> BinnedFit:
        counts, effect = Counts(batch.data(self.cells), self.ones, 0 * self.ones), self.effect
        found = fit(counts, Floating(effect) if self.floating else effect, batch.constraint, batch.at)
        if batch.toys is None:
            require_expected(self.regions, counts, found.ratio[0] / 1e6)
        return found


def expected_counts(model: Density, edges: Mapping[int, Array], flow: Flow | None = None) -> Numeric:
    """The model's yield times the density's integral over each bin, as a function of its parameters.

    Args:
        edges: For some columns, the edges of their bins [low, high). The last column runs fastest.
        flow: Whether each of them has an underflow and an overflow bin; by default all do.
    """
    steps = np.empty(0)
    if len(model.center):  # the errors of a vast sample would come near the rounding
        steps = _STEP * model.errors(model.center) * max(model.expected / TYPICAL_EVENTS, 1)
    counts = partial(_counts, model, edges, flow or [(True, True)] * len(edges))
    return Numeric(counts, steps, np.array(model.morphing.limits))


def _counts(model: Density, edges: Mapping[int, Array], flow: Flow, theta: Array) -> Array:
    counts = _shares(model, edges, model.morphing.shape(theta)) * model.yields(theta)[:, None]
    kept = (slice(1 - under, None if over else -1) for under, over in flow)
    return counts.reshape(len(theta), *(len(e) + 1 for e in edges.values()))[:, *kept].reshape(len(theta), -1)


@np.errstate(all="ignore")
def _shares(model: Density, edges: Mapping[int, Array], p: Array) -> Array:
    """Each bin's probability, flow bins included, from the tail that keeps its precision."""
    law = model.morphing.law
    if law.dimension > 1:
        return model.quadrature.bin_shares(edges, p)
    (ends,) = edges.values()
    ends = law.just_below(np.asarray(ends, float))[None]
    below = np.diff(law.cdf(ends, p), prepend=0, append=1)
    above = -np.diff(law.sf(ends, p), prepend=1, append=0)
    return np.where(below.cumsum(axis=1) < 0.5, below, above).clip(0)

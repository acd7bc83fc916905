"""Histograms in their own bins."""

from typing import Any

from hepgof.model.bins.counts import BinnedFit
from hepgof.model.views.bins import Bins


class HistogramBins(Bins):
    """The toys are counts already, and all methods share their fit."""

    def fit(self, batch: Any) -> BinnedFit:
        return batch.fit

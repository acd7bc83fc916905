"""The distribution function of histograms, which is known at the bins' upper edges."""

from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.histogram import Histogram
from hepgof.model.bins.bin_layout import BinLayout
from hepgof.model.bins.counts import BinnedFit
from hepgof.model.bins.effects import NOTHING
from hepgof.model.views.cdf import Cdf, Corners, Distances
from hepgof.types import Array

_MOST_ENTRIES = 2**20  # toys times bins: 8 MB for each array


class HistogramCdf(Cdf):
    """G is the cumulated prediction at each toy's fit. Every bin is a corner, however many are asked for."""

    by_event = False

    def __init__(self, regions: BinLayout, lone: bool) -> None:
        self.lone = lone  # no other region is tested with it
        self.regions, self.batch_size = regions, max(1, _MOST_ENTRIES // len(regions))
        self.dimension = max(part.values.ndim for part in regions.parts.values())

    def corners(self, count: int, wide: bool) -> Corners:
        if self.lone and len(self.regions) == 1:
            raise HepgofError("a histogram of one bin has no shape to test; use Deviance")
        return _Edges(self.regions, self.batch_size)


class _Edges(Corners):
    """An integral over H is a sum over the bins, each with its probability.

    That gives the discrete W² and A² of Choulakian, Lockhart and Stephens, Canad. J. Statist. 22 (1994) 125.
    """

    def __init__(self, regions: BinLayout, batch_size: int) -> None:
        self.regions, self.batch_size = regions, batch_size

    def __call__(self, batch: Any) -> Distances:
        if _Edges not in batch.shared:
            ((_, histogram, rows),) = self.regions
            batch.shared[_Edges] = _distances(histogram, batch.fit, rows)
        return batch.shared[_Edges]

    def location(self, corner: int) -> dict[str, Any]:
        """The bin up to which the events are counted."""
        return {"bin": self.regions.bin_name(corner)}


def _distances(histogram: Histogram, found: BinnedFit, rows: slice) -> Distances:
    """One histogram's distances, with weights in proportion to the bins' probabilities."""
    counts, ratio = found.counts, found.ratio[:, rows]
    data = counts.data[:, rows]
    expected = np.broadcast_to(counts.base[:, rows] * ratio, data.shape)
    n, total = data.sum(axis=1), np.maximum(expected.sum(axis=1), NOTHING)
    variance = (expected * counts.weight[:, rows] * ratio).sum(axis=1)
    with np.errstate(divide="ignore"):
        m = np.maximum(total**2 / variance, 1)
    seen, predicted = data / np.maximum(n, 1)[:, None], expected / total[:, None]
    own = Distances.between(_cumulated(histogram, seen), _cumulated(histogram, predicted), n, m)
    weights = predicted + (seen - predicted) * (own.size / m)[:, None]
    return Distances(
        own.difference, own.variance, weights * data.shape[1], own.size, found.converged[:, None]
    )


def _cumulated(histogram: Histogram, shares: Array) -> Array:
    """Sums up to each bin along every axis but those of categories, which have no order."""
    shares = shares.reshape(len(shares), *histogram.values.shape)
    for axis, edges in enumerate(histogram.edges):
        if edges is None or isinstance(edges, np.ndarray):
            shares = shares.cumsum(axis=axis + 1)
    return shares.reshape(len(shares), -1)

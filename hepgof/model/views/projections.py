"""Data, prediction and reconstruction as histograms of one quantity."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.types import Array

MAX_BINS = 10_000
_MOST_LEVELS = 40  # a quantity with so few values gets a bin for each


@dataclass(frozen=True, eq=False)
class Projection:
    """Sums in bins of one quantity. Each array has the underflow first and the overflow last.

    Attributes:
        data: The observed counts; None before the data are opened.
        expected: The prediction, with the nuisances fitted.
        variance: The prediction's variance from the simulation's size.
        reconstruction: The prediction times the learned ratio; None where no method learned one.
        anomalous: The data events with a learned ratio above 2, which the fit takes to be mostly excess.
    """

    name: str
    edges: Array
    data: Array | None
    expected: Array
    variance: Array
    reconstruction: Array | None = None
    anomalous: Array | None = None

    @classmethod
    def of(
        cls,
        name: str,
        data: Array | None,
        reference: Array,
        weights: Array,
        reconstructed: Array | None = None,
        bins: Any = None,
    ) -> "Projection":
        """Fill the histograms. `bins` is a number or edges; by default the values choose both."""
        edges = plot_edges(reference[:0] if data is None else data, reference, float(weights.sum()), bins)
        slots, size = _slots(edges, reference), len(edges) + 1
        return cls(
            name,
            edges,
            None if data is None else np.bincount(_slots(edges, data), minlength=size),
            np.bincount(slots, weights, size),
            np.bincount(slots, weights**2, size),
            None if reconstructed is None else np.bincount(slots, reconstructed, size),
        )

    def sums(self, values: Array, weights: Array) -> Array:
        """Other weights, summed in these bins."""
        return np.bincount(_slots(self.edges, values), weights, len(self.edges) + 1)


def _slots(edges: Array, values: Array) -> Array:
    return np.searchsorted(edges, values, "right") - (values == edges[-1])


def plot_edges(data: Array, reference: Array, expected: float, bins: Any) -> Array:
    """Bins that reach the data's tails, where a signal may be, but not sentinels such as -999."""
    if np.ndim(bins) == 1:
        edges = np.asarray(bins, float)
        if not 1 < len(edges) <= MAX_BINS + 1 or not (
            np.isfinite(edges).all() and (np.diff(edges) > 0).all()
        ):
            raise HepgofError(f"bin edges must be 2 to {MAX_BINS + 1:,} finite numbers in rising order")
        return edges
    if bins is not None and not (isinstance(bins, int | np.integer) and 0 < bins <= MAX_BINS):
        raise HepgofError(f"bins must be a number from 1 to {MAX_BINS:,} or a list of edges, not {bins!r}")
    reference = reference[:: 1 + len(reference) // 200_000]
    levels = _without_sentinels(*np.unique(np.concatenate([data, reference]), return_counts=True))
    step = float(np.diff(levels).min()) if len(levels) > 1 else 1.0
    if len(levels) == 1 or (bins is None and np.ptp(levels) <= _MOST_LEVELS * step):
        return levels[0] + step * (np.arange(round(np.ptp(levels) / step) + 2) - 0.5)
    count = bins or int(np.clip(1.5 * np.cbrt(expected) + 8, 10, 40))
    ends = []
    for values, tail in ((reference, 0.5 / max(expected, 100)), (data, 2 / max(len(data), 200))):
        if len(values := values[(values >= levels[0]) & (values <= levels[-1])]):
            ends += list(np.quantile(values, [tail, 1 - tail], method="nearest"))
    low, high = (min(ends), max(ends)) if min(ends) < max(ends) else levels[[0, -1]]
    margin = 0.1 * (high - low)  # show every event where that costs little
    low, high = levels[levels >= low - margin][0], levels[levels <= high + margin][-1]
    if bins is None and (levels % 1 == 0).all():
        width = np.ceil((high - low + 1) / count)
        return low - 0.5 + width * np.arange((high - low) // width + 2)
    long_tail = 0 < high / 1e4 < low and high - low > 12 * (np.median(levels) - low) and high > 5 * low
    return np.geomspace(low, high, count + 1) if long_tail else np.linspace(low, high, count + 1)


def _without_sentinels(levels: Array, counts: Array) -> Array:
    """The distinct values, less repeated ones at either end that lie far from all the others."""
    if len(levels) < 4:
        return levels
    spread = np.ptp(np.quantile(levels[1:-1], [0.01, 0.99]))
    low, high = ((np.diff(levels)[[0, -1]] > 2 * spread) & (counts[[0, -1]] > 1)).tolist()
    return levels[int(low) : len(levels) - int(high)]

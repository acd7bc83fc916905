"""Each kind of model's toys, as counts in bins with their fit."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.model.base import Model
from hepgof.model.bins.bin_layout import BinLayout
from hepgof.model.bins.bin_weights import bin_weights, typical_weights
from hepgof.model.bins.binning import EqualBoxes, Grid, choose_bins, default_count
from hepgof.model.bins.counts import BinnedFit, Counts, fit
from hepgof.model.bins.effects import Effect, Floating, Templates
from hepgof.model.bins.prediction import require_expected, require_positive
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.numerics.neighbourhoods import effective_size


class Counter(ABC):
    """The bins of a model, and the fit of a batch in them."""

    regions: BinLayout

    def __init__(self, model: Model) -> None:
        self.normalised = model.reference.expected is not None
        self.details: dict[str, Any] = {}

    @abstractmethod
    def fit(self, batch: Any) -> BinnedFit:
        """The batch's counts, fitted."""

    def notes(self, batch: Any) -> tuple[str, ...]:
        """What a reader should know of the observed data's bins."""
        return ()


def counter_for(model: Any, bins: Any) -> Counter:
    """The counter for a model of histograms, of events or of a distribution."""
    if hasattr(model, "prediction"):
        if bins is not None:
            raise HepgofError("histograms are tested in their own bins; leave out bins=, or rebin both sides")
        return _Binned(model)
    return _Density(model, bins) if model.reference.kind == "density" else _Events(model, bins)


class _Binned(Counter):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.regions = model.prediction.regions

    def fit(self, batch: Any) -> BinnedFit:
        return batch.fit


class _Events(Counter):
    def __init__(self, model: Any, bins: Any) -> None:
        super().__init__(model)
        yields, size = model.yields, len(model.auxiliary.names)
        effective = np.inf if model.exact else effective_size(model.simulation.weights)
        count = min(default_count(model.expected, effective), max(len(yields) // 5, 2))
        locate = choose_bins(bins, model.pool.x, yields, model.labels, model.features, count, boxes=True)
        self.regions, self.exact = BinLayout.of(locate.histogram), model.exact
        self.cells = model.cells(len(self.regions), locate)
        if isinstance(locate, EqualBoxes):
            self.details = {"boxes": locate.limits}
        nominal, kept = (
            self.cells.sums(yields),
            yields / np.where(model.pool.yields != 0, model.pool.yields, 1),
        )
        self.typical = typical_weights(nominal, self.cells.sums(model.pool.weights**2 * kept))
        logs = np.zeros((2, size, len(nominal)))
        for side, k in np.ndindex(2, size):
            varied = self.cells.sums(yields * model.ratio((1 - 2 * side) * np.eye(size)[k]))
            ratio = np.full(len(nominal), varied.sum() / nominal.sum())
            logs[side, k] = np.log(np.divide(varied, nominal, out=ratio, where=(nominal > 0) & (varied > 0)))
        effect = Templates((logs[0] - logs[1]) / 2, logs[0] + logs[1])
        self.effect: Effect = effect if model.tests_rate else Floating(effect)
        self.size = size

    def fit(self, batch: Any) -> BinnedFit:
        values, size = batch.reference(self.cells), self.size
        weight = np.zeros((1, values.shape[1]))
        if not self.exact:
            weight = bin_weights(values, np.maximum(batch.reference(self.cells, "squares"), 0), self.typical)
        counts = Counts(batch.data(self.cells), np.maximum(values, 0), weight)
        if batch.toys is None and self.exact:
            require_positive(self.regions, values[0])
            require_expected(self.regions, counts, np.ones(values.shape[1]))
        constraint = GaussianTerm(
            batch.constraint.center[:, :size], batch.constraint.precision[:, :size, :size]
        )
        return fit(counts, self.effect, constraint, batch.at[:size])

    def notes(self, batch: Any) -> tuple[str, ...]:
        values = batch.reference(self.cells)[0]
        if not (count := int((values < 0).sum())):
            return ()
        where = self.regions.bin_name(int(values.argmin()))
        more = f", and below zero in {count - 1} more" if count > 1 else ""
        return (
            f"The simulation's weights sum to {values.min():.3g} in {where}{more}; "
            "such a bin is tested as an empty one with that variance.",
        )


class _Density(Counter):
    def __init__(self, model: Any, bins: Any) -> None:
        from hepgof.model.density.bins import expected_counts  # a plain χ² starts without scipy.stats

        super().__init__(model)
        x = model.quantile_sample()
        if x.shape[1] == 1:
            x = model.ppf((np.arange(len(x)) + 0.5) / len(x)).reshape(-1, 1)
        count = max(default_count(model.expected), model.morphing.free + 2)
        grid = choose_bins(bins, x, np.ones(len(x)), model.labels, model.features, count, boxes=False)
        assert isinstance(grid, Grid)
        self.regions, self.ones = BinLayout.of(grid.histogram), np.ones((1, grid.histogram.values.size))
        self.cells = model.cells(len(self.regions), grid)
        self.effect = expected_counts(model, grid.cuts)
        self.floating = not model.tests_rate

    def fit(self, batch: Any) -> BinnedFit:
        counts, effect = Counts(batch.data(self.cells), self.ones, 0 * self.ones), self.effect
        found = fit(counts, Floating(effect) if self.floating else effect, batch.constraint, batch.at)
        if batch.toys is None:
            require_expected(self.regions, counts, found.ratio[0] / 1e6)
        return found

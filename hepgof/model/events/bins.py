"""Simulated events in bins: the prediction that their histograms give, and toys of events against it."""

from typing import Any

import numpy as np

from hepgof.inputs.reference import Reference
from hepgof.model.auxiliary.measurements import Auxiliary
from hepgof.model.bins.bin_weights import bin_weights, typical_weights
from hepgof.model.bins.binning import EqualBoxes, choose_bins, default_count
from hepgof.model.bins.counts import BinnedFit, Counts, fit
from hepgof.model.bins.effects import NOTHING, Floating
from hepgof.model.bins.error_at_fit import with_error_at_fit
from hepgof.model.bins.prediction import require_expected, require_positive
from hepgof.model.bins.reading import from_simulation
from hepgof.model.cells import Cells
from hepgof.model.events.batches import EventBatch
from hepgof.model.events.expansion import Expansion
from hepgof.model.events.pool import Pool
from hepgof.model.views.bins import Bins
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.numerics.likelihood import invert
from hepgof.numerics.neighbourhoods import effective_size
from hepgof.types import Array

_FEWEST_ROWS = 5  # of the pool in a default bin, so that its edges do not follow single events
_ROUNDING = 1e-11  # of a bin's content: what a sum of many weights can leave in an emptied bin


class EventBins(Bins):
    """The data face the nominal simulation and the templates of its varied samples, as histograms do.

    A toy's reference t is a part of the pool, whose simulated events were taken to the expansion's origin
    and sum to u in a bin. The toy gets the nominal content b times t / u, and the nominal weight s in like
    proportion. So the toys carry whatever the templates miss of that simulation, as the data do.

    Args:
        pool: The expansion's events, followed by the data where toys permute both.
        yields: Of the pool. Default bins are chosen from these, which do not tell data from simulation.
    """

    def __init__(
        self,
        bins: Any,
        reference: Reference,
        auxiliary: Auxiliary,
        expansion: Expansion,
        pool: Pool,
        yields: Array,
        features: list[int],
        exact: bool,
    ) -> None:
        simulation, own = expansion.morphing.simulation, expansion.pool
        count = default_count(simulation.expected, np.inf if exact else effective_size(simulation.weights))
        count = min(count, max(len(pool) // _FEWEST_ROWS, 2))
        locate = choose_bins(bins, pool.x, yields, simulation.sample.labels, features, count, boxes=True)
        size, x = locate.histogram.values.size, simulation.sample.values
        self.cells = cells = Cells.of(pool.x, size, locate)
        simulated, data = np.split(cells.cell, [len(own)])
        nominal = simulated if own.x is x else locate(x)
        self.prediction = prediction = from_simulation(simulation, auxiliary.names, locate, nominal, exact)
        super().__init__(reference, prediction.regions)
        if isinstance(locate, EqualBoxes):
            self.details = {"boxes": locate.limits}
        self.origin, self.start, self.exact = expansion.origin, auxiliary.values, exact
        self.floating = reference.size is not None
        self.effect = Floating(prediction.effect) if self.floating else prediction.effect
        self.nominal = np.bincount(nominal, simulation.weights, size)
        self.unpermuted = np.bincount(simulated, own.weights, size)

        # One more event on each side keeps b / u near 1 / r where a bin is all but empty.
        weight = prediction.weight + NOTHING
        self.factor = (prediction.base + weight) / (
            self.unpermuted.clip(0) + weight * prediction.ratio(self.origin)
        )
        if len(data):
            counts = np.bincount(data, minlength=size).astype(float)
            prediction, _ = with_error_at_fit(
                prediction, counts, auxiliary.observed(), self.start, self.floating
            )
        kept = yields / np.where(pool.yields != 0, pool.yields, 1)
        self.typical = typical_weights(cells.sums(yields), cells.sums(pool.weights**2 * kept))
        seen = bin_weights(self.unpermuted, np.bincount(simulated, own.weights**2, size), self.typical)
        self.weight_factor = prediction.weight / np.maximum(seen, NOTHING)

    def fit(self, batch: EventBatch) -> BinnedFit:
        size, data, local = len(self.origin), batch.data(self.cells), batch.constraint
        constraint = GaussianTerm(local.center[:, :size] + self.origin, local.precision[:, :size, :size])
        if batch.toys is None:
            return self._fit_observed(data[0], constraint)
        values, weight = batch.reference(self.cells), np.zeros((1, data.shape[1]))
        if not self.exact:
            squares = np.maximum(batch.reference(self.cells, "squares"), 0)
            weight = bin_weights(values, squares, self.typical) * self.weight_factor
        base = self.nominal + (values - self.unpermuted) * self.factor
        base = np.where(base > _ROUNDING * np.abs(self.nominal), base, 0)
        base += self.prediction.base * (self.nominal <= 0)  # the trace in an empty bin that a shift can fill
        return fit(Counts(data, base, weight), self.effect, constraint, batch.at[:size] + self.origin)

    def notes(self) -> tuple[str, ...]:
        values = self.nominal
        if not (count := int((values < 0).sum())):
            return ()
        where = self.regions.bin_name(int(values.argmin()))
        more = f", and below zero in {count - 1} more" if count > 1 else ""
        return (
            f"The simulation's weights sum to {values.min():.3g} in {where}{more}; "
            "such a bin is tested as an empty one with that variance.",
        )

    def estimate(self, found: BinnedFit) -> tuple[Array, Array] | None:
        size = len(self.origin)
        return (found.nu[0, :size], invert(found.precision[0])[:size, :size]) if size else None

    def _fit_observed(self, data: Array, constraint: GaussianTerm) -> BinnedFit:
        if self.exact:
            require_positive(self.regions, self.nominal)
        prediction, start = with_error_at_fit(self.prediction, data, constraint, self.start, self.floating)
        found = fit(prediction.against(data), self.effect, constraint, start)
        require_expected(self.regions, found.counts, found.ratio[0])
        return found

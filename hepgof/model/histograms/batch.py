"""A batch of toys in bins, and their fit."""

from dataclasses import dataclass
from functools import cached_property

from hepgof.model.batch import Batch
from hepgof.model.bins.counts import BinnedFit, Counts
from hepgof.model.bins.effects import Effect
from hepgof.model.bins.partial_fit import fit_in
from hepgof.types import Array


@dataclass(frozen=True, eq=False)
class BinnedBatch(Batch):
    """Each toy's counts and its prediction."""

    counts: Counts
    effect: Effect
    at: Array  # parameter values from which fits start
    fitted_bins: Array | None = None  # those that determine the parameters, unless all do

    @cached_property
    def fit(self) -> BinnedFit:
        """The parameters, fitted to each toy."""
        return fit_in(self.fitted_bins, self.counts, self.effect, self.constraint, self.at)

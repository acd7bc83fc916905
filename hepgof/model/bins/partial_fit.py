"""A fit to some bins, which predicts the others."""

from dataclasses import dataclass
from functools import cached_property

from hepgof.model.bins.counts import BinnedFit, Counts, fit
from hepgof.model.bins.effects import Effect
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.types import Array


@dataclass(frozen=True, eq=False)
class PartialFit(BinnedFit):
    """It has every bin's counts, and the parameters of the fit to `some` of them."""

    some: BinnedFit

    @cached_property
    def precision(self) -> Array:
        return self.some.precision


def only(counts: Counts, bins: Array | None) -> Counts:
    """The counts with nothing expected or seen outside the `bins` that are true; None keeps all."""
    return counts if bins is None else Counts(counts.data * bins, counts.base * bins, counts.weight)


def fit_in(
    bins: Array | None, counts: Counts, effect: Effect, constraint: GaussianTerm, start: Array
) -> BinnedFit:
    """`fit`, to the `bins` that are true or, given None, to all."""
    found = fit(only(counts, bins), effect, constraint, start)
    return (
        found
        if bins is None
        else PartialFit(counts, effect, found.constraint, found.nu, found.converged, found)
    )

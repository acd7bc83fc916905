"""Auxiliary measurements, as the user states them in `Reference(auxiliary=...)`.

A stated constraint (Gaussian, log-normal or Poisson) takes the place of the unit Gaussian of each nuisance
that it names. A control region or a cost function is further data: it multiplies the constraints that the
nuisances already have, and is all that is known of a nuisance with `free=True`.
"""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.owning import own_bins, own_events
from hepgof.inputs.reference import Reference, kind_of
from hepgof.inputs.sample import Sample


@dataclass(frozen=True, eq=False)
class GaussianConstraint:
    """A measurement of one or more ν with a full covariance matrix.

    Args:
        nuisances: One name, or several.
        covariance: In units of ν², so a correlation matrix keeps each error at 1σ. A number or a vector
            gives the variances of uncorrelated measurements.
        measured: The estimate of each ν.
    """

    nuisances: Any
    covariance: Any = 1.0
    measured: Any = 0.0

    def __post_init__(self) -> None:
        names = (self.nuisances,) if isinstance(self.nuisances, str) else tuple(self.nuisances)
        what, size = f"the Gaussian constraint on {', '.join(map(repr, names))}", len(names)
        if not size or len(set(names)) < size:
            raise HepgofError(f"{what} must name each of its nuisances once")
        try:
            measured = np.broadcast_to(np.asarray(self.measured, float), size).copy()
            covariance = np.array(self.covariance, float)
            if covariance.ndim < 2:
                covariance = np.diag(np.broadcast_to(covariance, size))
            if covariance.shape != (size, size):
                raise ValueError
        except (TypeError, ValueError):
            raise HepgofError(
                f"{what} needs {size} measured values and a {size} × {size} covariance"
            ) from None
        if not (np.isfinite(measured).all() and np.isfinite(covariance).all()):
            raise HepgofError(f"{what} has a value that is not finite")
        if not np.allclose(covariance, covariance.T, rtol=1e-6, atol=1e-9 * np.abs(covariance).max()):
            raise HepgofError(f"{what} has a covariance that is not symmetric")
        errors = np.sqrt(np.abs(np.diag(covariance))) + 1e-150
        if np.linalg.eigvalsh(covariance / np.outer(errors, errors))[0] < 1e-8:
            raise HepgofError(
                f"{what} has a covariance that is not positive definite; "
                "give fully correlated nuisances one name instead"
            )
        for key, value in (("nuisances", names), ("covariance", covariance), ("measured", measured)):
            object.__setattr__(self, key, value)


@dataclass(frozen=True, eq=False)
class LogNormalConstraint:
    """A measurement of the factor exp(norm × ν) whose logarithm has the Gaussian error log(kappa).

    Args:
        kappa: The error as a factor, such as 1.1 for 10%.
        measured: The estimate of the factor.
        norm: By default that of the nuisance.
    """

    nuisance: str
    kappa: float
    measured: float = 1.0
    _: KW_ONLY
    norm: float | None = None

    def __post_init__(self) -> None:
        what = f"the log-normal constraint on {self.nuisance!r}"
        _require_above(self.kappa, 1, f"{what}: kappa, a factor such as 1.1 for 10%,")
        _require_above(self.measured, 0, f"{what}: measured")


@dataclass(frozen=True, eq=False)
class PoissonConstraint:
    """A count whose mean is expected × exp(norm × ν). Each toy redraws it and fits it again.

    Args:
        observed: The count.
        expected: Its mean at ν = 0; by default the count itself.
        norm: By default that of the nuisance.
    """

    nuisance: str
    observed: int
    expected: float | None = None
    _: KW_ONLY
    norm: float | None = None

    def __post_init__(self) -> None:
        what = f"the Poisson constraint on {self.nuisance!r}"
        if not (isinstance(self.observed, Real) and self.observed >= 0 and self.observed % 1 == 0):
            raise HepgofError(f"{what}: observed must be a whole number of events, not {self.observed!r}")
        if self.expected is None:
            object.__setattr__(self, "expected", self.observed)
        _require_above(self.expected, 0, f"{what}: expected")


@dataclass(frozen=True, eq=False)
class ControlRegion:
    """Data and a prediction outside the search region, fitted in bins. Each toy redraws and refits them.

    Args:
        data: A histogram, an array of counts, a mapping of regions to those, or events. Events must not
            also be in the search region; that is checked by `Sample.ids`, or else by equal rows.
        reference: The prediction there: a `Reference` of histograms or events. Its nuisances are the
            search region's wherever the names are the same, and say what those do in this region.
        bins: For events, as in `Pearson`.
        name: For the fit's report and for messages.
    """

    data: Any
    reference: Reference
    _: KW_ONLY
    bins: Any = None
    name: str = "control region"

    def __post_init__(self) -> None:
        what = f"the control region {self.name!r}"
        if not isinstance(self.reference, Reference) or not self.reference.nuisances:
            raise HepgofError(f"{what} needs a hepgof.Reference with the nuisances that it measures")
        if self.reference.auxiliary:
            raise HepgofError(
                f"{what} has auxiliary measurements of its own; give them to the main reference"
            )
        if self.reference.kind == "density":
            raise HepgofError(f"{what} needs histograms or events as its prediction, not a distribution")
        if self.reference.kind == "events":
            if kind_of(self.data) != "events":
                raise HepgofError(f"{what} has histogram data and simulated events; give both in one form")
            source = self.reference.source
            columns = (source if isinstance(source, Sample) else source[0].events).labels
            object.__setattr__(self, "data", own_events(Sample(self.data).observed(columns)))
            object.__setattr__(self, "bins", copy.deepcopy(self.bins))
        elif not isinstance(self.data, Sample):
            object.__setattr__(self, "data", own_bins(self.data))


@dataclass(frozen=True, eq=False)
class CostConstraint:
    """An iminuit cost function of your own, which must determine each of its parameters.

    MIGRAD and HESSE turn it into a Gaussian, from which toys are redrawn and which is what a saved
    calibration holds. Parameters named like a nuisance are that ν; the others are profiled.

    Args:
        cost: Anything that `iminuit.Minuit` takes. Its `errordef` counts, and is 1 (a χ²) if it has none.
        start: Starting values by name; 0 for those left out.
        limits: (low, high) by name, with None for an open end.
    """

    cost: Any
    _: KW_ONLY
    start: Mapping[str, float] | None = None
    limits: Mapping[str, Sequence[float | None]] | None = None

    def __post_init__(self) -> None:
        if not callable(self.cost):
            raise HepgofError(f"a CostConstraint needs a function, not a {type(self.cost).__name__}")
        _ = self.fit  # now, since the arrays that the cost reads may change

    @cached_property
    def fit(self) -> dict[str, Any]:
        """The cost's own fit: names, values, covariance, MINOS errors and health."""
        from hepgof.numerics.minuit import fit_cost

        return fit_cost(self.cost, self.start or {}, self.limits or {})

    def to_stored(self) -> dict[str, Any]:
        """The fit, without the code."""
        return {"fit": self.fit}

    @classmethod
    def from_stored(cls, fit: dict[str, Any]) -> "CostConstraint":
        """The constraint that a stored fit stands for."""
        constraint = object.__new__(cls)
        vars(constraint).update(cost=None, start=None, limits=None, fit=fit)
        return constraint

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_stored, (self.fit,)  # so that workers need not import the cost


def _require_above(value: Any, least: float, what: str) -> None:
    if not (isinstance(value, Real) and math.isfinite(value) and float(value) > least):
        raise HepgofError(f"{what} must be a number above {least}, not {value!r}")

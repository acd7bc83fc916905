"""The nuisance parameters, fitted to the auxiliary measurements."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.inputs import constraints as stated
from hepgof.inputs.nuisance import Nuisance
from hepgof.inputs.overlap import shared_events
from hepgof.inputs.reference import Reference
from hepgof.inputs.sample import Sample
from hepgof.model.auxiliary.control import CountMeasurements
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.numerics.likelihood import invert
from hepgof.numerics.randomness import per_toy
from hepgof.types import Array


@dataclass(frozen=True, eq=False)
class Auxiliary:
    """The fit's values and precision, for K parameters. Free parameters have zero rows."""

    names: tuple[str, ...]
    values: Array
    precision: Array
    counted: CountMeasurements | None = None  # the measurements that are counts, with the Gaussian ones
    events: dict[str, Sample] = field(default_factory=dict)  # the data of control regions, by name
    costs: tuple[dict[str, Any], ...] = ()  # the fits of the user's cost functions
    starts: bool = False  # the free parameters' values are only where a fit starts
    unranked: frozenset[str] = frozenset()  # those that are no systematic: a function's own, or a bin's error
    rates: dict[str, float] = field(default_factory=dict)  # the norm of each free rate

    def observed(self) -> GaussianTerm:
        """The constraint on the real data."""
        return GaussianTerm(self.values[None], self.precision[None])

    def stated(self) -> tuple[Array, Array]:
        """The values and the precision before any counts are fitted."""
        if self.counted is None:
            return self.values, self.precision
        return self.counted.gaussian.center[0], self.counted.gaussian.precision[0]

    def draw(self, seed: int, toys: Sequence[int], at: Array) -> GaussianTerm:
        """Each toy's constraint, from auxiliary data redrawn at the true values `at`."""
        noise = np.empty((len(toys), 0))
        if len(at):
            noise = per_toy(seed, "auxiliary", toys, lambda rng, n: rng.standard_normal((n, len(at))))
        center = at + noise @ self._spread
        if self.counted is None:
            return GaussianTerm(center, self.precision[None])
        return self.counted.draw(seed, toys, at, center)

    def require_disjoint(self, data: Sample) -> None:
        """Refuse data that share events with a control region."""
        for name, events in self.events.items():
            if count := shared_events(data, events):
                by_ids = data.ids is not None and events.ids is not None
                raise HepgofError(
                    f"{count} data events are in both the search region and the control region {name!r}, "
                    f"judged by their {'ids' if by_ids else 'equal rows'}; make the selections exclusive"
                )

    def to_dict(self) -> dict[str, Any]:
        """The fit's report: values, pulls, HESSE and MINOS errors, correlations and health."""
        return self._report

    @cached_property
    def _spread(self) -> Array:
        """The square root of the Gaussian measurements' covariance."""
        precision = self.precision if self.counted is None else self.counted.gaussian.precision[0]
        covariance = invert(precision)
        if np.count_nonzero(covariance) == np.count_nonzero(np.diag(covariance)):
            return np.sqrt(covariance)
        variances, axes = np.linalg.eigh(covariance)
        return axes * np.sqrt(np.maximum(variances, 0)) @ axes.T

    @cached_property
    def _report(self) -> dict[str, Any]:
        covariance, health, minos = invert(self.precision), {"valid": True}, None
        if self.counted is not None:
            covariance, minos, health = self.counted.minuit(self.names)
        errors = np.sqrt(np.maximum(np.diag(covariance), 0))
        known = np.where(errors > 0, errors, np.inf)
        intervals = {name: (-errors[k], errors[k]) for k, name in enumerate(self.names) if errors[k]}
        intervals |= minos or {}
        for cost in self.costs:  # where a cost is all that is known of a parameter, its own interval holds
            for name, variance in zip(cost["names"], np.diag(cost["covariance"]), strict=True):
                if name in intervals and np.isclose(errors[self.names.index(name)] ** 2, variance, atol=0):
                    intervals[name] = cost["minos"].get(name)
        health["valid"] &= all(cost["health"]["valid"] for cost in self.costs)
        return {
            "names": list(self.names),
            "values": self.values.tolist(),
            "pulls": (self.values / known).tolist(),
            "errors": [float(error) or None for error in errors],
            "minos": [intervals.get(name) and list(map(float, intervals[name])) for name in self.names],
            "correlations": (covariance / np.outer(known, known)).tolist(),
            "health": health,
        }


def fit_auxiliary(reference: Reference, more: Sequence[Nuisance] = ()) -> Auxiliary:
    """Fit the reference's nuisances, its control regions' and `more` to its auxiliary measurements."""
    regions = [item for item in reference.auxiliary if isinstance(item, stated.ControlRegion)]
    nuisances = [*reference.nuisances, *more, *(n for region in regions for n in region.reference.nuisances)]
    names = tuple(dict.fromkeys(nuisance.name for nuisance in nuisances))
    center, unit = np.zeros(len(names)), np.ones(len(names))
    for nuisance in nuisances:
        k = names.index(nuisance.name)
        if nuisance.measured and center[k] not in (0, nuisance.measured):
            raise HepgofError(f"nuisance {nuisance.name!r} is given with two different measured values")
        center[k], unit[k] = center[k] or nuisance.measured, unit[k] * (not nuisance.free)
    rates = _free_rates(nuisances)
    if not reference.auxiliary:
        return Auxiliary(names, center, np.diag(unit), rates=rates)

    def rows(wanted: Sequence[str], replaces: bool = True) -> list[int]:
        for name in wanted:
            if name not in names:
                raise HepgofError(f"a constraint names the unknown nuisance {name!r}; {suggest(name, names)}")
            if replaces and center[names.index(name)]:
                raise HepgofError(f"nuisance {name!r} has both measured= and a stated constraint; keep one")
            unit[names.index(name)] *= not replaces
        return [names.index(name) for name in wanted]

    gaussians, counts, costs = [], [], []
    for item in reference.auxiliary:
        if isinstance(item, stated.GaussianConstraint):
            gaussians.append((rows(item.nuisances), item.measured, item.covariance))
        elif isinstance(item, stated.LogNormalConstraint):
            place, norm = rows([item.nuisance]), _norm(item, nuisances)
            gaussians.append((place, [np.log(item.measured) / norm], [[(np.log(item.kappa) / norm) ** 2]]))
        elif isinstance(item, stated.PoissonConstraint):
            counts.append((rows([item.nuisance])[0], _norm(item, nuisances), item.observed, item.expected))
        elif isinstance(item, stated.CostConstraint):
            costs.append(found := item.fit)
            if not (own := [k for k, name in enumerate(found["names"]) if name in names]):
                raise HepgofError(
                    f"no parameter {list(found['names'])} of the cost is a nuisance {list(names)}"
                )
            place = rows([found["names"][k] for k in own], replaces=False)
            gaussians.append((place, found["values"][own], found["covariance"][np.ix_(own, own)]))
        elif not isinstance(item, stated.ControlRegion):
            raise HepgofError(
                f"auxiliary takes constraints and control regions, not a {type(item).__name__}; "
                "wrap a cost function in hepgof.CostConstraint"
            )
    precision, pull = np.diag(unit), np.zeros(len(names))
    for place, measured, covariance in gaussians:
        precision[np.ix_(place, place)] += np.linalg.inv(covariance)
        pull[place] += np.linalg.solve(covariance, measured - center[place])
    center = center + invert(precision) @ pull
    if not counts and not regions:
        return Auxiliary(names, center, precision, costs=tuple(costs), rates=rates)
    counted = CountMeasurements(names, GaussianTerm(center[None], precision[None]), counts, regions)
    events = {region.name: region.data for region in regions if region.reference.kind == "events"}
    if len(events) < sum(region.reference.kind == "events" for region in regions):
        raise HepgofError("each control region of events needs its own name=")
    auxiliary = Auxiliary(
        names, counted.found.center[0], counted.found.precision[0], counted, events, tuple(costs), rates=rates
    )
    for k, (name, sample) in enumerate(events.items()):
        for other in list(events)[:k]:
            if count := shared_events(sample, events[other]):
                raise HepgofError(f"{count} data events are in both control regions {other!r} and {name!r}")
    return auxiliary


def _free_rates(nuisances: Sequence[Nuisance]) -> dict[str, float]:
    free = {n.name for n in nuisances if n.free}
    norms = {name: {n.norm for n in nuisances if n.name == name and n.norm} for name in free}
    return {name: float(own.pop()) for name, own in norms.items() if len(own) == 1}


def _norm(
    item: stated.LogNormalConstraint | stated.PoissonConstraint, nuisances: Sequence[Nuisance]
) -> float:
    norms = {item.norm} if item.norm else {n.norm for n in nuisances if n.name == item.nuisance and n.norm}
    if len(norms) != 1:
        raise HepgofError(f"nuisance {item.nuisance!r} has no single norm; give its constraint a norm=")
    return norms.pop()

"""Methods on a model with several regions: frozen on each, and ranked together on the same toys."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hepgof.classical.counting import CountScan
from hepgof.inference.judging import distinct, ranked
from hepgof.inference.pvalues import tail_scores
from hepgof.inference.recommended import search_methods
from hepgof.inference.result import Result
from hepgof.inference.toys import Table
from hepgof.inputs.regions import in_region
from hepgof.method import Description, Method, Statistic, Throw, Values
from hepgof.model.base import Batch, Model, Observation


def applied(methods: Sequence[Method], model: Model) -> dict[str, Method]:
    """What is frozen on this model, by its key in `by_method`. Binned methods take all regions at once.

    Of the default search, each region gets the methods that suit its own features.
    """
    named = dict(zip(distinct([type(method).__name__ for method in methods]), methods, strict=True))
    if all(method.binned for method in methods) or not model.has_regions:
        return named
    regions, found = model.regions(), dict[str, Method]()
    several = len(methods) > 1 and not model.reference.binned  # one method alone need not load torch
    default = set(map(type, search_methods(model.reference))) if several else set()
    default = default if default <= set(map(type, methods)) else set()
    suited = {n: set(map(type, search_methods(r.model.reference))) for n, r in regions.items() if default}
    for key, method in named.items():
        names = [name for name in regions if type(method) not in default or type(method) in suited[name]]
        if method.binned or any(model.roles[name].tested for name in names):
            found[key] = method if method.binned else InEachRegion(method, names)
    return found | ({} if model.counted() is None else {"CountScan": CountScan()})


@dataclass(frozen=True)
class InEachRegion(Method):
    """A method whose channels are its own in every tested region."""

    method: Method
    regions: Sequence[str]
    throw: Throw | None = None

    def tuned(self, model: Model, throw: Throw) -> Method:
        return replace(self, throw=throw)

    def freeze(self, model: Model) -> Statistic:
        own, regions = {}, model.regions()
        for name in self.regions:
            with in_region(name):
                region = regions[name]
                method = self.method if self.throw is None else self.method.tuned(region.model, self.throw)
                own[name] = _InRegion(method.freeze(region.model), name, region.read)
        return _Together(own, [name for name in own if model.roles[name].tested])


class _InRegion(Statistic):
    """A region's statistic, on the batches of the whole."""

    def __init__(self, inner: Statistic, name: str, read: Callable[[Any], Batch]) -> None:
        self.inner, self.name, self.read, self.channels = inner, name, read, inner.channels
        _take_traits(self, [inner])

    def __call__(self, batch: Any) -> Values:
        if batch.toys is not None:
            return self.inner(self.read(batch))
        if self not in batch.shared:
            with in_region(self.name):
                values = self.inner(self.read(batch))
            gain = batch.shared.get("gains", {}).get(self.name, 0.0)
            batch.shared[self] = (
                values if values.delta is None else replace(values, delta=values.delta + gain)
            )
        return batch.shared[self]

    def describe(self, batch: Batch, values: Values) -> list[Description]:
        if (key := (self, "described")) not in batch.shared:
            with in_region(self.name):
                found = self.inner.describe(self.read(batch), values)
            batch.shared[key] = [replace(description, estimate=None) for description in found]
        return batch.shared[key]

    def only(self, channel: int, *settings: Any) -> tuple[Statistic, int]:
        statistic, column = self.inner.only(channel, *settings)
        return _InRegion(statistic, self.name, self.read), column


class _Together(Statistic):
    def __init__(self, own: Mapping[str, Statistic], tested: Sequence[str]) -> None:
        self.own, self.tested = own, tested
        self.places = [(name, c) for name in tested for c in range(len(own[name].channels))]
        self.channels = tuple(f"{own[name].channels[c]} in {name}" for name, c in self.places)
        _take_traits(self, list(own.values()))

    @property
    def regions(self) -> Mapping[str, Statistic]:
        return self.own

    def __call__(self, batch: Any) -> Values:
        values = {name: statistic(batch) for name, statistic in self.own.items()}
        tested = [values[name] for name in self.tested]

        def joined(key: str) -> Any:
            parts = [(getattr(own, key), own.statistic.shape) for own in tested]
            if all(part is None for part, _ in parts):
                return None
            return np.hstack(
                [np.broadcast_to(True if part is None else part, shape) for part, shape in parts]
            )

        columns = map(joined, ("statistic", "offset", "scale", "delta", "converged"))
        return Values(*columns, fitted=tested, by_region=Table.of(list(values.values())).standard)  # type: ignore[misc]

    def describe(self, batch: Batch, values: Values) -> list[Description]:
        return [
            replace(
                own, details={"region": name} | own.details, notes=tuple(f"{name}: {n}" for n in own.notes)
            )
            for name, found in zip(self.tested, values.fitted, strict=True)
            for own in self.own[name].describe(batch, found)
        ]

    def only(self, channel: int, *settings: Any) -> tuple[Statistic, int]:
        name, own = self.places[channel]
        return self.own[name].only(own, *settings)


def _take_traits(outer: Statistic, inner: Sequence[Statistic]) -> None:
    outer.tests_rate, outer.matched = any(s.tests_rate for s in inner), any(s.matched for s in inner)
    outer.device = inner[0].device
    outer.extrapolate, outer.reproducible = (
        all(getattr(own, key) for own in inner) for key in ("extrapolate", "reproducible")
    )
    outer.batch_size = min((own.batch_size for own in inner if own.batch_size), default=None)


def with_regions(
    result: Result, statistics: Sequence[Statistic], observation: Observation, null: Table
) -> Result:
    """The result with each region's own, from the same toys, and with the region that stands out most."""
    roles = observation.model.roles
    own: dict[str, dict[str, tuple[Statistic, slice]]] = {name: {} for name in roles}
    width = 0
    for method, statistic in zip(result.by_method, statistics, strict=True):
        for name, part in statistic.regions.items():
            own[name][method] = part, slice(width, width := width + len(part.channels))
    found, leads = {}, {}
    if not width and len(roles) == 1:
        found = dict.fromkeys(filter(None, roles), replace(result, nuisances={}, health={}))
    for name, parts in own.items() if width and width == null.by_region.shape[1] else ():
        if parts:
            toys = np.hstack([null.by_region[:, columns] for _, columns in parts.values()])
            table = Table(toys, toys, np.nan * toys, np.isfinite(toys))
            found[name] = ranked(list(parts), [part for part, _ in parts.values()], observation, table)[0]
            if roles[name].tested:
                scores = tail_scores(np.append(found[name].statistic, found[name].null_distribution))
                leads[name] = -found[name].pvalue, scores[0]
    for name, alone in found.items():
        observed, expected = observation.regions[name]
        own_fit = alone if roles[name].fitted else replace(alone, tau=None, delta=None)
        found[name] = replace(
            own_fit, region=name, role=roles[name].name, observed=observed, expected=expected
        )
    region = result.details.get("region") or max(leads or found, key=lambda n: leads.get(n, ()), default=None)
    return replace(result, by_region=found, region=region)

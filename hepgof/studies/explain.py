"""Where the data differ from the prediction."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inference.calibration import Calibration
from hepgof.inference.display import html_table
from hepgof.inference.result import Result, plain
from hepgof.inputs.sample import Sample, weights_of
from hepgof.inputs.sorting import as_reference
from hepgof.model.build import build_model
from hepgof.model.views.projections import Projection
from hepgof.numerics.randomness import stream
from hepgof.studies.box import DiscrepantBox, Sides, find_region
from hepgof.types import Array

Quantity = str | Callable[[Mapping[str, Array]], Any]
Function = Callable[[Array], Array]
_LARGEST = 100.0  # of |f|, which nothing bounds where the simulation has no events
_SAW_IT = 0.025  # the local p-value, about 2σ, below which a channel's fit is more than noise
_MOST_WINDOWS = 12  # spectators that are searched; as many as the report plots
_PROBES = 3000  # events on which the features are ranked


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """Where a test saw a difference. It describes the data after the fact; only the p-value is a test.

    Attributes:
        method: The method and channel whose fit it uses; None where no method learned a ratio.
        features: The columns that were inputs. The others are spectators.
        data: The data, with the reference's columns. Bins are events at their centres, weighted by count.
        prediction: The simulation, weighted with the nuisances fitted to the data.
        reconstruction: The simulation's weights in the method's fit, which are to look like the data.
        identities: Integer columns that name each data event, such as run, lumi and event.
    """

    method: str | None
    features: tuple[str, ...]
    data: Sample
    prediction: Sample
    reconstruction: Array | None
    identities: Mapping[str, Array]
    _fits: tuple[Function, ...]  # the method's f, then those of others that saw the discrepancy
    _on_data: Array | None  # f
    _order: Array  # the data's rows, by falling f
    _variances: Array | None  # of the prediction's bins
    _edges: Mapping[str, Array]  # of the columns that are known only in bins
    _seed: int

    @property
    def spectators(self) -> tuple[str, ...]:
        """The columns that no test looked at."""
        return tuple(name for name in self.prediction.labels if name not in self.features)

    def ratio(self, events: Any) -> Array:
        """The learned exp(f), data over prediction, on events with the features or with all columns."""
        if not self._fits:
            raise HepgofError("no method of this result learned a ratio; run one that does, such as NPLM")
        sample, labels = Sample(events), self.prediction.labels
        if sample.names is None:
            width = sample.values.shape[1]
            if width not in (len(labels), len(self.features)):
                raise HepgofError(f"the events have {width} columns; give the features {self.features}")
            sample = Sample(sample, names=labels if width == len(labels) else self.features)
        x = np.zeros((len(sample), len(labels)))
        x[:, [labels.index(name) for name in self.features]] = sample.select(self.features).values
        return np.exp(self._fits[0](x))

    def projection(self, quantity: Quantity, bins: Any = None, *, name: str | None = None) -> Projection:
        """Histograms of a column, or of a function that takes a mapping of the columns."""
        data, reference = (values_of(sample, quantity) for sample in (self.data, self.prediction))
        name = name or (quantity if isinstance(quantity, str) else "quantity")
        if bins is None and isinstance(quantity, str) and quantity in self._edges:
            bins = self._edges[quantity][np.isfinite(self._edges[quantity])]
        filled = Projection.of(name, data, reference, self._weights, self.reconstruction, bins)
        counts = weights_of(self.data).astype(int)
        anomalous = None if self._on_data is None else counts * (self._on_data > np.log(2))
        return replace(
            filled,
            data=filled.sums(data, counts).astype(int),
            variance=filled.variance if self._variances is None else filled.sums(reference, self._variances),
            anomalous=None if anomalous is None else filled.sums(data, anomalous).astype(int),
        )

    @cached_property
    def ranking(self) -> dict[str, float]:
        """Each feature's share of the learned discrepancy, largest first; empty without a learned ratio.

        It is the mean over the methods that saw the discrepancy, since one method may look at one feature
        only. What the shares leave of 1 is a difference in the overall rate.
        """
        if not self._fits:
            return {}
        shares = np.mean([self._shares(f) for f in self._fits], axis=0).tolist()
        return dict(sorted(zip(self.features, shares, strict=True), key=lambda item: -item[1]))

    def _shares(self, f: Function) -> Array:
        """The discrepancy is Σ w (exp(f/2) - 1)². A feature counts for the part of it that is lost when each
        event takes a random event's value of that feature."""
        x, sizes, rng = self.prediction.values, np.abs(self._weights), stream(self._seed, "ranking")
        change, lost = np.expm1(f(x) / 2), np.zeros(len(self.features))
        discrepancy = sizes * change**2
        if not discrepancy.sum() > 0:
            return lost
        probes, donors = (rng.choice(len(x), _PROBES, p=p / p.sum()) for p in (discrepancy, sizes))
        for k, j in enumerate(map(self.prediction.index, self.features)):
            swapped = x[probes]
            swapped[:, j] = x[donors, j]
            lost[k] = np.minimum((1 - np.expm1(f(swapped) / 2) / change[probes]) ** 2, 1).mean()
        rate = (np.sqrt(sizes @ (1 + change) ** 2) - np.sqrt(sizes.sum())) ** 2 / discrepancy.sum()
        return lost / (lost.sum() or 1) * max(1 - rate, 0)

    @cached_property
    def region(self) -> DiscrepantBox:
        """The box in the features where the counts differ most. It has no `bounds` if none stands out."""
        hints = []
        if self._on_data is not None and len(self._on_data):
            for f in (self._on_data, -self._on_data):
                hints += [np.where(f > level * f.max(), f, 0).clip(0) for level in (0.3, 0.7)]
        names = list(self.ranking or self.features)
        return self._box(names, hints)

    @cached_property
    def windows(self) -> dict[str, DiscrepantBox]:
        """For each spectator with such a place, the interval where the counts differ most, as for a peak."""
        found = {name: self._box([name], []) for name in self.spectators[:_MOST_WINDOWS]}
        return {name: region for name, region in found.items() if region.bounds}

    def _box(self, names: list[str], hints: list[Array]) -> DiscrepantBox:
        data, reference = (sample.select(names).values for sample in (self.data, self.prediction))
        variances = self._weights**2 if self._variances is None else self._variances
        sides = Sides(data, weights_of(self.data), reference, self._weights, variances)
        return find_region(names, sides, hints, self._edges)

    def events(self, count: int = 10) -> list[dict[str, Any]]:
        """The data events with the largest ratio, if any are known: row, identity, ratio and values."""
        if self._on_data is None:
            return []
        return [
            {
                "row": int(row),
                "identity": {key: column[row].item() for key, column in self.identities.items()},
                "ratio": float(np.exp(self._on_data[row])),
                "values": dict(zip(self.prediction.labels, self.data.values[row].tolist(), strict=True)),
            }
            for row in self._order[: max(count, 0)]
        ]

    def event_table(self, count: int = 10, columns: int = 12) -> list[list[str]]:
        """`events` as text under a header, with at most `columns` of the leading features and spectators."""
        names = [*(self.ranking or self.features), *self.spectators][:columns]
        rows = [
            [
                *map(str, ({"row": event["row"]} | event["identity"]).values()),
                f"{event['ratio']:.3g}",
                *(f"{event['values'][name]:.5g}" for name in names),
            ]
            for event in self.events(count)
        ]
        return [[*dict.fromkeys(["row", *self.identities]), "ratio", *names], *rows] if rows else []

    def to_dict(self) -> dict[str, Any]:
        """Plain values for strict JSON. An open end of the region is None."""
        return plain(
            {
                "method": self.method,
                "ranking": self.ranking,
                "region": vars(self.region),
                "windows": {name: vars(region) for name, region in self.windows.items()},
                "events": self.events(),
            }
        )

    def __repr__(self) -> str:
        return f"<Explanation: {self.region}>"

    def __str__(self) -> str:
        lines = [f"Region: {self.region}", *self.beyond_region()]
        return "\n  ".join(["Where they differ (chosen after looking, so no test):", *lines])

    def beyond_region(self) -> list[str]:
        """The windows, the ranking and the first events, as lines of text."""
        lines = [f"{label}: {text}" for label, text in self._summary()[1:]]
        if table := self.event_table(5, 6):
            widths = [max(map(len, column)) for column in zip(*table, strict=True)]
            lines.append("Events with the largest ratio:")
            lines += ["  " + "  ".join(map(str.rjust, row, widths)) for row in table]
        return lines

    def _repr_html_(self) -> str:
        table = self.event_table()
        return html_table(self._summary()) + (html_table(table[1:], table[0]) if table else "")

    def _summary(self) -> list[tuple[str, str]]:
        shares = ", ".join(f"{name} {share:.0%}" for name, share in list(self.ranking.items())[:8])
        windows = [("In a spectator", str(region)) for region in self.windows.values()]
        return [
            ("Region", str(self.region)),
            *windows,
            *[("Features", shares)] * (len(self.ranking) > 1),
        ]

    @property
    def _weights(self) -> Array:
        return weights_of(self.prediction)


def explain(
    result: Result, data: Any, reference: Any, *, identities: Mapping[str, Any] | None = None
) -> Explanation:
    """Find where the data of a result differ from the prediction.

    Args:
        result: A result, or one of its `by_method`, `by_channel` or `by_region` results. With several
            regions, it is the result's `region` that is explained, and `identities` are by region.
        data: The data that were tested.
        reference: What they were tested against, or the `Calibration`, which saves learning the nuisances'
            shapes again.
        identities: Columns that name each data event, such as {"run": ..., "lumi": ..., "event": ...}. By
            default they are the sample's own.
    """
    calibration = reference if isinstance(reference, Calibration) else None
    reference = calibration.reference if calibration else as_reference(reference, data)
    model = calibration.model if calibration else build_model(reference, result.seed or 0)
    if several := model.has_regions:
        if (region := result.region or result.details.get("region")) is None:
            raise HepgofError("this result names no region; explain the whole result or one of its by_region")
        result, (model, data) = result.by_region.get(region, result), model.alone(region, data)
        result = replace(result, observed=None) if result.role is None else result
        identities = None if identities is None else identities.get(region)
    sides = model.comparison(data)
    sample, count = sides.data, round(weights_of(sides.data).sum())
    rounding = len(sample) / 2 if several and sides.edges else 0  # of observations that are not whole
    if result.observed is not None and abs(result.observed - count) > rounding:
        raise HepgofError(f"the result is of {result.observed} events, but these data have {count}")
    if identities is None:
        identities = {} if sample.ids is None else {"id": sample.ids}
    named = {key: np.asarray(column) for key, column in identities.items()}
    for key, column in named.items():
        if column.shape != (len(sample),):
            raise HepgofError(
                f"identity {key!r} has shape {column.shape}, but there are {len(sample)} events"
            )
    sources = _sources(result)
    fits = tuple(partial(_bounded, part.alternative, sides.as_tested) for part in sources)
    on_data, order, reconstruction = None, np.empty(0, int), None
    if fits:
        reconstruction = sides.fitted(fits[0](sides.points.values))  # NPLM refits the nuisances beside f
        values = np.array([f(sample.values) for f in fits])
        on_data, order = values[0], np.lexsort((-values.sum(axis=0), -values[0]))  # a step gives ties
    return Explanation(
        method=sources[0].method if sources else None,
        features=sides.features,
        data=sample,
        prediction=Sample(sides.points, sides.fitted(0.0)),
        reconstruction=reconstruction,
        identities=named,
        _fits=fits,
        _on_data=on_data,
        _order=order[:0] if sides.edges else order,
        _variances=sides.variances,
        _edges=sides.edges,
        _seed=model.seed,
    )


def explanation_for(
    result: Result, data: Any, calibration: Calibration, identities: Mapping[str, Any] | None
) -> Explanation | None:
    """The explanation, where it adds to the result: bins have residuals, unless a search learned more."""
    if not (calibration.model.labels or _sources(result.by_region.get(result.region or "", result))):
        return None
    return explain(result, data, calibration, identities=identities)


def _sources(result: Result) -> list[Result]:
    """The channel whose f to show, then that of each other method that saw the discrepancy.

    Of the channels that saw it, the one with the largest statistic describes most of it. The one that fired
    is often a step, which is cheap in trials and says little about the shape.
    """
    methods = [list(part.by_channel.values()) or [part] for part in result.by_method.values() or [result]]
    methods = [[channel for channel in channels if channel.alternative] for channels in methods]
    level = max(_SAW_IT, min((channel.pvalue for channels in methods for channel in channels), default=0))
    methods = [[channel for channel in channels if channel.pvalue <= level] for channels in methods]
    fullest = [max(channels, key=lambda channel: channel.statistic) for channels in methods if channels]
    return sorted(fullest, key=lambda channel: -channel.statistic)


def _bounded(f: Any, as_tested: Function, x: Array) -> Array:
    return np.clip(f(as_tested(x)), -_LARGEST, _LARGEST) if len(x) else np.empty(0)


def values_of(sample: Sample, quantity: Quantity) -> Array:
    """A column of a sample, or a function of its columns."""
    if isinstance(quantity, str):
        return sample.values[:, sample.index(quantity)]
    values = Sample({"the quantity": quantity(dict(zip(sample.labels, sample.values.T, strict=True)))})
    if len(values) != len(sample):
        raise HepgofError(f"the quantity has {len(values)} values for {len(sample)} events")
    return values.values[:, 0]

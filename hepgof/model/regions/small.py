"""Many small regions as one histogram, so that a toy of all costs no more than their cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.histogram import Histogram, is_histogram
from hepgof.inputs.reference import Reference
from hepgof.inputs.regions import Role, in_region, processes_of
from hepgof.inputs.roles import listing
from hepgof.inputs.sample import Sample, weights_of
from hepgof.inputs.simulation import Simulation, read_simulation
from hepgof.model.auxiliary.measurements import Auxiliary
from hepgof.model.bins.bin_layout import BinLayout
from hepgof.model.bins.by_process import ByProcess, of_simulation
from hepgof.model.bins.counts import BinnedFit
from hepgof.model.bins.prediction import Prediction, predict
from hepgof.model.bins.variations import Sums, Varied
from hepgof.model.histograms.model import HistogramModel
from hepgof.model.regions.cells import WHOLE, Partition
from hepgof.model.regions.parts import Part
from hepgof.model.views.regions import Counted
from hepgof.types import Array

SMALL = ""  # their key among a combined model's members; no region has that name
_MOST_ENTRIES = 2**20  # toys times cells: 8 MB for each array
_KIND = 4.0  # weights within this factor are of one kind


@dataclass(frozen=True, eq=False)
class SmallRegion:
    """A region's simulation in its cells. A class that was never simulated has one empty cell."""

    name: str
    parent: str
    simulation: Simulation
    partition: Partition
    cell: Array  # of each simulated event
    parts: ByProcess
    exact: bool = False

    @classmethod
    def of(cls, part: Part, names: Sequence[str]) -> "SmallRegion":
        """However few its events are, for the parameters `names`."""
        reference = part.reference
        with in_region(part.name):
            simulation = read_simulation(reference, thin=True)
        labels = simulation.sample.labels if reference.features is None else reference.features
        partition = Partition.of(simulation, [simulation.sample.index(name) for name in labels])
        return cls._in_cells(part.name, part.parent, simulation, partition, names, reference.exact)

    @classmethod
    def never_simulated(cls, name: str, parent: str, data: Sample, names: Sequence[str]) -> "SmallRegion":
        """A class that only these data have."""
        none = Simulation(data[:0], np.empty(0), np.empty(0, np.intp), ("",), 0.0, (), ())
        return cls._in_cells(name, parent, none, WHOLE, names, False)

    @classmethod
    def _in_cells(
        cls,
        name: str,
        parent: str,
        simulation: Simulation,
        cells: Partition,
        names: Sequence[str],
        exact: bool,
    ) -> "SmallRegion":
        parts = of_simulation(simulation, names, BinLayout.of(Histogram(np.zeros(len(cells)))), cells)
        return cls(name, parent, simulation, cells, cells(simulation.sample.values), parts, exact)

    def sums(self, events: Any) -> Array:
        """The weights of other events in each cell."""
        sample = Sample(events).aligned(self.simulation.sample, "the data")
        return np.bincount(self.partition(sample.values), weights_of(sample), len(self.partition))

    def ranges(self, start: int, stop: int) -> dict[str, tuple[float, float]]:
        """The extent of the simulated events in a run of cells, unless that is all of them."""
        sample = self.simulation.sample
        x = sample.values[(self.cell >= start) & (self.cell < stop) & (stop - start < len(self.partition))]
        return {sample.labels[j]: (x[:, j].min(), x[:, j].max()) for j in self.partition.features if len(x)}


@dataclass(frozen=True, eq=False)
class SmallRegions:
    """The cells of some regions, end to end.

    Attributes:
        names: Their parameters.
        kinds: For each parent, the typical weights of its simulation, in these regions or in others.
    """

    regions: Sequence[SmallRegion]
    names: tuple[str, ...]
    kinds: Mapping[str, Array]
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, parts: Sequence[Part]) -> "SmallRegions":
        """The small ones among these."""
        small = [part for part in parts if part.small]
        names = tuple(dict.fromkeys(n.name for part in small for n in part.reference.nuisances))
        weights: dict[str, list[Array]] = {}
        for part in (part for part in parts if part.small or part.name != part.parent):
            own = processes_of(part.reference).values()
            weights.setdefault(part.parent, []).extend(weights_of(events) * scale for events, scale in own)
        kinds = {parent: kinds_of(np.concatenate(own)) for parent, own in weights.items()}
        note = (
            f"{len(small):,} of the {len(parts):,} regions are small or have no features, and are only "
            f"counted, in a few cells each: {listing([repr(part.name) for part in small])}."
        )
        return cls([SmallRegion.of(part, names) for part in small], names, kinds, (note,) * bool(small))

    def with_unknown(self, parents: Mapping[str, str], data: Mapping[str, Sample]) -> "SmallRegions":
        """With these classes too, which were never simulated."""
        more = [SmallRegion.never_simulated(n, parent, data[n], self.names) for n, parent in parents.items()]
        note = (
            f"{sum(len(data[name]) for name in parents):,} data events are in classes that were never "
            f"simulated: {listing([f'{name!r} ({len(data[name]):,})' for name in parents])}."
        )
        return replace(self, regions=[*self.regions, *more], notes=(*self.notes, note))

    @cached_property
    def layout(self) -> BinLayout:
        """Where each region's cells are. Without any region there is one empty cell, for the toys to draw."""
        parts = {region.name: region.parts.regions.parts[""] for region in self.regions}
        return BinLayout(parts or {SMALL: Histogram(np.zeros(1))})

    def counts(self, data: Mapping[str, Any]) -> dict[str, Array]:
        """The data of each region, as the model takes them."""
        for name in (region.name for region in self.regions):
            with in_region(name):
                if is_histogram(data[name]):
                    raise HepgofError("the data are a histogram and the reference is events; give one form")
                if (weights_of(data[name]) != 1).any():
                    raise HepgofError(
                        "the data have weights other than 1; only the reference can be weighted"
                    )
        return {region.name: region.sums(data[region.name]) for region in self.regions} or {
            SMALL: np.zeros(1)
        }

    def totals(self, counts: Mapping[str, Array]) -> dict[str, tuple[int, float]]:
        """Each region's observed and expected count."""
        return {r.name: (round(counts[r.name].sum()), float(r.simulation.expected)) for r in self.regions}

    def model(self, roles: Mapping[str, Role], seed: int) -> HistogramModel:
        """Their toys. The parameters are free until they are told more."""
        size = len(self.names)
        auxiliary = Auxiliary(self.names, np.zeros(size), np.zeros((size, size)))
        own = {region.name: roles[region.name] for region in self.regions}
        model = HistogramModel(Reference(Histogram(np.ones(1))), seed, (self._prediction(), auxiliary), own)
        model.batch_size = max(1, _MOST_ENTRIES // len(self.layout))
        return model

    def _prediction(self) -> Prediction:
        if not self.regions:
            return predict(self.layout, Sums(np.zeros(1), np.zeros(1)), np.empty((0, 1)), [])
        rows = [rows for _, _, rows in self.layout]
        labels = tuple(f"{r.name}, cell {k + 1}" for r in self.regions for k in range(len(r.partition)))
        cells = Histogram(np.zeros(len(labels)), edges=[labels])  # categories, so that no shift joins them
        prediction = predict(BinLayout.of(cells), *_joined([region.parts for region in self.regions], rows))
        exact = np.concatenate([np.full(len(r.partition), r.exact) for r in self.regions])
        weight = np.where(exact, 0, np.maximum(prediction.weight, self._with_unseen(prediction.base)))
        return replace(prediction, regions=self.layout, weight=weight)

    def _with_unseen(self, contents: Array) -> Array:
        """s = Σw² / Σw of each cell, with the events that it could have had of each kind that it lacks.

        A class that only a finely simulated process reached may well hold data from a coarse one. The cells
        without events of some kind would together have as many as there are cells with exactly one (Good,
        Biometrika 40 (1953) 237), and one more is allowed for.
        """
        weight = np.zeros(len(contents))
        by_parent: dict[str, list[tuple[SmallRegion, slice]]] = {}
        for region, (_, _, rows) in zip(self.regions, self.layout, strict=True):
            by_parent.setdefault(region.parent, []).append((region, rows))
        for parent, own in by_parent.items():
            if not len(kinds := self.kinds[parent]):
                continue
            place = np.concatenate([np.arange(rows.start, rows.stop) for _, rows in own])
            cell = np.searchsorted(place, np.concatenate([r.cell + rows.start for r, rows in own]))
            sizes = np.abs(np.concatenate([r.simulation.weights for r, _ in own]))
            cell, sizes = cell[sizes > 0], sizes[sizes > 0]
            kind = np.searchsorted(np.sqrt(kinds[1:] * kinds[:-1]), sizes)
            seen = np.bincount(cell * len(kinds) + kind, minlength=len(place) * len(kinds)).reshape(
                -1, len(kinds)
            )
            unseen = (seen == 0) * np.minimum(
                ((seen == 1).sum(axis=0) + 1) / ((seen == 0).sum(axis=0) + 1), 1
            )
            squares = np.bincount(cell, sizes**2, len(place)) + unseen @ kinds**2
            weight[place] = squares / np.maximum(
                contents[place] + unseen @ kinds, np.bincount(cell, sizes, len(place))
            )
        return weight


class SmallCounts(Counted):
    """The runs of cells in each small region."""

    def __init__(self, small: SmallRegions) -> None:
        self.regions = {region.name: region for region in small.regions}
        self.windows = {
            name: region.partition.windows() + small.layout.rows(name, "").start
            for name, region in self.regions.items()
        }

    def fit(self, batch: Any) -> BinnedFit:
        return batch.part(SMALL).fit

    def ranges(self, region: str, window: int) -> dict[str, tuple[float, float]]:
        return self.regions[region].ranges(*self.windows[region][window] - self.windows[region].min())


def kinds_of(weights: Array) -> Array:
    """The typical size of each kind of weight that is there, rising."""
    sizes = np.abs(weights[weights != 0])
    kind = np.floor(np.log(sizes.max(initial=0) / sizes) / np.log(_KIND)).astype(np.intp)
    sums = np.bincount(kind, sizes)
    return (np.bincount(kind, sizes**2)[sums > 0] / sums[sums > 0])[::-1]


def _joined(
    parts: Sequence[ByProcess], rows: Sequence[slice]
) -> tuple[Sums, Array, list[Varied], tuple[Array, Array] | None]:
    """The arguments of `predict`. A variation leaves the cells of the regions that lack it as they are."""
    totals = [part.total for part in parts]
    nominal = Sums(np.concatenate([t.values for t in totals]), np.concatenate([t.variances for t in totals]))
    variations: dict[tuple[Any, ...], Varied] = {}
    groups: dict[tuple[float, ...], Array] = {}
    for part, own in zip(parts, rows, strict=True):
        for k, varied in enumerate(map(part.varied, part.shapes)):
            key = (varied.name, varied.at, *varied.ends, sum(s.name == varied.name for s in part.shapes[:k]))
            if key not in variations:
                ends = {sign: Sums(nominal.values.copy(), nominal.variances.copy()) for sign in varied.ends}
                variations[key] = replace(varied, ends=ends)
            for sign, end in varied.ends.items():
                whole = variations[key].ends[sign]
                whole.values[own], whole.variances[own] = end.values, end.variances
        for column, content in zip(part.rates.T, part.nominal.values, strict=True):
            if (group := tuple(column)) not in groups:
                groups[group] = np.zeros(len(nominal.values))
            groups[group][own] += content
    rates = (np.array(list(groups)).T, np.array(list(groups.values()))) if any(map(any, groups)) else None
    return nominal, np.hstack([part.norms for part in parts]), list(variations.values()), rates

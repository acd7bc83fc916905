"""Extracted simulation as a Reference: scaled processes, nuisances and control regions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hepgof.analysis.config import Config, Simulated
from hepgof.analysis.extraction import Extraction, Survey
from hepgof.analysis.sources import Source, labelled
from hepgof.errors import HepgofError, suggest
from hepgof.inputs.nuisance import Nuisance
from hepgof.inputs.reference import Reference
from hepgof.inputs.sample import Process, Sample, weights_of
from hepgof.processors.condensing import Bins
from hepgof.processors.expressions.syntax import parse
from hepgof.processors.joining import Dataset
from hepgof.processors.pieces import NOMINAL, SEARCH, same
from hepgof.processors.prediction import fill, scaled_process, shape_nuisances, shapes_of

if TYPE_CHECKING:
    import hist

_OF_WEIGHTS = re.compile("sumw|weight", re.IGNORECASE)  # a recorded sum that is no count of events


@dataclass(frozen=True, eq=False)
class Prediction:
    """Each process's events, with separate samples among its variations, and the factor on its weights."""

    config: Config
    datasets: dict[str, Dataset]
    scales: dict[str, float]
    part: str = ""  # the one of the config's `regions` that it has been cut down to

    @classmethod
    def of(cls, extraction: Extraction, sources: Sequence[Source], bins: Bins | None = None) -> "Prediction":
        """Join and scale the simulated sources, in which each nominal precedes its varied samples."""
        config = extraction.config
        extraction.extract(sources)
        datasets: dict[str, Dataset] = {}
        scales: dict[str, float] = {}
        for source in sources:
            dataset = extraction.dataset(source, bins)
            scale = _scale(config, source, extraction.survey(source), dataset, alone=len(sources) == 1)
            if not source.variation:
                datasets[source.name], scales[source.name] = dataset, scale
                continue
            datasets[source.name].notes += dataset.notes
            for (region, _), events in dataset.samples.items():
                weights = weights_of(events) * (scale / scales[source.name])
                datasets[source.name].samples[region, source.variation] = type(events)(
                    events, weights
                ).released()
        prediction = cls(config, datasets, scales)
        prediction._require_events(SEARCH)
        if config.processor:
            _require_effects(sources, datasets)
        return prediction.scaled_to(config.expected) if config.expected else prediction

    @property
    def notes(self) -> list[str]:
        """What happened to the simulated input."""
        empty = [name for name, events in self.nominal().items() if not len(events)]
        notes = [note for dataset in self.datasets.values() for note in dataset.notes]
        return notes + [f"No event of the process {name!r} passes the selection." for name in empty]

    @property
    def cutflow(self) -> dict[str, dict[str, tuple[int, float]]]:
        """Each process's events and yield after each cut."""
        return {
            name: {
                cut: (count, weight * self.scales[name]) for cut, (count, weight) in dataset.cutflow.items()
            }
            for name, dataset in self.datasets.items()
        }

    def nominal(self, region: str = SEARCH) -> dict[str, Sample]:
        """Each process's events in a region, before scaling."""
        return {name: dataset.samples[region, NOMINAL] for name, dataset in self.datasets.items()}

    def scaled_to(self, count: float) -> "Prediction":
        """The same, with this yield in the search region."""
        total = sum(weights_of(events).sum() * self.scales[name] for name, events in self.nominal().items())
        if not total > 0:
            raise HepgofError(f"the simulation's weights sum to {total:.4g}; the total must be positive")
        return replace(self, scales={name: scale * count / total for name, scale in self.scales.items()})

    def events(self, region: str = SEARCH, backgrounds: Sequence[Any] = (), **settings: Any) -> Reference:
        """A region's simulated events as a Reference, with any `backgrounds` from data."""
        if not backgrounds:
            self._require_events(region)
        processes = [
            scaled_process(name, events, self.scales[name]) for name, events in self.nominal(region).items()
        ]
        nuisances = self._nuisances(region, [background.name for background in backgrounds])
        return Reference([*processes, *backgrounds], nuisances=nuisances, exact=self.config.exact, **settings)

    def binned(self, name: str, **settings: Any) -> Reference:
        """One of the config's histograms as a Reference."""

        def varied(changed: Mapping[str, Sample] | None) -> Any:
            return None if changed is None else self.histogram(name, changed)

        nuisances = [
            replace(n, up=varied(n.up), down=varied(n.down), processes=None) for n in self._nuisances(SEARCH)
        ]
        return Reference(self.histogram(name), nuisances=nuisances, exact=self.config.exact, **settings)

    def templates(self, name: str, **settings: Any) -> Reference:
        """The same, with a histogram for each process."""

        def filled(parts: Mapping[str, Sample] | None) -> Any:
            axes = {name: self.config.histograms[name].boundaries}
            return parts and {key: fill(axes, [(events, self.scales[key])]) for key, events in parts.items()}

        nuisances = [replace(n, up=filled(n.up), down=filled(n.down)) for n in self._nuisances(SEARCH)]
        processes = [Process(*item) for item in filled(self.nominal()).items()]
        return Reference(processes, nuisances=nuisances, exact=self.config.exact, **settings)

    def histogram(self, name: str, changed: Mapping[str, Sample] | None = None) -> "hist.Hist":
        """One of the config's histograms, summed over the processes, of which some may be `changed`."""
        parts = [
            (events, self.scales[process])
            for process, events in (self.nominal() | dict(changed or {})).items()
        ]
        return fill({name: self.config.histograms[name].boundaries}, parts)

    def variations(self) -> dict[str, dict[str, Sample]]:
        """For each variation's name, the processes that it changes in the search region."""
        by_name: dict[str, dict[str, Sample]] = {}
        for process, dataset in self.datasets.items():
            for variation, events in dataset.variations().items():
                by_name.setdefault(variation, {})[process] = events
        return by_name

    def _nuisances(self, region: str, backgrounds: Sequence[str] = ()) -> list[Nuisance]:
        """The config's nuisances, then one for each other variation that the processor gave."""
        shapes = shapes_of({name: dataset.variations(region) for name, dataset in self.datasets.items()})
        known, nuisances = list(shapes), []
        entries = labelled(self.config)
        for stem, entry in entries:
            namesakes = [other for _, other in entries if other.name == entry.name]
            measured = {other.measured for other in namesakes} - {0.0}
            if len(measured) > 1:
                raise HepgofError(f"the entries of nuisance {entry.name!r} differ in measured")
            shared: dict[str, Any] = {
                "measured": sum(measured),
                "free": any(other.free for other in namesakes),
            }
            acts = (region or self.part) in (entry.regions or [region or self.part])
            scaled = entry.processes and [p for p in entry.processes if p in (*self.datasets, *backgrounds)]
            if entry.norm is not None and acts and scaled != []:
                nuisances.append(Nuisance(entry.name, norm=entry.norm, processes=scaled, **shared))
            if entry.up or entry.down or (stem in shapes and not any(n.up or n.down for n in namesakes)):
                nuisances += shape_nuisances(entry.name, shapes.pop(stem, {}), at=entry.at, **shared) * acts
            elif entry.norm is None and self.datasets.keys() == self.config.simulation.keys():
                raise HepgofError(
                    f"nuisance {entry.name!r} has no effect, and the processor gives no variation "
                    "of that name; " + suggest(entry.name, known)
                )
        return nuisances + [
            nuisance for name, sides in shapes.items() for nuisance in shape_nuisances(name, sides)
        ]

    def _require_events(self, region: str) -> None:
        if any(map(len, self.nominal(region).values())):
            return
        if self.part:
            raise HepgofError("no simulated event passes its cuts; loosen them")
        if region:
            raise HepgofError(f"no simulated event passes the cuts of the control region {region!r}")
        raise HepgofError(
            empty_selection("the simulation", [dataset.cutflow for dataset in self.datasets.values()])
        )


def empty_selection(what: str, cutflows: Sequence[Mapping[str, tuple[int, float]]]) -> str:
    """A message that names the step at which the last events went."""
    flow = max(cutflows, key=lambda flow: sum(count > 0 for count, _ in flow.values()))
    before = 0
    for cut, (count, _) in flow.items():
        if not count and not before:
            return f"the selection of {what} is empty: its files have no entries"
        if not count:
            return f"the selection of {what} is empty: none of {before:,} events passes the cut {cut!r}"
        before = count
    return f"the selection of {what} is empty: every event was dropped for NaN, None or infinite values"


def require_distinct(samples: Mapping[str, Sample], files: Mapping[str, set[tuple[str, str]]]) -> None:
    """Refuse events that are in two samples. Only samples that share a file can have any."""
    names = list(samples)
    for k, first in enumerate(names):
        for second in names[k + 1 :]:
            if files[first] & files[second] and np.isin(samples[first].ids, samples[second].ids).any():  # type: ignore[arg-type]
                raise HepgofError(
                    f"{first} and {second} select the same events from one file; "
                    "give each its own files, or cuts that exclude each other"
                )


def _require_effects(sources: Sequence[Source], datasets: Mapping[str, Dataset]) -> None:
    """Refuse a shift that changes no event. Only its outcome shows whether a processor reads the branch."""
    shifts = {
        name: change.shift for s in sources for name, change in s.recipe.changes.items() if change.shift
    }
    for dataset in datasets.values():
        for (region, variation), events in dataset.samples.items():
            nominal = dataset.samples[region, NOMINAL]
            if variation in shifts and not (
                same(events.values, nominal.values) and same(events.weights, nominal.weights)
            ):
                del shifts[variation]
    for variation, shift in shifts.items():
        raise HepgofError(
            f"{variation} shifts {', '.join(shift)} and no selected event changes; shift the field that the "
            "processor reads, or remove that side"
        )


def require_yield(config: Config, source: Source, weighted: bool) -> None:
    """Refuse a simulated sample without weights, unless something else gives its yield."""
    sample = source.sample
    assert isinstance(sample, Simulated)
    if weighted:
        return
    scaled = config.regions and all(region.expected for region in config.regions.values())
    if sums := sample.sum_of_weights:
        if (sums.events and parse(sums.events).names()) or _OF_WEIGHTS.search(sums.branch or ""):
            raise HepgofError(
                f"{source.label} is divided by the sum of {sums.events or sums.branch}, but its events "
                "have no weight; give it one, such as 'weight: genWeight', or 'weight: 1' if that is meant"
            )
    elif not source.variation and len(config.simulation) > 1:
        raise HepgofError(f"{source.label} predicts no yield; give it a weight or a cross_section")
    elif not (source.variation or config.expected or config.shape_only or scaled):
        raise HepgofError(
            "the simulation predicts no yield; give it a weight or a cross_section, or set "
            "expected or shape_only"
        )


def _scale(config: Config, source: Source, survey: Survey, dataset: Dataset, alone: bool) -> float:
    """The factor on a sample's weights. It makes up for files that were skipped."""
    sample = source.sample
    assert isinstance(sample, Simulated)
    require_yield(config, source, dataset.weighted)
    stated = bool(config.expected or config.shape_only)
    sums, scale = sample.sum_of_weights, 1.0
    if sample.cross_section and config.luminosity and sums:
        recorded = sum(file.generated or 0 for file in survey.readable)
        total = sums.value or (dataset.generated if sums.events else recorded) or 0
        if not 0 < total < np.inf:
            raise HepgofError(
                f"the generator weights of {source.label} sum to {total:.4g}; it must be positive"
            )
        scale = sample.cross_section * config.luminosity / total
        if not sums.value:
            return scale
    lost = [entries for _, entries in survey.lost.values()]
    if not lost or (stated and alone):
        return scale
    if not sample.cross_section:  # its files may be different processes, or slices of one
        raise HepgofError(
            f"the yield of {source.label} comes from its weights, and those of a skipped file are unknown; "
            f"give it a cross_section, or repair the file ({next(iter(survey.lost.values()))[0]})"
        )
    if None in lost or not survey.entries:
        raise HepgofError(
            f"the yield of {source.label} cannot follow a skipped file whose size is unknown; take "
            f"sum_of_weights from the files, or repair it ({next(iter(survey.lost.values()))[0]})"
        )
    return scale * (1 + sum(filter(None, lost)) / survey.entries)

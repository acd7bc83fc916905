"""What a config hands to the engine: the Reference, the methods and the data."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

import hepgof
from hepgof.analysis.assembly import Prediction, empty_selection, require_distinct
from hepgof.analysis.config import Config
from hepgof.analysis.extraction import Extraction
from hepgof.analysis.named import entries_of
from hepgof.analysis.sources import Source, data_source, simulation_sources
from hepgof.errors import HepgofError, suggest
from hepgof.inference.recommended import recommended_methods
from hepgof.inputs.constraints import ControlRegion
from hepgof.inputs.reference import Reference
from hepgof.inputs.sample import Sample
from hepgof.io import storage
from hepgof.method import Method
from hepgof.processors.condensing import Bins
from hepgof.processors.joining import Dataset
from hepgof.processors.pieces import NOMINAL, SEARCH, first_id
from hepgof.processors.prediction import fill
from hepgof.types import Array


@dataclass(eq=False)
class Inputs:
    """Each is extracted on first use. Only `observed`, and what says so, reads the search region's data."""

    config: Config
    extraction: Extraction

    def __post_init__(self) -> None:
        self.simulated = simulation_sources(self.config)
        others = self.config.control_regions or self.config.backgrounds
        self.control = [data_source(self.config, control=True)] if others else []
        self.searched = data_source(self.config)

    def sources(self, blind: bool = False) -> list[Source]:
        """Everything to read, or all but the search region's data."""
        return [*self.simulated, *self.control, *([] if blind else [self.searched])]

    @cached_property
    def prediction(self) -> Prediction:
        """The scaled simulation."""
        prediction = Prediction.of(self.extraction, self.simulated, self.only_bins)
        self._require_distinct(prediction.nominal(), [])
        return prediction

    @cached_property
    def only_bins(self) -> Bins | None:
        """The bins in which the simulation is summed as it is read, where nothing needs its events."""
        if (name := self.lone_histogram) is None:
            return None
        files = [file for source in self.simulated if not source.variation for file in self._files(source)]
        shared = len(set(files)) < len(files)  # ids must show that such samples have no event in common
        return None if shared else Bins(name, self.config.histograms[name].boundaries)

    @cached_property
    def observed(self) -> Dataset:
        """The search region's data."""
        predicted, dataset = self.prediction.nominal(), self.extraction.dataset(self.searched)
        if any(self._files(self.searched) & self._files(source) for source in self.simulated):
            predicted = self.unbinned.prediction.nominal()  # with their ids
        events = dataset.samples[SEARCH, NOMINAL] = counted(dataset.samples[SEARCH, NOMINAL])
        if not len(events):
            raise HepgofError(empty_selection("the data", [dataset.cutflow]))
        events.aligned(next(iter(predicted.values())), "the data")
        self._require_distinct(predicted, [(self.searched, events)])
        numbers, names = list(_numbers(dataset).values()), ", ".join(_numbers(dataset))
        if len(numbers) > 1 and (repeats := _repeats(numbers)):
            if twice := _repeats([*numbers, *events.values.T]):
                raise HepgofError(
                    f"{twice:,} data events are there twice, with the same {names} and values; remove the "
                    "overlap of the files with a cut, or set 'event_numbers: []' if those number nothing"
                )
            dataset.notes.append(f"{repeats:,} data events repeat another's {names}.")
        return dataset

    @property
    def identities(self) -> dict[str, Array]:
        """What finds a data event again: its entry, its file's place among several, and its event numbers."""
        files, ids = self.extraction.survey(self.searched).files, self.observed.samples[SEARCH, NOMINAL].ids
        assert ids is not None
        firsts = np.array([first_id(file.uuid, file.tree) for file in files])
        order = np.argsort(firsts)
        place = order[np.searchsorted(firsts[order], ids, "right") - 1]
        found = {"row": ids - firsts[place]} | ({"file": place + 1} if len(files) > 1 else {})
        return found | _numbers(self.observed)

    @property
    def about_data(self) -> dict[str, Any]:
        """The arguments of `diagnose` that describe the search region's data."""
        own = {name: column for name, column in self.observed.numbers.items() if column.dtype.kind == "f"}
        about = {"identities": self.identities, "spectators": own, "bins": self.plot_bins}
        return about | ({"events": self.observed.samples[SEARCH, NOMINAL]} if self.lone_histogram else {})

    @property
    def plot_bins(self) -> dict[str, Any]:
        """The edges of the columns that have stated ones."""
        return {name: binning.boundaries for name, binning in self.config.histograms.items()}

    @cached_property
    def by_process(self) -> Reference:
        """The reference, with its processes kept apart where it is one histogram of their sum."""
        if self.lone_histogram is None:
            return self.reference
        same = {"size": self.reference.size, "auxiliary": self.reference.auxiliary}
        return self.prediction.templates(self.lone_histogram, **same)

    @property
    def unbinned(self) -> "Inputs":
        """The same, with events as the reference even where a histogram of them would do."""
        if self.lone_histogram is None:
            return self
        twin = Inputs(self.config, self.extraction)
        twin.lone_histogram = None
        return twin

    @cached_property
    def data(self) -> Any:
        """The search region's data, in the reference's form."""
        return self.in_form(self.observed.samples[SEARCH, NOMINAL])

    def in_form(self, events: Sample) -> Any:
        """Selected events in the reference's form."""
        return events if self.lone_histogram is None else self._filled(self.lone_histogram, events)

    @cached_property
    def reference(self) -> Reference:
        """The null hypothesis. With `shape_only` it needs the data's count."""
        config, prediction = self.config, self.prediction
        settings: dict[str, Any] = {"auxiliary": [*self.constraints, *self._control_regions()]}
        if self.lone_histogram is not None:
            size = round(self.data.values(flow=True).sum()) if config.shape_only else None
            return prediction.binned(self.lone_histogram, size=size, **settings)
        size = len(self.data) if config.shape_only else None
        labels = next(iter(prediction.nominal().values())).labels
        derived = [name for name, binning in config.histograms.items() if binning.expression]
        features = list(config.features) or [
            name for name in labels if name not in [*config.spectators, *derived]
        ]
        settings |= {"features": features or None, "objects": config.objects}
        return prediction.events(expected=config.expected, size=size, **settings)

    @cached_property
    def constraints(self) -> list[Any]:
        """The stated auxiliary measurements."""
        stated = [build(**settings) for build, settings in entries_of(self.config.constraints, "constraint")]
        known = [nuisance.name for nuisance in self.config.nuisances]
        for constraint in () if self.config.processor else stated:  # a processor may add nuisances
            for name in getattr(constraint, "nuisances", None) or [constraint.nuisance]:
                if name not in known:
                    raise HepgofError(
                        f"a constraint names the unknown nuisance {name!r}; {suggest(name, known)}"
                    )
        return stated

    @cached_property
    def stated_methods(self) -> list[Method]:
        """The methods that the config names, and those that its histograms call for."""
        methods = []
        for build, settings in self._entries:
            if _wants_bins(build, settings) and self.config.histograms and self.lone_histogram is None:
                bins = [{name: binning.boundaries} for name, binning in self.config.histograms.items()]
                methods += [build(**settings | {"bins": edges}) for edges in bins]
            else:
                methods.append(build(**settings))
        return methods

    @property
    def takes_recommended(self) -> bool:
        """Whether the recommended unbinned methods run."""
        return not self.config.methods and bool(self.config.features or self.config.processor)

    @cached_property
    def methods(self) -> list[Method]:
        """Every method to run."""
        return [
            *(recommended_methods(self.reference) if self.takes_recommended else ()),
            *self.stated_methods,
        ]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that a calibration depends on, but for its number of toys."""
        return storage.digest([self.reference, self.methods, self.config.seed])

    @property
    def notes(self) -> list[str]:
        """What happened to the input of the reference."""
        return [*self.prediction.notes, *(note for dataset in self._control for note in dataset.notes)]

    @property
    def data_notes(self) -> list[str]:
        """What happened to the search region's data."""
        return self.observed.notes

    def cutflow(self, blind: bool) -> dict[str, Any]:
        """Each sample's events and yield after each cut."""
        return ({} if blind else {"observed data": self.observed.cutflow}) | self.prediction.cutflow

    def described(self) -> list[str]:
        """A line about each input that is no ntuple, once it has been checked."""
        return []

    def histograms(self, blind: bool = False) -> dict[str, dict[str, Any]]:
        """Each of the config's histograms as hist objects: the prediction, its variations and the data."""
        changes: dict[str, dict[str, Sample]] = {"prediction": {}}
        changes |= self.prediction.variations() if self.config.histograms else {}
        return {
            name: {label: self.prediction.histogram(name, changed) for label, changed in changes.items()}
            | ({} if blind else {"data": self._filled(name, self.observed.samples[SEARCH, NOMINAL])})
            for name in self.config.histograms
        }

    @cached_property
    def _entries(self) -> list[tuple[Any, dict[str, Any]]]:
        entries = list(entries_of(self.config.methods, "method"))
        return entries or ([(hepgof.Deviance, {})] if self.config.histograms else [])

    @cached_property
    def lone_histogram(self) -> str | None:
        """The histogram that is the whole reference, where no method needs more and it loses nothing."""
        config = self.config
        by_process = any(n.norm is not None and n.processes is not None for n in config.nuisances)
        if len(config.histograms) != 1 or self.takes_recommended or by_process:
            return None
        return next(iter(config.histograms)) if all(_wants_bins(*entry) for entry in self._entries) else None

    @cached_property
    def _control(self) -> list[Dataset]:
        return [self.extraction.dataset(source) for source in self.control]

    def _control_regions(self) -> list[ControlRegion]:
        if self.config.control_regions and not (self.config.nuisances or self.prediction.variations()):
            raise HepgofError("control regions constrain nuisances, and there are none")
        return [
            ControlRegion(
                counted(self._control[0].samples[name, NOMINAL]),
                self.prediction.events(name),
                bins={name: region.histogram.boundaries},
                name=name,
            )
            for name, region in self.config.control_regions.items()
        ]

    def _filled(self, name: str, events: Sample) -> Any:
        return fill({name: self.config.histograms[name].boundaries}, [(events, 1.0)])

    def _files(self, source: Source) -> set[tuple[str, str]]:
        return {(file.uuid, file.tree) for file in self.extraction.survey(source).readable}

    def _require_distinct(self, processes: dict[str, Sample], others: list[tuple[Source, Sample]]) -> None:
        pairs = [
            (source, processes[source.name]) for source in self.simulated if not source.variation
        ] + others
        files = {source.label: self._files(source) for source, _ in pairs}
        require_distinct({source.label: events for source, events in pairs}, files)


def _wants_bins(build: Any, settings: dict[str, Any]) -> bool:
    takes_bins = getattr(build, "binned", False) and "bins" in inspect.signature(build).parameters
    return bool(takes_bins) and settings.get("bins") is None


def counted(events: Sample) -> Sample:
    """Data without weights."""
    if events.weights is not None and (events.weights != 1).any():
        raise HepgofError(
            "the processor gives the data weights other than 1; pass weights for simulation only"
        )
    events.weights = None
    return events


def _numbers(dataset: Dataset) -> dict[str, Array]:
    return {name: column for name, column in dataset.numbers.items() if column.dtype.kind != "f"}


def _repeats(columns: Sequence[Array]) -> int:
    order = np.lexsort(columns)
    return int(np.logical_and.reduce([np.diff(column[order]) == 0 for column in columns]).sum())

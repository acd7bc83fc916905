"""What a config with regions, classes or backgrounds from data hands to the engine.

All regions are extracted as one selection, with a column that numbers them, and are told apart here.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from hepgof.analysis.assembly import Prediction
from hepgof.analysis.config import Config
from hepgof.analysis.inputs import Inputs, counted
from hepgof.analysis.region_keys import Category, columns_in
from hepgof.analysis.sources import sideband_keys
from hepgof.errors import HepgofError
from hepgof.inputs.background import DataBackground
from hepgof.inputs.reference import Reference
from hepgof.inputs.regions import in_region
from hepgof.inputs.sample import Sample, weights_of
from hepgof.processors.pieces import FACTOR, NOMINAL, PART, SEARCH
from hepgof.processors.prediction import fill


class RegionInputs(Inputs):
    """Without `regions` there is one, named "". Sidebands are read with the control regions, so blind."""

    @staticmethod
    def is_meant(config: Config) -> bool:
        """Whether a config needs more than one plain region."""
        return bool(config.regions or config.backgrounds or config.split_by)

    def in_form(self, events: Sample) -> Any:
        found = {name: self._binned(name, self._part(name, events)) for name in self._regions}
        return found.get("", found)

    @cached_property
    def reference(self) -> Reference:
        auxiliary, regions = [*self.constraints, *self._control_regions()], {}
        for name in self._regions:
            with in_region(name):
                regions[name] = self._region(name)
        if "" in regions:
            return replace(regions[""], auxiliary=auxiliary)
        roles = {name: region.role for name, region in self._regions.items()}
        fitted, tested = (
            [n for n in roles if roles[n] in ("search", own)] for own in ("control", "predicted")
        )
        return Reference(regions, auxiliary=auxiliary, fit_in=fitted, test_in=tested)

    @property
    def about_data(self) -> dict[str, Any]:
        """With `regions`, the identities and spectators are by region."""
        about, events = super().about_data, self.observed.samples[SEARCH, NOMINAL]
        for key in ("identities", "spectators") if self.config.regions else ():
            rows = {name: self._rows(name, events) for name in self._regions}
            about[key] = {
                name: {k: column[own] for k, column in about[key].items()} for name, own in rows.items()
            }
        return about | {"events": {name: self._part(name, events) for name in self.config.regions} or None}

    @property
    def takes_recommended(self) -> bool:
        config = self.config
        own = any(region.features for region in config.regions.values())
        return super().takes_recommended or (not config.methods and (own or not config.histograms))

    @cached_property
    def lone_histogram(self) -> None:
        return None

    def histograms(self, blind: bool = False) -> dict[str, dict[str, Any]]:
        return {}  # a sum over the regions, without the backgrounds from data, would mislead

    @cached_property
    def _regions(self) -> Mapping[str, Category]:
        return self.config.regions or {"": Category(cuts={})}

    def _rows(self, name: str, events: Sample) -> Any:
        return (
            events.values[:, events.index(PART)] == list(self._regions).index(name) if name else slice(None)
        )

    def _part(self, name: str, events: Sample) -> Sample:
        """A region's events, without the columns that only others have."""
        if not name:
            return events
        others = {key for region in self._regions.values() for key in columns_in(self.config, region)}
        others = (others | self.config.columns.keys()) - columns_in(self.config, self._regions[name]).keys()
        kept = [label for label in events.labels if label != PART and label not in others]
        return events[self._rows(name, events)].select(kept).released()

    def _within(self, name: str, key: str) -> Prediction:
        """The simulation of one region, in its selection or in a sideband's."""
        datasets = {}
        for process, dataset in self.prediction.datasets.items():
            nominal = dataset.samples[key, NOMINAL]
            own, rows, samples = self._part(name, nominal), self._rows(name, nominal), {}
            for variation, events in ({NOMINAL: nominal} | dataset.variations(key)).items():
                if events.values is nominal.values:  # the rows are held once
                    samples[SEARCH, variation] = Sample(own, weights_of(events)[rows]).released()
                else:
                    samples[SEARCH, variation] = self._part(name, events)
            datasets[process] = replace(dataset, samples=samples)
        return replace(self.prediction, datasets=datasets, part=name)

    def _region(self, name: str) -> Reference:
        config, region, prediction = self.config, self._regions[name], self._within(name, SEARCH)
        labels = next(iter(prediction.nominal().values())).labels
        classes = () if region.histogram else list(region.split_by or config.split_by)
        stated = {*config.spectators, *region.spectators, *classes, *config.histograms}
        features = list(region.features or config.features) or [key for key in labels if key not in stated]
        if region.histogram:
            features = [str(region.histogram.expression)]
        size = None
        if config.shape_only and not (size := len(self._part(name, self.observed.samples[SEARCH, NOMINAL]))):
            raise HepgofError("the data have no events, so there is no shape to test; loosen its cuts")
        wanted = [key for key, own in config.backgrounds.items() if name in (own.regions or [name])]
        reference = prediction.events(
            backgrounds=[self._background(key, name) for key in wanted],
            expected=region.expected or (None if name else config.expected),
            size=size,
            features=features or list(config.histograms),
            split_by=classes,
            objects=region.objects or (None if region.features or region.histogram else config.objects),
        )
        return self._in_bins(name, reference) if region.histogram else reference

    def _background(self, name: str, region: str) -> DataBackground:
        background, keys = self.config.backgrounds[name], sideband_keys(name, self.config.backgrounds[name])
        data = [self._part(region, counted(self._control[0].samples[key, NOMINAL])) for key in keys]
        if not len(data[0]):
            raise HepgofError(
                f"no data event is in the sideband of {name!r}; its cuts replace only the top level's cuts, "
                "so move those that it inverts there"
            )
        simulated = [self._subtracted(self._within(region, key), background.subtract) for key in keys]
        if background.abcd is None:
            return DataBackground(name, data[0], FACTOR, subtract=simulated[0])
        return DataBackground.abcd(name, *data, subtract=simulated)

    @staticmethod
    def _subtracted(prediction: Prediction, names: list[str] | None) -> Reference | None:
        wanted = {name: own for name, own in prediction.datasets.items() if names is None or name in names}
        prediction = replace(prediction, datasets=wanted)
        return prediction.events() if any(map(len, prediction.nominal().values())) else None

    def _binned(self, name: str, events: Sample) -> Any:
        if (binning := self._regions[name].histogram) is None:
            return events
        return fill({str(binning.expression): binning.boundaries}, [(events, 1.0)])

    def _in_bins(self, name: str, reference: Reference) -> Reference:
        """A reference of events as one of histograms, with the same processes and nuisances."""

        def filled(parts: Mapping[str, Sample] | None) -> Any:
            return parts and {process: self._binned(name, events) for process, events in parts.items()}

        processes = [
            replace(part, events=self._binned(name, part.events), from_data=part.from_data is not False)
            for part in reference.source
        ]
        nuisances = [replace(n, up=filled(n.up), down=filled(n.down)) for n in reference.nuisances]
        return replace(reference, source=processes, nuisances=nuisances, features=None)

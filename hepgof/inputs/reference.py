"""The null hypothesis, as the user states it."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Literal

import numpy as np

from hepgof.distributions.owning import own_law
from hepgof.errors import HepgofError
from hepgof.inputs.background import with_backgrounds
from hepgof.inputs.bare import as_exact
from hepgof.inputs.histogram import Histogram, is_histogram
from hepgof.inputs.nuisance import Nuisance
from hepgof.inputs.objects import checked_objects, require_features, require_radians
from hepgof.inputs.owning import own_bins, own_events
from hepgof.inputs.regions import shared_out
from hepgof.inputs.sample import Process, Sample

Kind = Literal["events", "histogram", "density", "regions"]


def kind_of(source: Any) -> Kind:
    """What a source is, judged without importing the libraries that it may come from."""
    if kind := getattr(type(source), "source_kind", None):  # hepgof's own sources say so
        return kind
    if isinstance(source, Mapping) and source:
        if any(isinstance(part, Reference) for part in source.values()):
            return "regions"
        binned = is_workspace(source) or all(map(is_histogram, source.values()))
        return "histogram" if binned else "events"
    if is_histogram(source) or any(part.binned for part in processes_in(source)):
        return "histogram"
    return "density" if hasattr(type(source), "rvs") or hasattr(type(source), "icdf") else "events"


def is_workspace(source: Any) -> bool:
    """Whether it is a pyhf workspace, or the JSON of one."""
    return isinstance(source, Mapping) and {"channels", "measurements"} <= set(source)


def processes_in(source: Any) -> tuple[Process, ...]:
    """The processes of a source that is one or a list of them; otherwise none."""
    parts = source if isinstance(source, list | tuple) else (source,)
    if not all(isinstance(part, Process) for part in parts):
        return ()
    names = [part.name for part in parts]
    if len(set(names)) < len(names):
        raise HepgofError(f"each process needs its own name, but they are {names}")
    if len({part.binned for part in parts}) > 1:
        binned, other = (next(part.name for part in parts if part.binned == kind) for kind in (True, False))
        raise HepgofError(
            f"the process {binned!r} is a histogram and {other!r} is events; give all in one form, and "
            "wrap bin contents in hepgof.Histogram"
        )
    return tuple(parts)


def require_usable(source: Any) -> None:
    """Refuse what is none of the kinds of source, with what to give instead."""
    if isinstance(source, Mapping):
        model = "channels" in source and "measurements" not in source and holds_mappings(source["channels"])
    else:
        model = hasattr(source, "spec") and hasattr(type(source), "expected_actualdata")
    if model:
        raise HepgofError(
            "a pyhf model is not a whole workspace; give the workspace that it came from, or "
            "pyhf.Workspace.build(model, counts)"
        )
    if source is None or isinstance(source, str) or (callable(source) and kind_of(source) == "events"):
        raise HepgofError(
            f"the reference cannot be a {type(source).__name__}; give events, a histogram, a distribution "
            "such as scipy.stats.norm(0, 1), or a density function in hepgof.Parametric"
        )


def holds_mappings(items: Any) -> bool:
    """Whether it is a list such as a workspace's channels or observations."""
    return isinstance(items, list | tuple) and any(isinstance(item, Mapping) for item in items)


@dataclass(frozen=True, eq=False)
class Reference:
    """The prediction that data are tested against. It keeps its own copy of the arrays that it is given.

    Args:
        source: Events (a `Sample` or what it takes), a histogram or a mapping of regions to histograms, a
            list of `Process` and `DataBackground` of either, a pyhf workspace, a frozen scipy.stats
            distribution, a `Parametric` model, or a mapping of regions to their own `Reference`s.
        expected: The mean of the data's Poisson count, so that the rate is tested too. Weighted events and
            histograms default to their sum, with its statistical error.
        size: The data's fixed count, so that only the shape is tested.
        exact: The prediction has no statistical error. For events, this holds for binned tests only. A bare
            array is then bin contents, unless it has over 200 entries and a yield that is not their sum.
        nuisances: The systematic uncertainties. Those of one name are one parameter in all regions.
        auxiliary: Measurements that constrain the nuisances, in place of or beside their unit Gaussians.
        features: The columns that the tests look at; all by default. The others can still be binned by
            name and plotted.
        split_by: Columns of whole numbers, such as counts of jets. Each combination of their values is a
            region, named as in "jets=2, leptons=1".
        fit_in: The regions whose data determine the nuisances; all by default. The others are predicted.
        test_in: The regions that count in the global p-value; all by default. Each has its own p-value too.
        masked: Regions that are left out altogether. Their data need not be given.
        objects: Particles, jets and missing momentum by name, whose masses, distances and sums the default
            search then scans. Each maps `pt`, `eta`, `phi` and `mass`, or `px`, `py`, `pz` and `energy`, to a
            feature or a number. The mass is 0 by default. One without `eta` or `pz` is missing momentum.
    """

    source: Any
    _: KW_ONLY
    expected: float | None = None
    size: int | None = None
    exact: bool = False
    nuisances: Sequence[Nuisance] = ()
    auxiliary: Sequence[Any] = ()
    features: Sequence[str] | None = None
    split_by: Sequence[str] = ()
    fit_in: Sequence[str] | None = None
    test_in: Sequence[str] | None = None
    masked: Sequence[str] = ()
    objects: Mapping[str, Mapping[str, Any]] | None = None

    def __post_init__(self) -> None:
        require_usable(self.source)
        if self.expected is not None and self.size is not None:
            raise HepgofError("give expected= (rate and shape) or size= (shape only), not both")
        if self.expected is not None and not (isinstance(self.expected, Real) and 0 < self.expected < np.inf):
            raise HepgofError(f"expected must be a positive number, not {self.expected!r}")
        if self.size is not None:
            if not (isinstance(self.size, Real) and self.size >= 1 and self.size % 1 == 0):
                raise HepgofError(f"size must be a positive whole number, not {self.size!r}")
            self._set("size", int(self.size))
        for key in ("nuisances", "auxiliary", "split_by", "masked"):
            self._set(key, _as_tuple(getattr(self, key)))
        for key in ("features", "fit_in", "test_in"):
            self._set(key, None if getattr(self, key) is None else _as_tuple(getattr(self, key)))
        for nuisance in self.nuisances:
            if not isinstance(nuisance, Nuisance):
                raise HepgofError(f"nuisances must be hepgof.Nuisance objects, not {type(nuisance).__name__}")
        for key, value in zip(
            ("source", "nuisances"), with_backgrounds(self.source, self.nuisances), strict=True
        ):
            self._set(key, value)
        if self.exact and any(part.from_data is not False for part in processes_in(self.source)):
            raise HepgofError("a background from data has a statistical error; leave out exact")
        if self.exact and self.kind == "events":
            self._set("source", as_exact(self.source, self.expected or self.size))
        self._set("objects", checked_objects(self.objects))
        if self.objects and self.kind not in ("events", "regions"):
            raise HepgofError("objects need a reference of simulated events; give events, or leave them out")
        if self.kind == "events":
            self._read_events()
        elif self.kind == "histogram":
            self._read_bins()
        elif self.kind == "density":
            self._set("source", own_law(self.source))
        elif self.kind == "regions":
            for key, value in zip(("source", "auxiliary", "nuisances"), (*shared_out(self), ()), strict=True):
                self._set(key, value)
        if self.split_by and self.kind != "events":
            raise HepgofError("split_by needs simulated events; name the regions of histograms in a mapping")

    @property
    def kind(self) -> Kind:
        """Whether the source is events, histograms, a density or regions."""
        return kind_of(self.source)

    @property
    def binned(self) -> bool:
        """Whether the prediction is known only in bins."""
        if self.kind == "regions":
            return all(region.binned for region in self.source.values())
        return self.kind == "histogram"

    @property
    def dimension(self) -> int:
        """How many features of each event the tests look at; 0 where there are only bins."""
        if self.kind == "regions":
            return max(region.dimension for region in self.source.values())
        if self.binned or self.features:
            return 0 if self.binned else len(self.features or ())
        if self.kind == "density":
            from hepgof.distributions.parametric import Parametric  # it loads scipy.stats

            return Parametric.of(self.source).law.dimension
        labels = (self.source if isinstance(self.source, Sample) else self.source[0].events).labels
        return len(set(labels) - set(self.split_by))

    @property
    def has_objects(self) -> tuple[bool, ...]:
        """Whether objects are named: in each region of a mapping, or else in the whole."""
        regions = self.source.values() if self.kind == "regions" else [self]
        return tuple(bool(region.objects) for region in regions)

    @cached_property
    def learned(self) -> dict[str, Any]:
        """What set-ups have learned from the varied samples. A calibration's file keeps it."""
        return {}

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _read_events(self) -> None:
        """Make every source a Sample, so that bad input fails here."""
        source, named = self.source, (*(self.features or ()), *self.split_by)
        if parts := processes_in(source):
            names = [part.name for part in parts]
            largest = max((part.events for part in parts), key=len).weighted(named, bool(self.features))
            samples = [own_events(part.events.weighted(largest.labels)) for part in parts]
            pairs = zip(parts, samples, strict=True)
            self._set("source", tuple(replace(part, events=sample) for part, sample in pairs))
        else:
            names, samples = [], [own_events(Sample(source).weighted(named, bool(self.features)))]
            self._set("source", samples[0])
        if not any(map(len, samples)):
            raise HepgofError("the reference has no events; is the selection empty?")
        if not names and samples[0].weights is None and self.expected is None and self.size is None:
            raise HepgofError(
                "unweighted events predict no yield: give expected=N to test rate and shape, "
                "or size=n to test the shape alone; if these are bin contents, wrap them in hepgof.Histogram"
            )
        for feature in named:
            samples[0].index(feature)
        if self.objects:
            tested = [name for name in self.features or samples[0].labels if name not in self.split_by]
            require_features(self.objects, tested, samples[0].labels)
            require_radians(self.objects, max(samples, key=len))

        held = list(samples)

        def own(events: Any, what: str) -> Sample:
            held.append(
                own_events(Sample(events).weighted(samples[0].labels).aligned(samples[0], what), *held)
            )
            return held[-1]

        self._read_variations(own, names)

    def _read_bins(self) -> None:
        """Make every histogram a Histogram. hepgof's other sources hold their own arrays."""
        if is_workspace(self.source):
            self._set("source", copy.deepcopy(self.source))
        elif parts := processes_in(self.source):
            if len({isinstance(part.events, Mapping) for part in parts}) > 1:
                raise HepgofError(
                    "some processes map regions to histograms and others do not; name all regions"
                )
            self._set("source", tuple(replace(part, events=own_bins(part.events)) for part in parts))
            self._read_variations(_varied_bins, [part.name for part in parts])
        elif isinstance(self.source, Histogram) or not hasattr(type(self.source), "source_kind"):
            self._set("source", own_bins(self.source))
            self._read_variations(_varied_bins)

    def _read_variations(self, own: Callable[[Any, str], Any], processes: Sequence[str] = ()) -> None:
        def read(varied: Any, what: str) -> Any:
            if len(processes) == 1 and not (isinstance(varied, Mapping) and set(varied) == set(processes)):
                varied = {processes[0]: varied}
            if not processes:
                return own(varied, what)
            if not isinstance(varied, Mapping) or not set(varied) <= set(processes):
                form = "events" if self.kind == "events" else "histograms"
                raise HepgofError(f"{what} must map some of the processes {processes} to their varied {form}")
            return {name: own(events, what) for name, events in varied.items()}

        def side(nuisance: Nuisance, key: str) -> Any:
            varied = getattr(nuisance, key)
            return None if varied is None else read(varied, f"the {key} variation of {nuisance.name!r}")

        self._set(
            "nuisances", tuple(replace(n, up=side(n, "up"), down=side(n, "down")) for n in self.nuisances)
        )


def _varied_bins(varied: Any, what: str) -> Any:
    if isinstance(varied, Sample):
        raise HepgofError(f"the reference is binned, so {what} must be a histogram or an array of counts")
    return own_bins(varied)


def _as_tuple(items: Any) -> tuple[Any, ...]:
    if items is None:
        return ()
    return tuple(items) if hasattr(items, "__iter__") and not isinstance(items, str) else (items,)

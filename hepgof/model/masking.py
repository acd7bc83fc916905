"""The data and the reference without a window or without some runs, for testing the rest."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.inputs.reference import Reference, processes_in
from hepgof.inputs.regions import in_region
from hepgof.inputs.roles import run_among
from hepgof.inputs.sample import Sample
from hepgof.inputs.sorting import as_reference
from hepgof.model.cutting import (
    outside,
    refilled,
    with_free_rate,
    without_bins,
    without_events,
    without_region,
)
from hepgof.model.regions.naming import Window, by_region, events_in, origin_of, simulated
from hepgof.model.regions.parts import stated_regions
from hepgof.types import Array

_COLUMNS = ("identities", "spectators")


def masked(
    data: Any,
    reference: Any,
    *,
    window: Mapping[str, Any] | None = None,
    region: str | None = None,
    runs: Collection[Any] = (),
    identities: Mapping[str, Any] | None = None,
    luminosity: float | None = None,
) -> tuple[Any, Reference]:
    """The data and the reference that are left, as the first arguments of `goodness_of_fit`.

    A mask that was chosen where the data disagree makes the rest agree a little better than it should.
    A `ControlRegion` stays as it is.

    Args:
        window: Columns or axes with their (low, high), such as a diagnosis's `place.bounds`. None is an open
            end. Events with low ≤ value < high in all of them are left out, as are bins with such centres.
        region: The only region in which the window acts. Without a window, all of that region is left out.
        runs: The runs whose data are left out: numbers, or ranges such as "3-7" or (3, 7).
        identities: Columns of the data, among which is the run number, as in `diagnose`.
        luminosity: The share of the luminosity that the other runs have. Without it, the rate floats.
    """
    return Mask.of(window, region, runs, luminosity).apply(data, reference, {"identities": identities})[:2]


@dataclass(frozen=True)
class Mask:
    """The settings of `masked`, checked."""

    window: Window = field(default_factory=dict)
    region: str | None = None
    runs: tuple[tuple[int, int], ...] = ()
    luminosity: float | None = None

    @classmethod
    def of(cls, window: Any, region: str | None, runs: Any, luminosity: Any) -> "Mask":
        """From what a user gave."""
        if isinstance(runs, Integral | str):
            runs = re.sub(r"\s*-\s*", "-", str(runs)).replace(",", " ").split()
        ranges = tuple(map(_range, runs))
        if not (window or ranges or region):
            raise HepgofError("there is nothing to mask; give a window, a region or runs")
        if not isinstance(window or {}, Mapping):
            raise HepgofError(f"the window must map columns to their (low, high), not {window!r}")
        if luminosity is not None and not (
            ranges and isinstance(luminosity, float | int) and 0 < luminosity <= 1
        ):
            raise HepgofError(f"luminosity is the share that masked runs leave, up to 1, not {luminosity!r}")
        return cls(
            {name: _ends(name, ends) for name, ends in (window or {}).items()}, region, ranges, luminosity
        )

    def __str__(self) -> str:
        window = " and ".join(
            f"{name} from {low:.12g} to {high:.12g}" for name, (low, high) in self.window.items()
        )
        place = " in ".join(filter(None, (window, self.region and f"the region {self.region}")))
        runs = ", ".join(str(first) if first == last else f"{first} to {last}" for first, last in self.runs)
        return " and ".join(filter(None, (place, runs and f"run {runs}")))

    @property
    def note(self) -> str:
        """For the result of the rest."""
        return f"This is the rest of the data, without {self}."

    @property
    def options(self) -> list[str]:
        """Its window, region and runs, as the commands take them."""
        words = [f"--mask-window={name}={low:.12g},{high:.12g}" for name, (low, high) in self.window.items()]
        runs = ",".join("-".join(map(str, dict.fromkeys(ends))) for ends in self.runs)
        return (
            words
            + [f"--mask-region={self.region}"] * bool(self.region)
            + [f"--mask-runs={runs}"] * bool(runs)
        )

    def apply(
        self, data: Any, reference: Any, about: Mapping[str, Any]
    ) -> tuple[Any, Reference, dict[str, Any]]:
        """What is left of both, and of the arguments of `diagnose` that are `about` the data."""
        reference = as_reference(reference, data)
        if self.region is not None and any(origin_of(reference, self.region)) and not self.window:
            reference = without_region(reference, self.region)
        regions, given = dict(stated_regions(reference)), by_region(reference, data)
        columns = {key: by_region(reference, about[key], nested=True) for key in _COLUMNS if about.get(key)}
        filled = by_region(reference, about["events"]) if about.get("events") else {}
        events, windows = self._windows(reference, regions, given, filled)
        kept = {name: outside(own, windows.get(name, {})) for name, own in events.items()}
        before = sum(map(np.count_nonzero, kept.values()))
        kept = self._without_runs(kept, columns.get("identities", {}))
        if kept and not (after := sum(map(np.count_nonzero, kept.values()))):
            raise HepgofError("the mask leaves no data event")
        for name, rows in kept.items():
            filled[name], share = events[name][rows], self.luminosity or after / before
            with in_region(name):
                if name not in windows:
                    given[name], regions[name] = refilled(given[name], regions[name], filled[name], share)
                else:
                    given[name] = filled[name]
                if name in windows and (windows[name] or self.runs):
                    regions[name] = without_events(regions[name], windows[name], len(given[name]), share)
            if self.runs and self.luminosity is None:
                regions[name] = with_free_rate(regions[name])
            for own in (own for own in columns.values() if name in own):
                own[name] = {key: np.asarray(column)[rows] for key, column in own[name].items()}
        about = {
            **about,
            **{key: own.get("", own) or None for key, own in (columns | {"events": filled}).items()},
        }
        return given.get("", given), regions.get("") or replace(reference, source=regions), about

    def _windows(
        self,
        reference: Reference,
        regions: dict[str, Reference],
        given: dict[str, Any],
        filled: Mapping[str, Sample],
    ) -> tuple[dict[str, Sample], dict[str, Window]]:
        """The data events that may be cut, and the window of each region of events. It masks bins in place.

        Args:
            filled: The events behind histograms, where they are known.
        """
        parent, within = (None, {}) if self.region is None else origin_of(reference, self.region)
        events, windows, known = {}, dict[str, Window](), set[str]()
        for name in (name for name in regions if name in given and name not in reference.masked):
            region, acts = regions[name], parent in (None, name)
            with in_region(name):
                if (own := events_in(region, given[name])) is not None and simulated(region):
                    known |= set(own.labels) if acts else set()
                    acts = acts and bool(self.window) and self.window.keys() <= set(own.labels)
                    events[name], windows[name] = own, {**within, **self.window} if acts else {}
                    continue
                if self.runs and not (name in filled and processes_in(region.source)):
                    raise HepgofError("this reference cannot lose runs; fill its histograms without them")
                events |= {name: filled[name]} if self.runs else {}
                if acts and (self.window or (self.region is not None and not name and not within)):
                    if own is not None or simulated(region):
                        raise HepgofError("a window takes simulated events, or a histogram as the data")
                    only = None if name else self.region
                    given[name], regions[name], axes = without_bins(given[name], region, self.window, only)
                    known |= axes
        for key in self.window.keys() - known:
            raise HepgofError(f"there is no column or axis {key!r} to mask; {suggest(key, sorted(known))}")
        return events, windows

    def _without_runs(self, kept: dict[str, Array], identities: Mapping[str, Any]) -> dict[str, Array]:
        numbers = {}
        for name, rows in kept.items() if self.runs else ():
            with in_region(name):
                if (column := run_among(identities.get(name, ()))) is None:
                    raise HepgofError("masking runs needs the data's run numbers, in a column such as `run`")
                numbers[name] = np.asarray(identities[name][column])
                if numbers[name].shape != rows.shape:
                    raise HepgofError(f"there are {numbers[name].size} run numbers for {len(rows)} events")
        for first, last in self.runs:
            lost = {name: (own >= first) & (own <= last) for name, own in numbers.items()}
            if not any(own.any() for own in lost.values()):
                raise HepgofError(f"the data have no event of {Mask(runs=((first, last),))}; do not mask it")
            kept = {name: rows & ~lost[name] for name, rows in kept.items()}
        return kept


def _ends(name: str, ends: Any) -> tuple[float, float]:
    try:
        low, high = (
            way * np.inf if end is None else float(end) for end, way in zip(ends, (-1, 1), strict=True)
        )
    except (TypeError, ValueError):
        low = high = np.nan
    if not low < high:
        raise HepgofError(f"the window in {name!r} must be two numbers, the lower first, not {ends!r}")
    return low, high


def _range(runs: Any) -> tuple[int, int]:
    typed = (
        re.fullmatch(r"\s*([0-9]{1,18})(?:\s*-\s*([0-9]{1,18}))?\s*", runs) if isinstance(runs, str) else None
    )
    ends = np.ravel([int(end) for end in typed.groups() if end] if typed else runs)
    if ends.dtype.kind not in "iuf" or len(ends) not in (1, 2) or (ends % 1 != 0).any() or ends[0] > ends[-1]:
        raise HepgofError(f"a run is a whole number, and a range is like 3-7, not {runs!r}")
    return int(ends[0]), int(ends[-1])

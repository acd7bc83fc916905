"""The data and the reference without a window or without some runs, for testing the rest."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.inputs.nuisance import Nuisance
from hepgof.inputs.partners import partners
from hepgof.inputs.reference import Reference, is_histogram, processes_in
from hepgof.inputs.roles import run_among
from hepgof.inputs.sample import Sample, weights_of
from hepgof.inputs.sorting import as_reference
from hepgof.model.bins.bin_layout import BinLayout
from hepgof.model.build import build_model
from hepgof.model.views.lattice import Lattice
from hepgof.types import Array

Window = Mapping[str, tuple[float, float]]
LUMINOSITY = "luminosity left"  # the free rate that stands for it where it is not known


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
    Control regions stay as they are.

    Args:
        window: Columns or axes with their (low, high), such as a diagnosis's `place.bounds`. None is an open
            end. Events with low ≤ value < high in all of them are left out, as are bins with such centres.
        region: The only region in which the window acts. Without a window, all of that region is left out.
        runs: The runs whose data are left out: numbers, or ranges such as "3-7" or (3, 7).
        identities: Columns of the data, among which is the run number, as in `diagnose`.
        luminosity: The share of the luminosity that the other runs have. Without it, the rate floats.
    """
    return Mask.of(window, region, runs, luminosity).apply(data, reference, identities or {})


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

    def columns_left(self, data: Any, about: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments of `diagnose`, with the `identities` and `spectators` of the events that are left."""
        found = dict(about)
        if keys := [key for key in ("identities", "spectators") if about.get(key)]:
            kept = self.keeps(Sample(data), about.get("identities", {}))
            found |= {key: {name: column[kept] for name, column in about[key].items()} for key in keys}
        return found

    def apply(self, data: Any, reference: Any, identities: Mapping[str, Any]) -> tuple[Any, Reference]:
        """What is left of both."""
        reference = as_reference(reference, data)
        if reference.binned or (reference.kind == "density" and is_histogram(data)):
            if self.runs:
                raise HepgofError("histograms have no run numbers; fill them again without those runs")
            return _without_bins(data, reference, self.window, self.region)
        if reference.kind != "events" or is_histogram(data):
            raise HepgofError(
                "only simulated events can be masked event by event; test a histogram of the data"
            )
        if self.region is not None:
            raise HepgofError(f"there is no region {self.region!r}; the reference has only one")
        sample = _read(data, reference)
        left, before = sample[self.keeps(sample, identities)], _outside(sample, self.window).sum()
        if not len(left):
            raise HepgofError("the mask leaves no data event")
        return left, self._cut(reference, len(left), len(left) / before)

    def keeps(self, sample: Sample, identities: Mapping[str, Any]) -> Array:
        """Which data events are left."""
        kept = _outside(sample, self.window)
        if not self.runs:
            return kept
        if (name := run_among(identities)) is None:
            raise HepgofError("masking runs needs the data's run numbers, in a column such as `run`")
        if (numbers := np.asarray(identities[name])).shape != kept.shape:
            raise HepgofError(f"there are {numbers.size} run numbers for {len(kept)} events")
        for first, last in self.runs:
            if not (within := (numbers >= first) & (numbers <= last)).any():
                raise HepgofError(f"the data have no event of {Mask(runs=((first, last),))}; do not mask it")
            kept &= ~within
        return kept

    def _cut(self, reference: Reference, count: int, share: float) -> Reference:
        """Each varied event is cut by its own values. A stated yield goes into the weights before the cut.

        A rate that floats starts at the `share` of the data that the other runs have.
        """
        parts, nominal = processes_in(reference.source), _nominal(reference)
        total = sum(weights_of(p.events).sum() * p.scale for p in parts) or weights_of(nominal[""]).sum()
        factor = (self.luminosity or share) * (reference.expected or total) / total

        def cut(events: Sample, process: str) -> Sample:
            own, ids = nominal[process], events.ids
            weights = weights_of(events) * (
                weights_of(own).mean() if events.weights is None and len(own) else 1
            )
            if own.ids is None and any(n.has_shape for n in reference.nuisances):  # the cut would part pairs
                ids = np.arange(len(events)) + len(own) * (events is not own)
                ids = ids if events is own else np.where((rows := partners(own, events)) < 0, ids, rows)
            named = Sample(events, weights * factor, ids=ids, names=own.names)
            return named[_outside(named, self.window)].released()

        def side(varied: Any) -> Any:
            if isinstance(varied, Mapping):
                return {name: cut(events, name) for name, events in varied.items()}
            return None if varied is None else cut(varied, "")

        nuisances = [replace(n, up=side(n.up), down=side(n.down)) for n in reference.nuisances]
        if self.runs and self.luminosity is None and reference.size is None:
            nuisances.append(
                Nuisance(LUMINOSITY, norm=1.0, processes=[p.name for p in parts] or None, free=True)
            )
        source = [replace(part, events=cut(part.events, part.name)) for part in parts] or cut(nominal[""], "")
        size = None if reference.size is None else count
        return replace(reference, source=source, expected=None, size=size, nuisances=nuisances)


def inside(sample: Sample, window: Window) -> Array:
    """Which events have low ≤ value < high in every column of a window."""
    kept = np.ones(len(sample), bool)
    for name, (low, high) in window.items():
        values = sample.values[:, sample.index(name)]
        kept &= (values >= low) & (values < high)
    return kept


def _outside(sample: Sample, window: Window) -> Array:
    return ~inside(sample, window) | (not window)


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


def _nominal(reference: Reference) -> dict[str, Sample]:
    return {part.name: part.events for part in processes_in(reference.source)} or {"": reference.source}


def _read(data: Any, reference: Reference) -> Sample:
    like = next(iter(_nominal(reference).values()))
    return Sample(Sample(data).aligned(like, "the data"), names=like.names)


def _without_bins(
    data: Any, reference: Reference, window: Window, region: str | None
) -> tuple[Any, Reference]:
    layout = build_model(reference, 0).bins().regions if reference.binned else BinLayout.of(data)
    found = layout.read_counts(data)
    if region is not None:
        found.layout.rows(region, "the mask")
    left, known, count = {}, set[str](), 0
    for name, part, rows in found.layout:
        hidden, centres = ~found.covered[rows], Lattice.of(part).centres
        names = zip(part.names, part.labels, strict=True)
        axes = {key: j for j, own in enumerate(names) for key in (*own, f"x{j}") if key}
        known |= axes.keys()
        if region in (None, name) and window.keys() <= axes.keys():
            chosen = (
                inside(Sample(centres[:, [axes[key] for key in window]], names=list(window)), window)
                if window
                else ~hidden
            )
            hidden, count = hidden | chosen, count + chosen.sum()
        values, hidden = (array.reshape(part.values.shape) for array in (found.values[rows], hidden))
        left[name] = replace(part, values=values, variances=None, masked=hidden)
    for key in window.keys() - known:
        raise HepgofError(f"no histogram has the axis {key!r}; {suggest(key, sorted(known))}")
    if not count:
        raise HepgofError("the window holds the centre of no bin; widen it")
    if reference.size is not None:
        reference = replace(reference, size=round(sum(part.values.sum() for part in left.values())))
    return left.get("", left), reference

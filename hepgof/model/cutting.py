"""One region's prediction or counts, without what lies in a window."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.histogram import Histogram
from hepgof.inputs.nuisance import Nuisance
from hepgof.inputs.partners import paired_ids
from hepgof.inputs.reference import Reference, processes_in
from hepgof.inputs.sample import Sample, weights_of
from hepgof.model.bins.bin_layout import BinLayout
from hepgof.model.build import build_model
from hepgof.model.regions.naming import Window, simulated
from hepgof.model.views.lattice import Lattice
from hepgof.types import Array

LUMINOSITY = "luminosity left"  # the free rate that stands for it where it is not known


def inside(sample: Sample, window: Window) -> Array:
    """Which events have low ≤ value < high in every column of a window."""
    kept = np.ones(len(sample), bool)
    for name, (low, high) in window.items():
        values = sample.values[:, sample.index(name)]
        kept &= (values >= low) & (values < high)
    return kept


def outside(sample: Sample, window: Window) -> Array:
    """The other events, which are all where there is no window."""
    return ~inside(sample, window) | (not window)


def without_events(reference: Reference, window: Window, count: int, share: float) -> Reference:
    """Each varied event is cut by its own values. A stated yield goes into the weights before the cut.

    Args:
        count: The data events that are left.
        share: Of the luminosity.
    """
    parts, nominal = processes_in(reference.source), simulated(reference)
    total = sum(weights_of(p.events).sum() * p.scale for p in parts) or weights_of(nominal[""]).sum()
    factor = share * (reference.expected or total) / total

    def cut(events: Sample, process: str) -> Sample:
        own, ids = nominal[process], events.ids
        weights = weights_of(events) * (weights_of(own).mean() if events.weights is None and len(own) else 1)
        if own.ids is None and any(n.has_shape for n in reference.nuisances):  # the cut would part pairs
            ids = paired_ids(own, events)
        named = Sample(events, weights * factor, ids=ids, names=own.names)
        return named[outside(named, window)].released()

    def side(varied: Any) -> Any:
        if isinstance(varied, Mapping):
            return {name: cut(events, name) for name, events in varied.items()}
        return None if varied is None else cut(varied, "")

    nuisances = [replace(n, up=side(n.up), down=side(n.down)) for n in reference.nuisances]
    source = [replace(part, events=cut(part.events, part.name)) for part in parts] or cut(nominal[""], "")
    size = None if reference.size is None else count
    return replace(reference, source=source, expected=None, size=size, nuisances=nuisances)


def refilled(data: Any, reference: Reference, events: Sample, share: float) -> tuple[Histogram, Reference]:
    """A histogram with flow bins of these events alone, and its processes at this share of the luminosity."""
    bins = Histogram.of(data)
    counts = np.bincount(Lattice.of(bins).index(events.select(bins.names).values), minlength=bins.values.size)
    left = replace(bins, values=counts.reshape(bins.values.shape), variances=None)
    source = [
        replace(p, cross_section=p.scale * share, luminosity=1, sum_of_weights=1) for p in reference.source
    ]
    expected, size = (
        reference.expected and reference.expected * share,
        reference.size and round(left.values.sum()),
    )
    return left, replace(reference, source=source, expected=expected, size=size)


def with_free_rate(reference: Reference) -> Reference:
    """With a free factor on all its processes, those from data too, unless only its shape is tested."""
    rate = Nuisance(
        LUMINOSITY, norm=1.0, processes=[p.name for p in processes_in(reference.source)] or None, free=True
    )
    return reference if reference.size else replace(reference, nuisances=(*reference.nuisances, rate))


def without_region(reference: Reference, region: str) -> Reference:
    """With a whole region or class left out."""
    lists: dict[str, Any] = {
        key: [name for name in listed if name != region]
        for key in ("fit_in", "test_in")
        if (listed := getattr(reference, key)) is not None
    }
    return replace(reference, masked=(*reference.masked, region), **lists)


def without_bins(
    data: Any, reference: Reference, window: Window, region: str | None
) -> tuple[Any, Reference, set[str]]:
    """The data with the bins masked whose centres are in a window, and the names of their axes.

    Args:
        region: The only histogram to mask, if there are several. Without a window, all of it.
    """
    layout = build_model(reference, 0).bins().regions if reference.binned else BinLayout.of(data)
    found, left, known = layout.read_counts(data, unread=reference.masked), {}, set[str]()
    if region is not None:
        found.layout.rows(region, "the mask")
    count = None
    for name, part, rows in found.layout:
        hidden, names = ~found.covered[rows], zip(part.names, part.labels, strict=True)
        axes = {key: j for j, own in enumerate(names) for key in (*own, f"x{j}") if key}
        known |= axes.keys() if region in (None, name) else set()
        if region in (None, name) and window.keys() <= axes.keys():
            centres = Lattice.of(part).centres
            chosen = inside(Sample({key: centres[:, j] for key, j in axes.items()}), window)
            hidden, count = hidden | chosen, (count or 0) + chosen.sum()
        values, hidden = (array.reshape(part.values.shape) for array in (found.values[rows], hidden))
        left[name] = replace(part, values=values, variances=None, masked=hidden)
        if name and hidden.all() and name not in reference.masked:
            reference = without_region(reference, name)
    if count == 0:
        raise HepgofError("the window holds the centre of no bin; widen it")
    if reference.size is not None:
        reference = replace(reference, size=round(sum(part.values.sum() for part in left.values())))
    return left.get("", left), reference, known

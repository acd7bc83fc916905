"""Simulated datasets as the processes and nuisances of a Reference, or as histograms."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.nuisance import Nuisance
from hepgof.inputs.sample import Process, Sample, weights_of
from hepgof.processors.condensing import Condensed

if TYPE_CHECKING:
    import hist


def split_variation(variation: str) -> tuple[str, str]:
    """("pileup", "up") for "pileupUp"."""
    for side in ("Up", "Down"):
        if variation.endswith(side) and variation != side:
            return variation.removesuffix(side), side.lower()
    raise HepgofError(f"a variation's name is its nuisance's with Up or Down at the end, not {variation!r}")


def shapes_of(varied: Mapping[str, Mapping[str, Sample]]) -> dict[str, dict[str, Any]]:
    """{process: {variation: events}} as {nuisance: {"up" or "down": {process: events}}}."""
    shapes: dict[str, dict[str, Any]] = {}
    for process, variations in varied.items():
        for variation, events in variations.items():
            name, side = split_variation(variation)
            shapes.setdefault(name, {}).setdefault(side, {})[process] = events
    return dict(sorted(shapes.items()))


def shape_nuisances(name: str, sides: Mapping[str, Mapping[str, Sample]], **settings: Any) -> list[Nuisance]:
    """One parameter's varied events. A process that has only one of two sides is mirrored on its own."""
    groups: dict[tuple[str, ...], dict[str, dict[str, Sample]]] = {}
    for side, by_process in sides.items():
        for process, events in by_process.items():
            has = tuple(other for other in sorted(sides) if process in sides[other])
            groups.setdefault(has, {}).setdefault(side, {})[process] = events
    return [Nuisance(name, **group, **settings) for group in groups.values()]  # type: ignore[arg-type]


def scaled_process(name: str, events: Sample, scale: float) -> Process:
    """A process whose weights, and those of its variations, count `scale` times."""
    return Process(name, events, cross_section=scale, luminosity=1.0, sum_of_weights=1.0)


def fill(axes: Mapping[str, Sequence[float]], parts: Sequence[tuple[Sample, float]]) -> "hist.Hist":
    """A histogram of samples, each with a factor on its weights. `axes` gives each column's edges."""
    import hist

    histogram = hist.Hist(
        *(hist.axis.Variable(edges, name=name) for name, edges in axes.items()), storage=hist.storage.Weight()
    )
    for events, scale in parts:
        columns = [np.ascontiguousarray(events.values[:, events.index(name)]) for name in axes]
        weights = weights_of(events) * scale
        if not isinstance(events, Condensed):
            histogram.fill(*columns, weight=weights)
            continue
        sums, errors = histogram.copy().reset(), histogram.copy().reset()
        sums.fill(*columns, weight=weights)
        errors.fill(*columns, weight=weights / np.sqrt(events.worth))
        sums.view(flow=True)["variance"] = errors.variances(flow=True)
        histogram += sums
    return histogram

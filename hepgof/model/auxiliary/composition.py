"""The auxiliary measurements that are counts, by process."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hepgof.inputs.constraints import ControlRegion
from hepgof.model.auxiliary.measurements import Auxiliary
from hepgof.model.bins.bin_layout import BinLayout
from hepgof.model.bins.by_process import of_simulation
from hepgof.model.bins.reading import from_histograms, placed_events
from hepgof.model.views.composing import composed, of_templates, with_counts
from hepgof.model.views.composition import Composition
from hepgof.types import Array


def controls(auxiliary: Auxiliary) -> Iterator[Composition]:
    """Each control region in the bins of its fit, and each Poisson constraint as a region of one bin."""
    if (counted := auxiliary.counted) is None:
        return
    for region in counted.regions:
        yield replace(_region(region, auxiliary.names).renamed(region.name), role="control")
    for k, norm, observed, expected in counted.poisson:
        layout, mean = (
            BinLayout.of({f"count of {auxiliary.names[k]}": [0]}),
            partial(_mean, k, norm, expected),
        )
        yield Composition(layout, ("",), mean, np.zeros((1, 1)), np.array([1.0 * observed]), role="control")


def _region(region: ControlRegion, names: Sequence[str]) -> Composition:
    reference = region.reference
    if reference.kind != "events":
        return with_counts(of_templates(names, reference, from_histograms(reference, names)), region.data)
    simulation, locate, counts = placed_events(reference, region.bins, region.data)
    parts = of_simulation(simulation, names, BinLayout.of(locate.histogram), locate)
    return replace(composed(parts, reference), data=counts)


def _mean(k: int, norm: float, expected: float, nu: Array) -> Array:
    return np.array([[expected * np.exp(norm * nu[k])]])

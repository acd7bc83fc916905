"""The `Composition` of histograms, and of events in bins."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hepgof.inputs.histogram import Histogram
from hepgof.inputs.reference import Reference
from hepgof.inputs.simulation import Simulation
from hepgof.model.bins.bin_layout import BinLayout
from hepgof.model.bins.binning import Grid
from hepgof.model.bins.by_process import ByProcess, of_simulation
from hepgof.model.bins.prediction import Prediction
from hepgof.model.bins.reading import histogram_sums
from hepgof.model.views.composition import Binner, Composition
from hepgof.types import Array


def composed(parts: ByProcess, reference: Reference) -> Composition:
    """These sums, without data."""
    stated = reference.expected is not None or reference.size is not None
    variances = parts.nominal.variances * (not reference.exact)
    return Composition(
        parts.regions, parts.processes, parts.contents, variances, None, reference.size, stated
    )


def in_columns(
    reference: Reference, simulation: Simulation, names: Sequence[str], data: Array | None, binner: Binner
) -> Iterator[tuple[Grid, Composition]]:
    """Events in each column that `binner` gives edges; if it gives none, in a single bin."""
    x, grids = simulation.sample.values, []
    for j, name in enumerate(simulation.sample.labels):
        edges = binner("", name, (x[:0] if data is None else data)[:, j], x[:, j], simulation.expected)
        if edges is not None:
            bins = Histogram(np.zeros(len(edges) + 1), edges=edges, names=name, flow=[(True, True)])
            grids.append(Grid({j: edges}, bins))
    for grid in grids or [Grid({}, Histogram(np.zeros(1)))]:
        regions = BinLayout.of(grid.histogram)
        counts = None if data is None else 1.0 * np.bincount(grid(data), minlength=len(regions))
        yield grid, replace(composed(of_simulation(simulation, names, regions, grid), reference), data=counts)


def of_templates(names: Sequence[str], reference: Reference, prediction: Prediction) -> Composition:
    """A reference of histograms. Its processes share the prediction of the binned likelihood."""
    parts = histogram_sums(reference, names)
    return replace(composed(parts, reference), contents=partial(_shared, prediction, parts.contents))


def of_prediction(reference: Reference, prediction: Prediction) -> Composition:
    """A prediction that has no processes."""
    size = len(prediction.regions)

    def contents(nu: Array) -> Array:
        return (prediction.base * prediction.ratio(nu))[None, :size]

    variances = (prediction.base * prediction.weight)[None, :size]
    return Composition(prediction.regions, ("",), contents, variances, size=reference.size)


def of_cells(
    regions: BinLayout, processes: Sequence[str], bins: Array, cells: Callable[[Array], Array], **more: Any
) -> Composition:
    """A model of cells, each with its process and its bin. Cells beyond the regions' bins are left out."""
    kept, size = np.flatnonzero(bins < len(regions)).tolist(), len(regions)
    places = {name: p for p, name in enumerate(dict.fromkeys(processes[cell] for cell in kept))}
    slots = np.array([places[processes[cell]] for cell in kept]) * size + bins[kept]

    def contents(nu: Array) -> Array:
        return np.bincount(slots, cells(nu)[kept], len(places) * size).reshape(-1, size)

    return Composition(regions, tuple(places), contents, np.zeros((len(places), size)), **more)


def _shared(prediction: Prediction, contents: Callable[[Array], Array], nu: Array) -> Array:
    own, total = contents(nu), prediction.base * prediction.ratio(nu)
    sizes = np.abs(own)
    sizes = np.where(sizes.any(axis=0), sizes, sizes.sum(axis=1, keepdims=True))
    return own + (total - own.sum(axis=0)) * sizes / np.maximum(sizes.sum(axis=0), 1e-300)


def with_counts(composition: Composition, data: Any, unread: Sequence[str] = ()) -> Composition:
    """With observed histograms, and with their edges and labels where it has none."""
    if data is None:
        return composition
    found = composition.regions.read_counts(data, unread=unread)
    return replace(composition, regions=found.layout, data=np.where(found.covered, found.values, np.nan))

"""Simulated events by process, in bins of each column."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from hepgof.inputs.histogram import Histogram
from hepgof.inputs.reference import Reference
from hepgof.model.bins.bin_layout import BinLayout
from hepgof.model.bins.binning import Grid
from hepgof.model.bins.by_process import of_simulation
from hepgof.model.events.morphing.effects import State
from hepgof.model.events.morphing.morphing import Morphing
from hepgof.model.views.composing import composed
from hepgof.model.views.composition import Binner, Composition
from hepgof.types import Array


def compositions(
    reference: Reference, morphing: Morphing, data: Array | None, binner: Binner
) -> Iterator[Composition]:
    """One for each column that `binner` gives edges; if it gives none, one with a single bin."""
    simulation, grids = morphing.simulation, []
    x = simulation.sample.values
    for j, name in enumerate(simulation.sample.labels):
        edges = binner("", name, (x[:0] if data is None else data)[:, j], x[:, j], simulation.expected)
        if edges is not None:
            bins = Histogram(np.zeros(len(edges) + 1), edges=edges, names=name, flow=[(True, True)])
            grids.append(Grid({j: edges}, bins))
    events_at = lru_cache(1)(lambda nu: morphing.at(np.array(nu)))  # all columns share them
    for grid in grids or [Grid({}, Histogram(np.zeros(1)))]:
        regions = BinLayout.of(grid.histogram)
        yield replace(
            composed(of_simulation(simulation, morphing.names, regions, grid), reference),
            data=None if data is None else 1.0 * np.bincount(grid(data), minlength=len(regions)),
            refined=partial(_filled, morphing, events_at, grid),
        )


def _filled(
    morphing: Morphing, events_at: Callable[[tuple[float, ...]], State], grid: Grid, nu: Array
) -> Array:
    simulation, state, size = morphing.simulation, events_at(tuple(nu)), grid.histogram.values.size
    cells = simulation.process[state.row] * size + grid(state.x)
    return np.bincount(cells, state.weights, len(simulation.processes) * size).reshape(-1, size)

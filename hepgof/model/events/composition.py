"""Simulated events by process, in bins of each column."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from hepgof.inputs.reference import Reference
from hepgof.model.bins.binning import Grid
from hepgof.model.events.morphing.effects import State
from hepgof.model.events.morphing.morphing import Morphing
from hepgof.model.views.composing import in_columns
from hepgof.model.views.composition import Binner, Composition
from hepgof.types import Array


def compositions(
    reference: Reference, morphing: Morphing, data: Array | None, binner: Binner
) -> Iterator[Composition]:
    """Those of `in_columns`, refined by moving single events."""
    events_at = lru_cache(1)(lambda nu: morphing.at(np.array(nu)))  # all columns share them
    for grid, found in in_columns(reference, morphing.simulation, morphing.names, data, binner):
        yield replace(found, refined=partial(_filled, morphing, events_at, grid))


def _filled(
    morphing: Morphing, events_at: Callable[[tuple[float, ...]], State], grid: Grid, nu: Array
) -> Array:
    simulation, state, size = morphing.simulation, events_at(tuple(nu)), grid.histogram.values.size
    cells = simulation.process[state.row] * size + grid(state.x)
    return np.bincount(cells, state.weights, len(simulation.processes) * size).reshape(-1, size)

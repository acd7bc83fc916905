"""A pool of weighted events, and how the nuisances change it."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from hepgof.inputs.simulation import Simulation
from hepgof.lazy import DropsCaches
from hepgof.model.base import Model
from hepgof.model.cells import Cells, Locate
from hepgof.model.events.expansion import Expansion
from hepgof.model.events.pool import Pool
from hepgof.model.response import Response
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.types import Array


class Events(Model, DropsCaches):
    """The half of `EventModel` on which its batches and views are built."""

    simulation: Simulation
    expansion: Expansion
    pool: Pool  # the expansion's events, then the data where toys permute them
    labels: tuple[str, ...]
    features: list[int]  # the columns that tests look at
    set_aside: Array  # the pool's rows from which methods make their choices
    held: Array  # those of them that are never pseudo-data
    exact: bool  # toys leave the reference as it is
    normalised: bool  # the yield is stated, and is not the weights' sum

    @property
    def response(self) -> Response:
        """How the density changes with the nuisances, counted from the expansion's origin."""
        return self.expansion.response

    @property
    def total(self) -> float:
        """The yield at that origin."""
        return float(self.expansion.pool.weights.sum()) if self.expansion.origin.any() else self.expected

    @cached_property
    def reshapes(self) -> bool:
        """Whether a nuisance changes the shape."""
        return bool((self.columns != self.columns[0]).any())

    def cells(self, size: int, locate: Locate) -> Cells:
        """A partition of the events, for `EventBatch.data` and `EventBatch.reference`."""
        return Cells.of(self.pool.x, size, locate)

    @cached_property
    def one_cell(self) -> Cells:
        """All events together."""
        return self.cells(1, _nowhere)

    @cached_property
    def columns(self) -> Array:
        """The response's columns at the pool's events."""
        own = self.expansion.columns
        return np.vstack([own, self.response.columns(self.pool.x[len(own) :])]) if self.data_digest else own

    @cached_property
    def yields(self) -> Array:
        """The pool's yields, scaled to `total`: the mean of a toy's reference."""
        return self.pool.yields / (1 + self.pool.yields) if self.data_digest else self.pool.yields

    def ratio(self, at: Array) -> Array:
        """r(x; ν) of the pool's events."""
        powers = self.response.powers(self.padded(at)).astype(np.float32)
        return np.exp(self.columns @ powers, dtype=np.float64)

    def hessian(self, at: Array) -> Array:
        """The loss's expected Hessian in the nuisances."""
        return self.response.information(self.columns, self.yields, self.padded(at)) + self.precision

    @property
    def precision(self) -> Array:
        """The auxiliary measurements' precision, for all the response's parameters."""
        return self.local(self.auxiliary.observed()).precision[0]

    def padded(self, at: Array) -> Array:
        """Parameter values, with a 0 for the free normalisation of a shape-only test."""
        return np.pad(at, (0, self.response.size - len(at)))

    def local(self, constraint: GaussianTerm) -> GaussianTerm:
        """The constraint on the response's parameters."""
        whole = constraint.widened(self.response.size - constraint.center.shape[1])
        return replace(whole, center=whole.center - self.padded(self.expansion.origin))


def _nowhere(x: Array) -> Array:
    return np.zeros(len(x), np.int32)

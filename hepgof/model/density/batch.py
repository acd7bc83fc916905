"""A batch of toys drawn from a density, and their fits."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hepgof.distributions.distribution import Mask
from hepgof.distributions.family import Family, Truncated
from hepgof.model.base import Batch
from hepgof.model.cells import Cells
from hepgof.model.density.base import Density
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.numerics.ragged import Ragged, real_rows
from hepgof.types import Array


@dataclass(frozen=True, eq=False)
class DensityBatch(Batch):
    """Toy b's events are `x[b, : counts[b]]`. The rows after them are padding, at finite values."""

    model: Density
    at: Array  # the parameters that toys were drawn at, or that fit the data
    x: Array  # (B, n, d)
    counts: Array
    ordered: bool = False  # each toy's values of its one feature ascend
    settled: bool = False  # `at` is the fit already

    @cached_property
    def mask(self) -> Mask:
        """Which rows are events."""
        return real_rows(self.counts, self.x.shape[1])

    @cached_property
    def events(self) -> Ragged:
        """Each toy's data, with all columns."""
        values = self.x.reshape(-1, self.x.shape[2]) if self.mask is True else self.x[self.mask]
        return Ragged(values, np.append(0, self.counts.cumsum()))

    @cached_property
    @np.errstate(all="ignore")
    def recentred(self) -> tuple[Ragged, GaussianTerm]:
        """The events and auxiliary data, for methods that compare every toy with the sample at `center`.

        Where a parameter moves an edge, the fit puts that edge on a data event. So each toy's events go from
        its own fit to the same quantiles of the data's, and its auxiliary data move as its parameters do.
        """
        model, events, constraint = self.model, self.events, self.constraint
        if self.toys is None or not model.moves_edge:
            return events, constraint
        law, target = model.morphing.law, model.morphing.shape(model.center[None])[0]
        shares = law.cdf(self.x[..., 0], self.shape)
        moved = law.ppf(shares.ravel() if self.mask is True else shares[self.mask], target)[:, None]
        center = constraint.center + (model.center - self.fitted) * model.morphing.shaping
        moved = np.where(np.isfinite(moved), moved, events.values)
        return Ragged(moved, events.offsets), replace(constraint, center=center)

    def data(self, cells: Cells) -> Array:
        """(B, cells): the data's counts."""
        placed = Cells.of(self.events.values, cells.size, cells.locate)
        cell = placed.cell + np.repeat(np.arange(len(self)) * cells.size, self.counts)
        sums = Cells(len(self) * cells.size, cells.locate, cell, placed.upper).sums(np.ones(len(cell)))
        return sums.reshape(len(self), cells.size)

    @property
    def fitted(self) -> Array:
        """(B, K): the parameters, fitted to each toy's events and auxiliary data."""
        return self._fit[0]

    @cached_property
    def shape(self) -> Array:
        """(B or 1, P): the law's own parameters at each toy's fit."""
        if self._closed_form is None:
            return self.model.morphing.shape(self.fitted)
        return self._closed_form

    @property
    def converged(self) -> Array | None:
        """(B, 1): whether the search for each toy's `shape` converged. Its best value is used anyway."""
        return self._fit[1][:, None] if self._closed_form is None else None

    @cached_property
    def _closed_form(self) -> Array | None:
        morphing = self.model.morphing
        return (
            morphing.shape(self.at[None])
            if self.settled
            else morphing.closed_form(self.x, self.mask, self.at)
        )

    @cached_property
    def _fit(self) -> tuple[Array, Array]:
        model, start = self.model, np.tile(self.at, (len(self), 1))
        free = model.morphing.free
        if self._closed_form is not None:
            start[:, :free] = self._closed_form[:, model.morphing.parameters.free]
        held = 0 if self._closed_form is None else free
        if self.settled or held == len(self.at):
            return start, np.ones(len(self), bool)
        likelihood = model.likelihood(self.x, self.mask, self.counts, self.constraint)
        found, converged = likelihood.minimum(start, model.errors(self.at), held)
        usable = self._usable(found)
        return np.where(usable[:, None], found, start), converged & usable

    @np.errstate(all="ignore")
    def _usable(self, theta: Array) -> Array:
        """Which fits have not run so far along a flat valley that scipy's distribution function overflows."""
        morphing, x = self.model.morphing, self.x[..., 0]
        if not (morphing.free and isinstance(morphing.law, Family | Truncated) and x.size):
            return np.ones(len(self), bool)
        ends = np.column_stack([x.min(axis=1), x.max(axis=1)])
        return np.isfinite(morphing.law.cdf(ends, morphing.shape(theta)).sum(axis=1))

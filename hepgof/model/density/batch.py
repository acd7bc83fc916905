"""A batch of toys drawn from a density, and their fits."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hepgof.distributions.distribution import Mask
from hepgof.model.base import Batch
from hepgof.model.events.batches import Cells
from hepgof.numerics.fitting import conditional_errors, fit_toys
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.numerics.ragged import Ragged
from hepgof.types import Array

if TYPE_CHECKING:
    from hepgof.model.density.model import DensityModel


@dataclass(frozen=True, eq=False)
class DensityBatch(Batch):
    """Toy b's events are `x[b, : counts[b]]`. The rows after them are padding, at finite values."""

    model: "DensityModel"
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
    def recentred(self) -> Ragged:
        """The events, for methods that compare every toy with one sample made at the data's fit.

        Where a free parameter moves an edge, the fit puts that edge on a data event. So each toy's events
        go from its own fit to the same quantiles of the data's.
        """
        model, events = self.model, self.events
        if self.toys is None or not model.moves_edge:
            return events
        law, free, theta = model.morphing.law, model.morphing.free, self.fitted.copy()
        theta[:, :free] = self.at[:free]
        shares, targets = law.cdf(self.x[..., 0], self.shape), model.morphing.shape(theta)
        moved = np.concatenate([law.ppf(shares[b, :n], targets[b]) for b, n in enumerate(self.counts)])[
            :, None
        ]
        return Ragged(np.where(np.isfinite(moved), moved, events.values), events.offsets)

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

    @np.errstate(all="ignore")
    def loss(self, theta: Array, rows: Any) -> Array:
        """The negative log-likelihood of the toys `rows`, with their auxiliary data."""
        model, counts, precision = self.model, self.counts[rows], self.constraint.precision
        constraint = GaussianTerm(
            self.constraint.center[rows], precision[rows] if len(precision) > 1 else precision
        )
        value = constraint.chi2(theta) / 2
        if model.morphing.shaping.any():
            mask = self.mask if self.mask is True else self.mask[rows]
            value -= model.morphing.log_density(self.x[rows], theta).sum(axis=1, where=mask)
        if model.tests_rate:
            mean = model.yields(theta)
            value += mean - counts * np.log(mean)
        return np.where(np.isnan(value), np.inf, value)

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
        searched = slice(0 if self._closed_form is None else free, None)
        if self.settled or not start[:, searched].size:
            return start, np.ones(len(self), bool)

        def loss(part: Array, rows: Array) -> Array:
            return self.loss(np.hstack([start[rows, : searched.start], part]), rows)

        low, high = (limit[searched] for limit in model.morphing.limits)
        found, converged = fit_toys(loss, start[:, searched], model.errors(self.at)[searched], (low, high))
        return np.hstack([start[:, : searched.start], found]), converged

    def errors(self) -> Array:
        """The scale of each parameter near `at`, in a batch of one."""
        return conditional_errors(self.loss, self.at, self.model.morphing.limits)


def real_rows(counts: Array, width: int) -> Mask:
    """Which entries of rows padded to `width` are real; True if all are."""
    return True if (counts == width).all() else np.arange(width) < counts[:, None]


def padded(rows: Ragged, filler: Any) -> Array:
    """Ragged rows as (B, n, ...), each toy followed by `filler`."""
    counts = rows.counts
    shape = (len(counts), int(counts.max()), *rows.values.shape[1:])
    if (mask := real_rows(counts, shape[1])) is True:
        return rows.values.reshape(shape)
    out = np.full(shape, filler, rows.values.dtype)
    out[mask] = rows.values
    return out

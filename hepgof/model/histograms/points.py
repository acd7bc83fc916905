"""A histogram's bins as `Points`, each toy at its own binned fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.lazy import DropsCaches
from hepgof.model.base import Model
from hepgof.model.batch import Batch
from hepgof.model.bins.bin_layout import BinLayout
from hepgof.model.bins.counts import Problem
from hepgof.model.bins.effects import NOTHING, Floating
from hepgof.model.bins.prediction import Prediction
from hepgof.model.cells import Cells
from hepgof.model.histograms.batch import BinnedBatch
from hepgof.model.response import Response
from hepgof.model.views.lattice import Lattice
from hepgof.model.views.points import Function, Moment, PointBatch, Points
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.numerics.likelihood import invert
from hepgof.numerics.randomness import fixed_stream
from hepgof.types import Array

_MOST_SET_ASIDE = 20_000  # bins; as many as a permutation of events sets aside


class BinPoints(Points, DropsCaches):
    """Each bin is a point at its centre, and all are set aside, since a toy takes none away.

    A toy's reference is its prediction b r(ν̂) at its binned fit, whatever the parameters' effect. A fit of
    f beside them sees that effect to first order, log r(ν̂ + δ) - log r(ν̂) = δ · ∂ log r, with the slopes at
    `center`. It weights each bin by 1 / (1 + s r), which gives it the Barlow-Beeston likelihood's gradient.

    Args:
        stated: The bins as the reference gave them. Edges that only the data have name the `ranges`, but
            move no point, so that the blind toys still serve.
        center: The parameters at which the toys are thrown.
    """

    lattice: Lattice

    def __init__(self, model: Model, prediction: Prediction, stated: BinLayout, center: Array) -> None:
        if len(stated.parts) > 1:
            raise HepgofError(f"this step takes one histogram, not {len(stated.parts)}; give it one of them")
        (given,), (shown,) = stated.parts.values(), prediction.regions.parts.values()
        self.lattice, self.shown = Lattice.of(given), Lattice.of(shown)
        self.labels = tuple(name or f"x{j}" for j, name in enumerate(shown.names))
        if len(set(self.labels)) < len(self.labels):
            self.labels = tuple(f"{name} {j}" for j, name in enumerate(self.labels))
        self.features, self.x = list(range(len(self.labels))), self.lattice.centres
        self.expected, self.seed, bins = model.expected, model.seed, len(self.x)

        effect, self.nominal = prediction.effect, model.auxiliary.values
        ratio, precision = prediction.ratio(center), model.auxiliary.observed().precision[0]
        if not model.tests_rate:
            ratio = ratio * model.expected / (prediction.base * ratio)[:bins].sum()
            effect, center, precision = Floating(effect), np.append(center, 0), np.pad(precision, (0, 1))
        mean, odds = prediction.base * ratio, prediction.weight * ratio
        slopes = np.nan_to_num(effect.slopes(center[None])[0]) if len(center) else np.empty((len(mean), 0))
        self.yields, self.odds, self.shares = mean[:bins], odds[:bins], 1 / (1 + odds[:bins])
        self.columns = np.ascontiguousarray(slopes[:bins], np.float32)
        self.precision = precision + slopes[bins:].T @ (slopes * (mean / (1 + odds))[:, None])[bins:]
        self.response = Response(_InBins(self.lattice, self.columns), np.eye(len(center)), np.empty(0, int))
        filled = np.flatnonzero(self.yields > 2 * NOTHING)
        self.aside = fixed_stream("bins set aside").permutation(filled)[:_MOST_SET_ASIDE]

    def read(self, batch: Batch) -> "BinToys":
        assert isinstance(batch, BinnedBatch)
        if self not in batch.shared:
            counts, fit, shape = batch.counts, batch.fit, (len(batch), len(self))
            mean, odds = (
                np.broadcast_to((part * fit.ratio)[:, : len(self)], shape).copy()
                for part in (counts.base, counts.weight)
            )
            observed = counts.data[:, : len(self)]
            # The auxiliary term is centred so that it balances the bins' pull, as it does at the fit.
            center = -((observed - mean) / (1 + odds)) @ self.columns @ self._covariance
            constraint, at = GaussianTerm(center, self.precision[None]), np.zeros(self.response.size)
            batch.shared[self] = BinToys(constraint, batch.toys, at, observed, mean, odds, self._gain(batch))
        return batch.shared[self]

    def weight_sums(self) -> tuple[Array, Array]:
        totals = self.yields + self.odds / 2  # half a simulated event, so that empty bins keep their weight
        return self.odds * totals, totals

    def ranges(self, holds: Function, columns: Sequence[int]) -> dict[str, tuple[Any, Any]]:
        bins = np.unravel_index(np.flatnonzero(holds(self.x)), self.lattice.shape)
        return {self.labels[j]: self.shown.span(j, int(bins[j].min()), int(bins[j].max())) for j in columns}

    def require_events(self, method: str) -> None:
        raise HepgofError(f"{method} needs events, not a histogram; use Deviance, LocalScan or KernelNPLM")

    @cached_property
    def _covariance(self) -> Array:
        return invert(self.precision)

    @np.errstate(all="ignore")
    def _gain(self, batch: BinnedBatch) -> Array:
        """Δ: twice the logarithm of the likelihood at the fit over that at the nominal parameters."""
        fit = batch.fit
        if not fit.nu.size:
            return np.zeros(len(batch))
        problem, start = Problem(fit.counts, fit.effect, fit.constraint), np.zeros(fit.nu.shape)
        start[:, : len(self.nominal)] = self.nominal
        before = problem.value(start)
        return 2 * np.where(np.isfinite(before), before - problem.value(fit.nu), 0 * fit.nu[:, 0])


@dataclass(frozen=True, eq=False)
class BinToys(PointBatch):
    """Each toy's counts y, its fitted prediction b r, and the weight s r of that prediction's events."""

    at: Array
    observed: Array
    mean: Array
    odds: Array
    gain: Array

    def data(self, cells: Cells | None = None) -> Array:
        return _summed(self.observed, cells)

    def reference(self, cells: Cells | None = None, of: Moment = "weights") -> Array:
        return _summed(self.mean * self.odds if of == "squares" else self.mean, cells)

    def prediction(self) -> Array:
        return self.mean

    @property
    def counts(self) -> Array:
        return self.observed.sum(axis=1)

    @property
    def delta(self) -> Array:
        return self.gain

    @property
    def shares(self) -> Array:
        return 1 / (1 + self.odds)


@dataclass(frozen=True, eq=False)
class _InBins:
    """A row of values for each bin, as a function of events."""

    lattice: Lattice
    values: Array

    def __call__(self, x: Array) -> Array:
        return self.values[self.lattice.index(x)]


def _summed(values: Array, cells: Cells | None) -> Array:
    return values if cells is None else np.stack([cells.sums(row) for row in values])

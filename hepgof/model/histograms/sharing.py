"""Histograms as one part of a joint fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from hepgof.model.batch import Batch
from hepgof.model.bins.effects import Floating
from hepgof.model.bins.partial_fit import only
from hepgof.model.histograms.batch import BinnedBatch
from hepgof.model.views.regions import Sharing, profiled
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.types import Array

_ROUNDS = 6  # of Newton's method for a free normalisation; an exact prediction takes one


class BinSharing(Sharing):
    """The loss is that of the binned likelihood, in the bins that are fitted."""

    def __init__(self, model: Any) -> None:
        self.model, self.batch_size = model, 64 * model.batch_size

    def glance(self, data: Any) -> tuple[Sharing, Batch, Array]:
        seen = self.model.observe(data)
        return seen.model.sharing(), seen.batch, seen.fitted

    def under(self, batch: BinnedBatch, constraint: GaussianTerm, at: Array) -> BinnedBatch:
        return replace(batch, constraint=constraint, at=at)

    def information(self, at: Array) -> Array:
        slopes, known, _ = linearised(self.model, at)
        return profiled(slopes.T @ (slopes * known[:, None]), len(at))

    @np.errstate(all="ignore")
    def loss(self, batch: BinnedBatch, at: Array) -> tuple[Array, Array]:
        counts, effect = only(batch.counts, batch.fitted_bins), self.model.prediction.effect
        log_ratio = effect.log_ratio(at[None])
        for _ in range(0 if self.model.tests_rate else _ROUNDS):
            ratio = np.exp(log_ratio)
            mean, known = (part(ratio).sum(axis=1) for part in (counts.pooled, counts.information))
            log_ratio = log_ratio + (np.log(counts.data.sum(axis=1) / mean) * mean / known)[:, None]
        value, residuals = counts.loss(log_ratio)
        return value, effect.gradient(np.tile(at, (len(batch), 1)), residuals)


def linearised(model: Any, at: Array) -> tuple[Array, Array, Array]:
    """Each bin's slopes of log r, a free normalisation last; its information on log r in the fit; and r."""
    prediction = model.prediction
    effect, ratio = prediction.effect, prediction.ratio(at)
    if not model.tests_rate:
        ratio = ratio * model.expected / (prediction.base * ratio)[: len(prediction.regions)].sum()
        effect, at = Floating(effect), np.append(at, 0)
    slopes = np.nan_to_num(effect.slopes(at[None])[0]) if len(at) else np.empty((len(ratio), 0))
    known = prediction.base * ratio / (1 + prediction.weight * ratio)
    return slopes, known if model.fitted_bins is None else known * model.fitted_bins, ratio

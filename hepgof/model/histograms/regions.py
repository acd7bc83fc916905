"""One of several histograms, at each toy's fit to all of them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hepgof.inputs.histogram import Histogram
from hepgof.inputs.reference import Reference
from hepgof.model.auxiliary.measurements import Auxiliary
from hepgof.model.bins.bin_layout import BinLayout
from hepgof.model.bins.counts import BinnedFit, Counts
from hepgof.model.bins.effects import NOTHING, Effect, Templates
from hepgof.model.bins.prediction import Prediction
from hepgof.model.histograms.batch import BinnedBatch
from hepgof.model.histograms.sharing import linearised
from hepgof.model.views.regions import HELD, Region, require_fitted
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.numerics.likelihood import invert
from hepgof.types import Array

_RIDGE = 1e-7  # of each parameter's information, which leaves free what only one region determines


def regions_of(whole: Any) -> Iterator[tuple[str, Region]]:
    """Each histogram as a model of its own, to first order in the parameters around those of the toys.

    It has the parameters that act on it, constrained by the auxiliary data and by all other fitted bins.
    """
    prediction = whole.prediction
    slopes, known, ratio = linearised(whole, whole.center)
    measured = whole.auxiliary.observed().widened(slopes.shape[1] - len(whole.center)).precision[0]
    total = measured + slopes.T @ (slopes * known[:, None])
    covariance = invert(total + _RIDGE * np.diag(np.diag(total)))
    names = (*whole.auxiliary.names, "(normalisation)")
    for name, part, rows in prediction.regions:
        if name not in whole.roles:
            continue
        own = np.flatnonzero(slopes[rows].any(axis=0))
        first = slopes[rows][:, own].T
        precision = invert(covariance[np.ix_(own, own)]) - first @ (first * known[rows]).T
        if len(own):
            sizes, axes = np.linalg.eigh(precision)
            precision = axes * sizes.clip(0) @ axes.T * (1 if whole.roles[name].fitted else HELD)
        effect, stated = Templates(first, 0 * first), whole.stated.parts[name]
        mean, odds = (values[rows] * ratio[rows] for values in (prediction.base, prediction.weight))
        auxiliary = Auxiliary(tuple(names[k] for k in own), np.zeros(len(own)), precision)
        alone = Prediction(BinLayout({"": stated}), mean, odds, effect)
        model = type(whole)(Reference(stated), whole.seed, (alone, auxiliary))
        model.prediction, model.lone = replace(alone, regions=BinLayout({"": part})), False
        yield name, Region(model, _Reader(rows, effect, precision))


def at_fit(seen: Any, region: str) -> tuple[Any, Histogram]:
    """One region of an observation, held at the fit to all of them, and its counts."""
    seen.model.center, layout = seen.fitted, seen.model.prediction.regions
    part, counts = layout.parts[region], seen.batch.counts.data[0, layout.rows(region, "the result")]
    model = seen.model.regions()[region].model
    model.auxiliary = replace(model.auxiliary, precision=HELD**2 * np.eye(len(model.auxiliary.names)))
    return model, replace(part, values=counts.round().reshape(part.values.shape), variances=None)


def region_totals(whole: Any, counts: Array, at: Array) -> dict[str, tuple[int, float]]:
    """Each region's observed count, and its part of the model's yield, which a bounded one has at `at`."""
    prediction, layout = whole.prediction, whole.prediction.regions
    mean = (prediction.base * (1 if whole.limits is None else prediction.ratio(at)))[: len(layout)]
    mean = mean * whole.expected / max(mean.sum(), NOTHING)
    return {name: (round(counts[rows].sum()), float(mean[rows].sum())) for name, _, rows in layout}


def fitted_bins(whole: Any) -> Array | None:
    """Which bins determine the parameters, auxiliary counts included; None if all do."""
    fitted = np.ones(len(whole.prediction.base), bool)
    for name, _, rows in whole.prediction.regions:
        fitted[rows] = name not in whole.roles or whole.roles[name].fitted
    return None if fitted.all() else fitted


def require_determined(whole: Any) -> None:
    """Refuse a free parameter that only the bins outside the fit could measure."""
    slopes, known, _ = linearised(whole, whole.center)
    size, outside = len(whole.center), ~whole.fitted_bins & (whole.prediction.base > 0)
    measured = (known @ slopes**2)[:size] + np.diag(whole.auxiliary.precision)
    require_fitted(whole.auxiliary.names, measured > 0, slopes[outside].any(axis=0))


@dataclass(frozen=True, eq=False)
class _Reader:
    rows: slice
    effect: Effect
    precision: Array

    def __call__(self, batch: BinnedBatch) -> BinnedBatch:
        if (key := (_Reader, self.rows.start)) not in batch.shared:
            found, rows, size = batch.fit, self.rows, len(self.precision)
            counts, ratio = found.counts, found.ratio[:, rows]
            own = Counts(counts.data[:, rows], counts.base[:, rows] * ratio, counts.weight[:, rows] * ratio)
            constraint = GaussianTerm(np.zeros((len(batch), size)), self.precision[None])
            batch.shared[key] = _Fitted(
                constraint, batch.toys, own, self.effect, np.zeros(size), converged=found.converged
            )
        return batch.shared[key]


@dataclass(frozen=True, eq=False, kw_only=True)
class _Fitted(BinnedBatch):
    """Its prediction is at the fit already."""

    converged: Array

    @cached_property
    def fit(self) -> BinnedFit:
        return BinnedFit(self.counts, self.effect, self.constraint, self.constraint.center, self.converged)

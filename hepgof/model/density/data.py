"""The data against a density: read, fitted, and given the toys that are valid for them."""

import copy
import hashlib
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.histogram import Histogram, is_numpy_histogram
from hepgof.inputs.sample import Sample
from hepgof.model.base import Observation
from hepgof.model.bins.bin_layout import BinLayout
from hepgof.model.bins.effects import Numeric
from hepgof.model.bins.prediction import Prediction
from hepgof.model.density.batch import DensityBatch
from hepgof.model.density.model import DensityModel
from hepgof.model.density.morphing import FLOOR
from hepgof.model.histograms.model import HistogramModel
from hepgof.numerics.fitting import DataFit, fit_data
from hepgof.types import Array

_SMALL_SHIFT = 0.03  # in the log density, as a root mean square
_STEP = 1e-6  # of a parameter's size, for derivatives


def observe_events(model: DensityModel, data: Any) -> Observation:
    """Events against a `DensityModel`."""
    x = _read(model, data).values
    if model.blind:
        fit, at, reason = _fitted(model, _batch(model, x)), model.center, None
        if _moves_null(model, fit.values):
            at, reason = fit.values, "the data pull the nuisances far enough to change the null"
    else:
        model, fit = _seen(model, x)
        at = fit.values
        reason = "the model has free parameters" if model.morphing.free else "their size is the data's"
    if notes := _remarks(model, x, fit):
        model = copy.copy(model)
        model.notes += notes
    batch = replace(_batch(model, x), at=fit.values, settled=True)
    return Observation(model, at, reason, batch, batch, len(x), fit.values, fit.covariance)


def observe_histogram(model: DensityModel, data: Any) -> Observation:
    """Histogram data against a `DensityModel`, in the data's bins.

    Without flow bins, a test of the shape alone is of the shape between the outermost edges.
    """
    histogram = Histogram.of(data)
    if len(histogram.edges) != len(model.labels) or not all(
        isinstance(e, np.ndarray) for e in histogram.edges
    ):
        raise HepgofError(
            f"a histogram tested against this distribution needs {len(model.labels)} axes with bin edges"
        )
    if is_numpy_histogram(data) and model.morphing.law.discrete:
        data = histogram = _with_last_edges(histogram)
    regions, reference, start = BinLayout.of(histogram), model.reference, model.center.copy()
    counts = regions.read_counts(histogram).values
    if not counts.any() and not model.tests_rate:
        raise HepgofError("the data have no events; is the selection empty?")
    if free := model.morphing.free:  # start from the unbinned fit of events spread evenly over their bins
        rng, inner = np.random.default_rng(0), histogram.values[histogram.inner]
        cells = rng.choice(inner.size, int(min(inner.sum(), 20_000)), p=inner.ravel() / max(inner.sum(), 1))
        places = zip(histogram.edges, np.unravel_index(cells, inner.shape), strict=True)
        x = np.column_stack([rng.uniform(edges[i], edges[i + 1]) for edges, i in places])
        model = DensityModel(replace(reference, size=None), model.seed)
        model, fit = _seen(model, _read(model, x).values)
        start = fit.values
    if not model.tests_rate:
        reference = replace(reference, size=reference.size or int(counts.sum()))
    steps = _STEP * np.maximum(np.abs(start), 1e-2 * np.abs(start[:free]).max(initial=0) if free else 1)
    effect = Numeric(
        partial(_yields, model, histogram), steps + (steps == 0) * _STEP, np.array(model.morphing.limits)
    )
    prediction = Prediction(regions, np.ones(len(regions)), np.zeros(len(regions)), effect)
    values = np.append(start[:free], model.auxiliary.values[free:])
    auxiliary = replace(model.auxiliary, values=values, starts=bool(free))
    observation = HistogramModel(reference, model.seed, (prediction, auxiliary)).observe(data)
    observation.model.data_digest = "binned " + repr(
        [histogram.flow, [edges.tolist() for edges in histogram.edges], counts.sum()]
    )
    return replace(observation, reason=observation.reason or "the data are a histogram")


def _with_last_edges(histogram: Histogram) -> Histogram:
    """numpy's last bin holds its upper edge, where a discrete law can have mass."""
    edges = [
        np.append(axis[:-1], axis[-1] + 2e-9 * np.clip(abs(axis[-1]), 1, 1e6)) for axis in histogram.edges
    ]
    return replace(histogram, edges=edges)


def _yields(model: DensityModel, histogram: Histogram, theta: Array) -> Array:
    counts = model.bin_yields(dict(enumerate(histogram.edges)), theta)
    kept = (slice(1 - under, None if over else -1) for under, over in histogram.flow)
    return counts.reshape(len(theta), *(n + 2 for n in histogram.shape))[:, *kept].reshape(len(theta), -1)


def _batch(model: DensityModel, x: Array) -> DensityBatch:
    return DensityBatch(model.auxiliary.observed(), None, model, model.center, x[None], np.array([len(x)]))


def _seen(model: DensityModel, x: Array) -> tuple[DensityModel, DataFit]:
    """The model at its fit to these events and, in a test of the shape, at their size."""
    model = copy.copy(model)
    model.data_digest = hashlib.sha256(x.tobytes()).hexdigest()
    if not model.tests_rate:
        model.reference = replace(model.reference, size=len(x))
        model.expect(len(x))
    fit = _fitted(model, _batch(model, x))
    model.center, model.fit_health = fit.values, fit.health
    model.expect(model.expected)
    return model, fit


def _read(model: DensityModel, data: Any) -> Sample:
    """The data, with the model's columns."""
    sample = Sample(data).observed(model.labels)
    if model.named and sample.names is not None:
        sample = sample.select(model.labels)
    if sample.values.shape[1] != len(model.labels):
        raise HepgofError(
            f"the data have {sample.values.shape[1]} columns and the model has {len(model.labels)}"
        )
    model.require_data(sample)
    free = model.morphing.free
    if len(sample) <= free and (free or not model.tests_rate):
        raise HepgofError(
            f"the data have {len(sample)} events, too few to test a shape with {free} free parameters"
        )
    if (box := model.source.bounds) is not None:
        for label, column, (low, high) in zip(model.labels, sample.values.T, box, strict=True):
            if outside := int(((column < low) | (column > high)).sum()):
                raise HepgofError(
                    f"{outside} data events have {label!r} outside the model's box [{low:g}, {high:g}]; "
                    "cut them or widen the box"
                )
    return sample


@np.errstate(all="ignore")
def _fitted(model: DensityModel, batch: DensityBatch) -> DataFit:
    """The fit to the data. A model with free parameters then adapts its tables to it."""
    morphing, names, start = model.morphing, model.auxiliary.names, model.center.copy()
    if not names:
        return DataFit(start, np.empty((0, 0)), {})
    free, limits = morphing.parameters.free, morphing.limits
    solution = morphing.closed_form(batch.x, True, start * np.nan) if morphing.free else None
    if solution is not None:
        start[: morphing.free] = solution[0, free]
        if not np.isfinite(start).all():
            raise HepgofError("the model cannot be fitted: the data are all equal, or outside its support")
    elif morphing.free:
        guess = start.copy()
        guess[: morphing.free] = morphing.law.guess(batch.x[0], morphing.parameters.values, free)[free]
        start = min(
            start, np.clip(guess, *limits), key=lambda values: batch.loss(values[None], slice(None))[0]
        )
    if morphing.shifted.any() and _impossible(model, batch.x[0], start):
        start = _covering(batch, start)
    if solution is not None and len(names) > morphing.free:
        start = replace(batch, at=start).fitted[0]
    fit = fit_data(batch.loss, start, limits, names, solved=solution is not None)
    if morphing.free and (adapted := morphing.adapted(fit.values)).law is not morphing.law:
        model.morphing = adapted
        fit = fit_data(batch.loss, fit.values, limits, names, solved=False)
    impossible = _impossible(model, batch.x[0], fit.values) if morphing.free else 0
    if impossible or not np.isfinite(batch.loss(fit.values[None], slice(None))[0]):
        raise HepgofError(
            f"the fit found no values of {list(names)} at which every data event is possible; check the "
            "model's support, or give other starting values as Parametric(free=)"
        )
    return fit


def _covering(batch: DensityBatch, start: Array) -> Array:
    """A start from a scan of each nuisance. No gradient leads to events beyond an edge that one moves."""
    morphing = batch.model.morphing
    for k in np.flatnonzero(morphing.shaping)[morphing.free :]:
        trials = start + np.outer(np.linspace(-5, 5, 41), np.eye(len(start))[k])
        start = min(trials, key=lambda values: batch.loss(values[None], slice(None))[0])
    return start


def _impossible(model: DensityModel, x: Array, at: Array) -> int:
    return int((~(model.morphing.log_density(x[None], at[None]) > FLOOR)).sum())


def _remarks(model: DensityModel, x: Array, fit: DataFit) -> tuple[str, ...]:
    notes = []
    if not fit.health.get("converged", True):
        notes.append("Minuit did not confirm the minimum of the fit to the data; try other starting values.")
    if len(x) and not model.morphing.free and (count := _impossible(model, x, fit.values)):
        notes.append(f"{count} data events lie where the model's density is 0.")
    return tuple(notes)


def _moves_null(model: DensityModel, fitted: Array) -> bool:
    if not len(fitted):
        return False
    theta = np.stack([model.center, fitted])
    logs = model.morphing.log_density(model.quantile_sample()[None, :2000], theta)
    shift = np.diff(logs + np.log(model.yields(theta))[:, None], axis=0)
    return not np.sqrt(np.mean(shift**2)) < _SMALL_SHIFT

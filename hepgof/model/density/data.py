"""The data against a density: read, fitted, and given the toys that are valid for them."""

import copy
import hashlib
from dataclasses import replace
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.histogram import Histogram, is_numpy_histogram
from hepgof.inputs.sample import Sample
from hepgof.model.base import Observation
from hepgof.model.bins.bin_layout import BinLayout
from hepgof.model.bins.prediction import Prediction
from hepgof.model.density.base import Density
from hepgof.model.density.batch import DensityBatch
from hepgof.model.density.bins import expected_counts
from hepgof.model.density.fit import fitted, impossible_events, require_converged
from hepgof.model.density.sampled import misfit
from hepgof.model.histograms.model import HistogramModel
from hepgof.numerics.fitting import DataFit
from hepgof.numerics.ordering import in_order
from hepgof.types import Array

MAX_EVENTS = 20_000_000  # in one toy, which then takes 160 MB for each feature
_SMALL_SHIFT = 0.03  # in the log density, as a root mean square; the same as for simulated events
_SMALL_MISFIT = 0.1  # a χ² that moves no statistic by more than a tenth of its null's width
_SPREAD_EVENTS = 20_000  # that stand for a histogram in the fit from which the binned one starts


def observe_events(model: Density, data: Any) -> Observation:
    """Events against a density. The blind toys serve unless the fit moves the null."""
    x = in_order(_read(model, data).values)
    require_drawable(max(model.expected, len(x)))
    seen, fit = fitted(_sized(model, len(x)), x)
    require_converged(seen, fit)
    at, reason = fit.values, "the model has free parameters" if model.morphing.free else None
    if not model.blind:
        model = _centred(seen, fit, x)
        if model.morphing.shaping.any():
            reason = reason or "the nuisances change the shape"
    elif _moves_null(model, fit.values):
        reason = "the data pull the nuisances far enough to change the null"
        model = _centred(seen, fit, x) if model.morphing.shaping.any() else model
    else:
        at = model.center
    if len(x) and (count := impossible_events(model, x, fit.values)):
        model = copy.copy(model)
        model.notes += (f"{count} data events lie where the model's density is 0.",)
    constraint = model.auxiliary.observed()
    batch = DensityBatch(constraint, None, model, fit.values, x[None], np.array([len(x)]), settled=True)
    return Observation(model, at, reason, batch, batch, len(x), fit.values, fit.covariance)


def observe_histogram(model: Density, data: Any) -> Observation:
    """Histogram data against a density, in the data's bins.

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
    regions, reference, free = BinLayout.of(histogram), model.reference, model.morphing.free
    counts = regions.read_counts(histogram).values
    if not counts.any() and not model.tests_rate:
        raise HepgofError("the data have no events; is the selection empty?")
    if not model.tests_rate:
        reference = replace(reference, size=reference.size or int(counts.sum()))
    if model.morphing.shaping.any() and (total := histogram.values[histogram.inner].sum()):
        x = _read(_sized(model, None), _spread(histogram, model)).values
        model = _centred(*fitted(_sized(model, round(total)), x, total / len(x)), x)
    effect = expected_counts(model, dict(enumerate(histogram.edges)), histogram.flow)
    prediction = Prediction(regions, np.ones(len(regions)), np.zeros(len(regions)), effect)
    values = np.append(model.center[:free], model.auxiliary.values[free:])
    auxiliary = replace(model.auxiliary, values=values, starts=bool(free))
    observation = HistogramModel(reference, model.seed, (prediction, auxiliary)).observe(data, model.center)
    observation.model.data_digest = "binned " + repr(
        [histogram.flow, [edges.tolist() for edges in histogram.edges], counts.sum()]
        + ([] if histogram.masked is None else np.flatnonzero(histogram.masked).tolist())
    )
    return replace(observation, reason=observation.reason or "the data are a histogram")


def require_drawable(events: float) -> None:
    """Refuse toys of more events than memory holds."""
    if events > MAX_EVENTS:
        raise HepgofError(f"{events:.3g} events exceed the limit of {MAX_EVENTS:,}; test a histogram")


def _with_last_edges(histogram: Histogram) -> Histogram:
    """numpy's last bin holds its upper edge, where a discrete law can have mass."""
    edges = [
        np.append(axis[:-1], axis[-1] + 2e-9 * np.clip(abs(axis[-1]), 1, 1e6)) for axis in histogram.edges
    ]
    return replace(histogram, edges=edges)


def _spread(histogram: Histogram, model: Density) -> Array:
    """Events that are spread evenly over the histogram's bins, at whole numbers for a discrete law."""
    rng, inner = np.random.default_rng(0), histogram.values[histogram.inner]
    cells = rng.choice(inner.size, int(min(inner.sum(), _SPREAD_EVENTS)), p=inner.ravel() / inner.sum())
    columns = []
    for j, (edges, i) in enumerate(zip(histogram.edges, np.unravel_index(cells, inner.shape), strict=True)):
        edges = edges if model.source.bounds is None else edges.clip(*model.source.bounds[j])
        if model.morphing.law.discrete:
            columns.append(np.floor(rng.uniform(np.ceil(edges[i]), np.ceil(edges[i + 1]))))
        else:
            columns.append(rng.uniform(edges[i], edges[i + 1]))
    return np.column_stack(columns)


def _sized(model: Density, size: int | None) -> Density:
    """The model for data of this size, which matters in a test of the shape."""
    if model.tests_rate or model.reference.size == size:
        return model
    model = copy.copy(model)
    model.reference = replace(model.reference, size=size)
    model.expect(size or 1)
    return model


def _centred(model: Density, fit: DataFit, x: Array) -> Density:
    """The model that has seen these events: its samples, bins and expansions are made at their fit."""
    model = copy.copy(model)
    model.data_digest, model.blind = hashlib.sha256(x.tobytes()).hexdigest(), False
    model.center, model.fit_health = fit.values, fit.health
    if model.morphing.free:
        model.expect(model.expected)
    return model


def _read(model: Density, data: Any) -> Sample:
    """The data, with the model's columns."""
    sample = Sample(data).observed(model.labels)
    if not len(sample) and not model.tests_rate:
        raise HepgofError("the data have no events; is the selection empty?")
    if model.named and sample.names is not None:
        sample = sample.select(model.labels)
    if sample.values.shape[1] != len(model.labels):
        raise HepgofError(
            f"the data have {sample.values.shape[1]} columns and the model has {len(model.labels)}"
        )
    model.require_data(sample)
    free = model.morphing.free
    if free and len(sample) <= free:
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


def _moves_null(model: Density, fitted: Array) -> bool:
    """Whether the fit changes the density much, or in a way that the blind expansion misses."""
    if not len(fitted):
        return False
    theta = np.stack([model.center, fitted])
    shift = np.diff(np.log(model.yields(theta)))
    if not model.morphing.shaping.any():
        return not abs(shift[0]) < _SMALL_SHIFT
    shift = shift + np.diff(model.morphing.log_density(model.quantile_sample()[None], theta), axis=0)
    return not (np.sqrt(np.mean(shift**2)) < _SMALL_SHIFT and misfit(model, fitted) < _SMALL_MISFIT)

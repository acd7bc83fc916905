"""The sums of a reference of histograms or of events, handed to `predict`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.histogram import Histogram
from hepgof.inputs.reference import Reference
from hepgof.inputs.sample import Sample, weights_of
from hepgof.inputs.simulation import Simulation, read_simulation
from hepgof.model.bins.bin_layout import BinLayout
from hepgof.model.bins.binning import EqualBoxes, Grid, checked, choose_bins, default_count
from hepgof.model.bins.by_process import ByProcess, normalised, of_histograms
from hepgof.model.bins.prediction import Prediction, predict, require_positive
from hepgof.model.bins.variations import Sums, Varied
from hepgof.numerics.neighbourhoods import effective_size
from hepgof.types import Array

# Weights of both signs leave a bin of few events below zero by chance: by a few of its errors at most, and
# by a small part of the yield. Under 1% of the random analyses in benchmarks/false_alarms.py go further.
_NEGATIVE_ERRORS, _NEGATIVE_SHARE = 3, 0.02


def from_histograms(reference: Reference, names: Sequence[str]) -> Prediction:
    """The prediction of a reference of histograms, as a function of the parameters `names`."""
    parts = histogram_sums(reference, names)
    rates = (parts.rates, parts.nominal.values) if parts.rates.any() else None
    return predict(parts.regions, parts.total, parts.norms, list(map(parts.varied, parts.shapes)), rates)


def histogram_sums(reference: Reference, names: Sequence[str]) -> ByProcess:
    """The processes of a reference of histograms, checked and with its stated yield."""
    parts = of_histograms(reference, names)
    values, variances = parts.total.values, parts.total.variances
    chance = (values**2 < _NEGATIVE_ERRORS**2 * variances) & (
        -values.clip(max=0).sum() < _NEGATIVE_SHARE * values.sum()
    )
    require_positive(parts.regions, np.where(chance, 0, values))
    if not values.any():
        raise HepgofError("the prediction's histogram is empty; is the selection empty?")
    return normalised(parts, reference.expected or reference.size)


def from_simulation(
    simulation: Simulation, names: Sequence[str], locate: Grid | EqualBoxes, cell: Array, exact: bool
) -> Prediction:
    """The prediction of simulated events in the bins of `locate`, which are `cell` for the nominal ones."""
    regions = BinLayout.of(locate.histogram)
    size = len(regions)

    def sums(cells: Array, weights: Array) -> Sums:
        return Sums(np.bincount(cells, weights, size), np.bincount(cells, weights**2, size) * (not exact))

    norms, variations = np.zeros((len(names), size)), []
    exponents: dict[int, Array] = {}
    for name, norm in simulation.norms:
        norms[names.index(name)] += norm
    for variation in simulation.variations:
        k = names.index(variation.name)
        if variation.exponent is not None:
            exponents[k] = exponents.get(k, 0) + variation.exponent
            continue
        variations.append(varied := Varied(variation.name, k, variation.at, {}))
        for sign, side in variation.sides.items():
            cells, weights = cell, side.weights
            if side.added is not None:
                cells = np.append(cells, locate(side.added.values))
                weights = np.append(weights, weights_of(side.added))
            varied.ends[sign] = sums(cells, weights)
    rates = None
    if exponents:
        _, first, process = np.unique(simulation.process, return_index=True, return_inverse=True)
        by_process = np.column_stack([exponent[first] for exponent in exponents.values()])
        rows, group = np.unique(by_process, axis=0, return_inverse=True)
        contents = np.bincount(group.ravel()[process] * size + cell, simulation.weights, len(rows) * size)
        rates = np.zeros((len(names), len(rows))), contents.reshape(len(rows), size)
        rates[0][list(exponents)] = rows.T
    return predict(regions, sums(cell, simulation.weights), norms, variations, rates)


def from_events(
    reference: Reference, names: Sequence[str], bins: Any, data: Sample
) -> tuple[Prediction, Array]:
    """The prediction of a reference of events in `bins`, and the data's counts there."""
    simulation, locate, observed = placed_events(reference, bins, data)
    cell = locate(simulation.sample.values)
    return from_simulation(simulation, names, locate, cell, reference.exact), observed


def placed_events(
    reference: Reference, bins: Any, data: Sample
) -> tuple[Simulation, Grid | EqualBoxes, Array]:
    """A control region's simulation, what puts events into its `bins`, and the data's counts there."""
    simulation = read_simulation(reference)
    sample, weights = simulation.sample, simulation.weights
    features = [sample.index(name) for name in reference.features or sample.labels]
    count = default_count(simulation.expected, effective_size(weights))
    locate = choose_bins(checked(bins), sample.values, np.abs(weights), sample.labels, features, count, True)
    data, shape = data.aligned(sample, "the control region's data"), locate.histogram.values.shape
    counts = Histogram(np.bincount(locate(data.values), weights_of(data), np.prod(shape)).reshape(shape))
    observed = BinLayout.of(counts).read_counts(counts, "the control region's data").values
    return simulation, locate, observed

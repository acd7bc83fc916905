"""A prediction in bins, read from histograms or from events."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.histogram import Histogram, is_whole
from hepgof.inputs.nuisance import Nuisance
from hepgof.inputs.reference import Reference
from hepgof.inputs.sample import Sample, weights_of
from hepgof.model.bins.bin_layout import BinLayout, Contents
from hepgof.model.bins.binning import checked, choose_bins, default_count
from hepgof.model.bins.counts import Counts, bin_weights, events_to_know, typical_weights
from hepgof.model.bins.effects import NOTHING, Effect, Templates
from hepgof.model.bins.template_noise import End, TemplateNoise, independence
from hepgof.numerics.neighbourhoods import effective_size
from hepgof.types import Array

FEW = 10  # effective simulated events, below which a bin's content is poorly known


@dataclass(frozen=True, eq=False)
class Prediction:
    """b and s of each bin, and the parameters' effect. Auxiliary counts may follow the regions' bins."""

    regions: BinLayout
    base: Array
    weight: Array
    effect: Effect
    auxiliary_counts: Array = field(default_factory=lambda: np.empty(0))
    noise: TemplateNoise | None = None
    notes: tuple[str, ...] = ()

    def with_noise(self, at: Array) -> "Prediction":
        """The prediction with the error that its varied samples give it at these parameter values."""
        return self if self.noise is None else replace(self, weight=self.weight + self.base * self.noise(at))

    def ratio(self, at: Array) -> Array:
        """r in each bin."""
        return np.exp(self.effect.log_ratio(at[None]))[0]

    def against(self, data: Array) -> Counts:
        """The observed counts, with this prediction."""
        return Counts(np.append(data, self.auxiliary_counts)[None], self.base[None], self.weight[None])


def require_expected(regions: BinLayout, counts: Counts, ratio: Array) -> None:
    """Refuse observed events where an exact prediction has none."""
    none = (counts.weight[0] == 0) & (counts.base[0] * ratio <= 2 * NOTHING)
    regions.refuse(
        (none & (counts.data[0] > 0))[: len(regions)],
        "the prediction expects no events where the data have {value}, in {bin}; "
        "widen the bin, cut it on both sides, or predict its content",
        counts.data[0],
    )


def require_positive(regions: BinLayout, values: Array, what: str = "the prediction") -> None:
    """Refuse a bin whose total is negative."""
    message = f"{what} has the negative total {{value}} in {{bin}}; merge it with its neighbours"
    regions.refuse(values < 0, message, values)


def from_histograms(reference: Reference, names: Sequence[str]) -> Prediction:
    """The prediction of a reference of histograms, as a function of the parameters `names`."""
    regions = BinLayout.of(reference.source)
    nominal = regions.read(reference.source, "the prediction")
    values, variances = nominal.values, nominal.variances * (not reference.exact)
    require_positive(regions, values)
    if not values.any():
        raise HepgofError("the prediction's histogram is empty; is the selection empty?")
    for name, part, rows in regions:
        lost = part.variances is not None and np.isnan(part.variances).all()
        if reference.exact or lost or part.variances is None:
            if not reference.exact and (lost or not is_whole(values[rows]).all()):
                raise HepgofError(
                    f"the prediction{f' of region {name!r}' if name else ''} is "
                    f"{'weighted or scaled' if lost else 'not whole counts'} and "
                    "stores no variances: give them (hist's Weight storage, or Histogram(values, variances))"
                    ", or say that it has no statistical error with Reference(..., exact=True)"
                )
            variances[rows] = 0 if reference.exact else values[rows]
    regions.refuse(~(variances >= 0) | np.isinf(variances), "the variance is {value} in {bin}", variances)
    weight = _weights(values, variances)  # which a region without events keeps
    for _, _, rows in regions:
        if values[rows].any() and len(regions.parts) > 1:
            weight[rows] = _weights(values[rows], variances[rows])
    first, second = np.zeros((2, len(names), len(values)))
    noise, relative = [], _relative(values, weight)
    for nuisance in reference.nuisances:
        k, ends, heaviest = names.index(nuisance.name), {}, weight
        for region in nuisance.processes or regions.parts:
            first[k, regions.rows(region, f"nuisance {nuisance.name!r}")] += nuisance.norm or 0
        for sign, varied in ((1, nuisance.up), (-1, nuisance.down)):
            if varied is not None:
                found = regions.read(varied, _variation(nuisance.name, sign), every=False)
                ends[sign] = np.where(found.covered, found.values, values)
                own, share = _varied_errors(regions, values, weight, found)
                if share.any():
                    mirrored = nuisance.up is None or nuisance.down is None
                    noise.append(End(k, sign * nuisance.at, mirrored, share, _relative(ends[sign], own)))
                    heaviest = np.maximum(heaviest, own)
        odd, even = _deltas(regions, values, heaviest, ends, nuisance)
        first[k] += odd
        second[k] += even
    scale = (reference.expected or reference.size or values.sum()) / values.sum()
    return Prediction(
        regions,
        values * scale,
        weight * scale,
        Templates(first, second),
        noise=TemplateNoise.of(relative, noise),
    )


def _weights(values: Array, variances: Array) -> Array:
    """s of a histogram's bins; 0 in one that is stated to be exact."""
    enough = events_to_know(values, variances)
    weights = bin_weights(values, variances, typical_weights(values, variances, enough), enough)
    return np.where((variances == 0) & (values > 0), 0, weights)


def _varied_errors(regions: BinLayout, values: Array, weight: Array, varied: Contents) -> tuple[Array, Array]:
    """s of a varied histogram, and how far it is independent of the nominal. Without variances it is not."""
    own, share = weight.copy(), np.zeros(len(values))
    for _, _, rows in regions:
        sums, squares = varied.values[rows].clip(0), varied.variances[rows]
        squares = sums if np.isnan(squares).all() and is_whole(sums).all() else squares
        if weight[rows].any() and sums.any() and (squares >= 0).all():
            own[rows] = _weights(sums, squares)
            share[rows] = independence(values[rows], weight[rows], sums, own[rows])
    return own, share


def _relative(values: Array, weight: Array) -> Array:
    """The variance of each bin's logarithm."""
    return weight / np.maximum(values, weight + NOTHING)


def from_events(
    reference: Reference, names: Sequence[str], bins: Any, data: Sample
) -> tuple[Prediction, Array]:
    """The prediction of a reference of events in `bins`, and the data's counts there."""
    from hepgof.inputs.simulation import read_simulation

    simulation = read_simulation(reference)
    sample, weights = simulation.sample, simulation.weights
    features = [sample.index(name) for name in reference.features or sample.labels]
    count = default_count(simulation.expected, effective_size(weights))
    locate = choose_bins(checked(bins), sample.values, np.abs(weights), sample.labels, features, count, True)
    regions, cell = BinLayout.of(locate.histogram), locate(sample.values)
    size = len(regions)
    values, variances = np.bincount(cell, weights, size), np.bincount(cell, weights**2, size)
    weight = bin_weights(values, variances, typical_weights(values, variances)) * (not reference.exact)
    first, second = np.zeros((2, len(names), size))
    for name, norm in simulation.norms:
        first[names.index(name)] += norm
    for variation in simulation.variations:
        ends = {sign: np.bincount(cell, side.weights, size) for sign, side in variation.sides.items()}
        for sign, side in variation.sides.items():
            if side.added is not None:
                ends[sign] += np.bincount(locate(side.added.values), weights_of(side.added), size)
        odd, even = _deltas(regions, values, weight, ends, variation)
        first[names.index(variation.name)] += odd
        second[names.index(variation.name)] += even
    data = data.aligned(sample, "the control region's data")
    counts = Histogram(
        np.bincount(locate(data.values), weights_of(data), size).reshape(locate.histogram.values.shape)
    )
    observed = BinLayout.of(counts).read_counts(counts, "the control region's data").values
    return Prediction(regions, np.maximum(values, 0), weight, Templates(first, second)), observed


def _deltas(
    regions: BinLayout, values: Array, weight: Array, ends: dict[int, Array], source: Nuisance | Any
) -> tuple[Array, Array]:
    """δ1 and δ2 from the contents at each end. Where a few simulated events vanish, each side gains one."""
    logs = {0: np.zeros(len(values))}
    for sign, varied in ends.items():
        what = _variation(source.name, sign)
        sparse = (np.maximum(values, varied) < FEW * weight) & (np.minimum(values, varied) <= 0)
        before, after = (np.where(sparse, np.maximum(part, 0) + weight, part) for part in (values, varied))
        remedy = "; merge that bin with its neighbours"
        regions.refuse((after <= 0) & (before > 0), f"{what} is -100% or below in {{bin}}{remedy}")
        regions.refuse(
            (after > 0) & (before <= 0), f"{what} has events and the nominal none in {{bin}}{remedy}"
        )
        logs[sign] = np.log(np.where(before > 0, after, 1) / np.where(before > 0, before, 1))
    up, down = logs.get(1, -logs.get(-1, logs[0])), logs.get(-1, -logs.get(1, logs[0]))
    return (up - down) / (2 * source.at), (up + down) / source.at**2


def _variation(name: str, sign: int) -> str:
    return f"the {'up' if sign > 0 else 'down'} variation of {name!r}"

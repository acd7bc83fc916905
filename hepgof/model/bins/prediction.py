"""A prediction in bins, made in one way from the sums of histograms or of events."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hepgof.model.bins.axis import axes_of
from hepgof.model.bins.bin_layout import BinLayout
from hepgof.model.bins.bin_weights import weights_of_bins
from hepgof.model.bins.counts import Counts
from hepgof.model.bins.effects import NOTHING, Effect, Rates, Templates
from hepgof.model.bins.moved import Move, Moved
from hepgof.model.bins.shifts import shifts_along
from hepgof.model.bins.template_noise import End, TemplateNoise, independence
from hepgof.model.bins.variations import Sums, Varied, is_reweighted
from hepgof.types import Array

FEW = 10  # effective simulated events, below which a bin's content is poorly known
_LEAST_ODDS = 0.5  # of the nominal's: what averaging it with varied samples is trusted to leave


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

    @property
    def error_varies(self) -> bool:
        """Whether its error is more than the nominal's, times r."""
        return self.noise is not None or isinstance(self.effect, Moved)

    def weights_at(self, nu: Array) -> Array:
        """The s that gives each bin its whole variance s b r² at these parameter values, (B, K) to (B, n).

        Events that move keep their weights, and bring their variance with them.
        """
        log_ratio = self.effect.log_ratio(nu)
        mean, odds = self.base * np.exp(log_ratio), self.weight * np.exp(log_ratio)
        added = np.zeros(mean.shape)
        if isinstance(self.effect, Moved):
            scale = np.exp(self.effect.vertical.log_ratio(nu))
            odds, variance = self.weight * scale, self.effect.variance(nu) * scale**2
            added += variance / np.maximum(np.maximum(mean, np.sqrt(variance)), NOTHING)
        if self.noise is not None:
            relative = self.noise(nu)  # a content that noise alone may have lowered keeps its error
            added += relative * np.clip(self.base, mean, mean * np.exp(2 * np.sqrt(relative.clip(0, 400))))
        return np.maximum(odds + added, _LEAST_ODDS * odds) * np.exp(-log_ratio)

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


def predict(
    regions: BinLayout,
    nominal: Sums,
    norms: Array,
    variations: Sequence[Varied],
    rates: tuple[Array, Array] | None = None,
) -> Prediction:
    """The prediction of these sums. Variances of 0 make it exact.

    In each bin log r = Σ_a ν_a δ1_a + ν_a² δ2_a / 2, through the nominal and the varied sums. That holds
    to ±3σ for changes that are small or smooth. A variation that shifts a sharp feature moves the events.

    Args:
        norms: (K, n): log r at ν = 1 of the nuisances that scale whole bins.
        rates: For those that scale some processes: their (K, G) norms and the (G, n) contents of G groups.
    """
    values, weight = nominal.values.clip(0), _weights(regions, nominal)
    variations = [
        replace(
            varied,
            weights={
                sign: _varied_weights(regions, nominal, weight, end) for sign, end in varied.ends.items()
            },
            reweighted=is_reweighted(nominal, varied.ends),
        )
        for varied in variations
    ]
    moves, log_rates = _moves(regions, values, weight, variations)
    first, second, noise = norms.copy(), np.zeros(norms.shape), []
    for varied in variations:
        moved, logs, ends, weights = np.isfinite(log_rates[varied, next(iter(varied.ends))]), {}, {}, {}
        for sign, end in varied.ends.items():
            ends[sign] = np.where(moved, values, end.values)
            weights[sign] = np.where(moved, weight, varied.weights[sign])
        heaviest = np.maximum.reduce([weight, *weights.values()])
        for sign, contents in ends.items():
            vertical = _log_ratio(regions, values, contents, heaviest, varied.describe(sign))
            logs[sign] = np.where(moved, log_rates[varied, sign], vertical)
        up, down = (logs[sign] if sign in logs else -logs[-sign] for sign in (1, -1))
        first[varied.parameter] += (up - down) / (2 * varied.at)
        second[varied.parameter] += (up + down) / varied.at**2
        if not varied.reweighted and any((end.variances > 0).any() for end in varied.ends.values()):
            noise += _noise(
                regions, values, weight, replace(varied, weights=weights), ends, (up + down) * ~moved
            )
    effect: Effect = Templates(first, second)
    if rates is not None:
        contents = rates[1].clip(0)
        contents = np.where(contents.any(axis=0), contents, contents.sum(axis=1, keepdims=True))
        effect = Rates(effect, rates[0], contents / contents.sum(axis=0))
    errors = TemplateNoise.of(_log_error(values, weight), noise)
    if moves:
        effect = Moved.of(effect, moves, values)
        values = np.where(effect.floor > NOTHING, effect.base, values)
    return Prediction(regions, values, weight, effect, noise=errors)


def _moves(
    regions: BinLayout, values: Array, weight: Array, variations: Sequence[Varied]
) -> tuple[list[Move], dict[tuple[Varied, int], Array]]:
    """The shifts along every axis, and each end's change of rate in the bins that it moves; NaN in others."""
    moves = []
    log_rates = {
        (varied, sign): np.full(len(values), np.nan) for varied in variations for sign in varied.ends
    }
    for axis in axes_of(regions, values) if variations else ():
        taken = {varied for (varied, _), rates in log_rates.items() if np.isfinite(rates[axis.cells[0, 0]])}
        if shifts := shifts_along(
            axis, values, weight, [varied for varied in variations if varied not in taken]
        ):
            moves.append(Move(axis, shifts, weight))
        for shift in shifts:
            for sign, rate in shift.log_rates.items():
                log_rates[shift.varied, sign][axis.cells] = rate
    return moves, log_rates


def _weights(regions: BinLayout, sums: Sums) -> Array:
    """s of each region's bins. A region without events takes the others'."""
    weight = weights_of_bins(sums)
    for _, _, rows in regions:
        if sums.values[rows].any() and len(regions.parts) > 1:
            weight[rows] = weights_of_bins(Sums(sums.values[rows], sums.variances[rows]))
    return weight


def _varied_weights(regions: BinLayout, nominal: Sums, weight: Array, end: Sums) -> Array:
    """s of a varied histogram. Where it stores no variances, or the nominal is exact, it is the nominal's."""
    known = (end.variances >= 0) & (weight > 0)
    if not (end.variances[known] > 0).any():
        return weight
    sums = Sums(
        np.where(known, end.values, nominal.values), np.where(known, end.variances, nominal.variances)
    )
    return np.where(known, _weights(regions, sums), weight)


def _noise(
    regions: BinLayout, values: Array, weight: Array, varied: Varied, ends: dict[int, Array], bend: Array
) -> list[End]:
    """The ends of a variation that may have other events than the nominal."""
    weights, share = varied.weights, np.zeros(len(weight))
    for _, _, rows in regions:
        parts = [(end[rows], _error(end[rows], weights[sign][rows])) for sign, end in ends.items()]
        share[rows] = independence(values[rows], _error(values[rows], weight[rows]), parts)
    return [
        End(varied.parameter, sign * varied.at, len(ends) == 1, share, _log_error(end, weights[sign]), bend)
        for sign, end in ends.items()
    ]


def _error(values: Array, weight: Array) -> Array:
    return np.sqrt(weight * np.maximum(values, weight))


def _log_error(values: Array, weight: Array) -> Array:
    """The error of each bin's logarithm."""
    return np.sqrt(weight / np.maximum(values, weight + NOTHING))


def _log_ratio(regions: BinLayout, values: Array, varied: Array, weight: Array, what: str) -> Array:
    """log r at one end. Where a few simulated events vanish, each side gains one."""
    sparse = (np.maximum(values, varied) < FEW * weight) & (np.minimum(values, varied) <= 0)
    before, after = (np.where(sparse, np.maximum(part, 0) + weight, part) for part in (values, varied))
    remedy = "; merge that bin with its neighbours"
    regions.refuse((after <= 0) & (before > 0), f"{what} is -100% or below in {{bin}}{remedy}")
    regions.refuse((after > 0) & (before <= 0), f"{what} has events and the nominal none in {{bin}}{remedy}")
    return np.log(np.where(before > 0, after, 1) / np.where(before > 0, before, 1))

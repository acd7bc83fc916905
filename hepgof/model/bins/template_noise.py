"""The error that varied histograms add to a prediction whose logarithm is a parabola through them.

The nominal's logarithm has the error σ e, with e a unit Gaussian. A varied histogram's is σ' [(1 - ρ) e + its
own], where ρ is 0 for the same events with other weights and 1 for another sample. Each enters the prediction
with its factor c in the parabola, so the error there is [σ + Σ c (σ' (1 - ρ) - σ)] e plus Σ c × their own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hepgof.model.bins.variations import lagrange
from hepgof.types import Array

_SHARES = np.linspace(0, 1, 21)  # the values of ρ that are tried
_MOST_SQUARE = 16  # of one bin's pull, so that a real sharp feature is not taken for noise everywhere
_FEWEST_DIFFERENCES = 3  # with fewer, their mean square is too often near 0
_NEAR = 2  # bins on either side, which hold a narrow peak
_EVERYWHERE = 0.5  # of the whole histogram's mean square: the least that so few bins are trusted to show
_BEYOND_NOISE = 2  # variances of δ2 that are taken off its square; noise alone leaves some in 16% of bins
_NEXT_ORDER = 0.3  # δ3 / 6 over |δ2|^1.5: about its largest for a shifted Lorentzian


class End(NamedTuple):
    """One varied histogram."""

    parameter: int
    nu: float  # where the prediction is this histogram
    mirrored: bool  # it stands for the other end too
    share: Array  # ρ in each bin
    error: Array  # σ'
    bend: Array  # δ2 at ν = ±1 of the variation's own scale, where it has other events


@dataclass(frozen=True, eq=False)
class TemplateNoise:
    """Several `End`s, field by field, with the nominal's σ."""

    nominal: Array
    parameters: Array
    nus: Array
    mirrored: Array
    common: Array
    own: Array
    next_order: Array

    @classmethod
    def of(cls, nominal: Array, ends: Sequence[End]) -> "TemplateNoise | None":
        """The noise of these histograms, if there are any."""
        if not ends:
            return None
        parameters, nus, mirrored, shares, errors, bends = map(np.array, zip(*ends, strict=True))
        common, own = errors * (1 - shares) - nominal, errors**2 * (1 - (1 - shares) ** 2)
        real = (bends**2 - _BEYOND_NOISE * (4 * common**2 + 2 * own)).clip(0)
        return cls(nominal, parameters, nus, mirrored, common, own, _NEXT_ORDER**2 * real**1.5)

    def __call__(self, nu: Array) -> Array:
        """What the variance of each bin's logarithm has beyond σ², (B, K) to (B, n).

        Past its varied histogram a parabola also lacks the term δ3 x (x² - 1) / 6, which counts as an error.
        """
        x = nu[:, self.parameters] / self.nus
        c = np.where(self.mirrored, x, lagrange(x))
        beyond = (x * (x**2 - 1) * (x > 1)) ** 2 @ self.next_order
        return (self.nominal + c @ self.common) ** 2 - self.nominal**2 + c**2 @ self.own + beyond


def independence(values: Array, error: Array, ends: Sequence[tuple[Array, Array]]) -> Array:
    """ρ in each bin, from how far the ends are from the nominal beside what independent samples would give.

    `error` and each end's second part are absolute errors. Two ends are added, which cancels most of the true
    effect. Differences between bins remove what is smooth, but overstate the noise of events that cross an
    edge; so the smaller estimate counts, with or without them. It is local, since a sample that replaces one
    process is independent only where that process is.
    """
    size = np.maximum.reduce([values, error, *(part for end in ends for part in end)])
    used, shares = (size > 0) & (error > 0), np.zeros(len(values))
    if not used.any():
        return shares
    change, nominal = (
        np.sum([varied - values for varied, _ in ends], axis=0)[used] / size[used],
        error[used] / size[used],
    )
    errors, kept = np.array([own[used] for _, own in ends]) / size[used], 1 - _SHARES[:, None]
    variances = (kept * errors.sum(axis=0) - len(ends) * nominal) ** 2 + (1 - kept**2) * (errors**2).sum(
        axis=0
    )
    found, factors = _matched(change, variances), [1, 4, 1] if len(ends) == 1 else [1, 1]
    if (spare := len(change) + 1 - len(factors)) >= _FEWEST_DIFFERENCES:
        summed = sliding_window_view(variances, len(factors), 1) @ factors
        rough = _matched(np.diff(change, len(factors) - 1), summed)
        found = np.minimum(
            found, np.interp(np.arange(len(change)) - (len(factors) - 1) / 2, range(spare), rough)
        )
    if len(ends) == 1:  # the events that two samples share have no more variance than either
        found = np.maximum(found, 1 - np.minimum(errors[0], nominal) / np.maximum(errors[0], nominal))
    shares[used] = found
    return shares


def _matched(change: Array, variances: Array) -> Array:
    """The ρ at which the changes near each place have their mean square, given their variances at each ρ."""
    squares, counts = np.minimum(change**2 / variances[-1], _MOST_SQUARE), _near(np.ones(len(change)))
    seen = np.maximum(_near(squares) / counts, _EVERYWHERE * squares.mean())
    expected = np.maximum.accumulate(_near(variances / variances[-1]) / counts)
    return np.diff(_SHARES) @ np.clip((seen - expected[:-1]) / np.diff(expected, axis=0).clip(1e-12), 0, 1)


def _near(values: Array) -> Array:
    """Sums over each place and its neighbours, along the last axis."""
    padded = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(_NEAR, _NEAR)])
    return sliding_window_view(padded, 2 * _NEAR + 1, -1).sum(axis=-1)

"""The statistical error that varied histograms add to a prediction.

The nominal's logarithm has the error e, of variance v. A varied histogram's is (1 - ρ) e plus an error of its
own, where ρ is 0 for the same events with other weights and 1 for another sample. Each enters the prediction
with its coefficient c in the parabola, so the error there is (1 - Σ c ρ) e plus Σ c times their own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hepgof.types import Array

_SMALLER = 1.25  # a varied sample is another one if the nominal has this many times its effective events
_GAUSSIAN = 5  # effective events, from which a bin's logarithm has about its stated variance
_MARGIN = 1.5  # on an estimate of ρ, which a few bins give only roughly
_LEAST = 0.1  # a smaller ρ is taken for the curvature of a smooth effect


class End(NamedTuple):
    """One varied histogram."""

    parameter: int
    nu: float  # where the prediction is this histogram
    mirrored: bool  # it stands for the other end too
    share: Array  # ρ in each bin
    variance: Array  # of its logarithm


@dataclass(frozen=True, eq=False)
class TemplateNoise:
    """Several `End`s, field by field, with the nominal's v."""

    nominal: Array
    parameters: Array
    nus: Array
    mirrored: Array
    shares: Array
    own: Array

    @classmethod
    def of(cls, nominal: Array, ends: Sequence[End]) -> "TemplateNoise | None":
        """The noise of these histograms, if there are any."""
        if not ends:
            return None
        parameters, nus, mirrored, shares, variances = map(np.array, zip(*ends, strict=True))
        own = np.maximum(variances - (1 - shares) ** 2 * nominal, 0) * (shares > 0)
        return cls(nominal, parameters, nus, mirrored, shares, own)

    def __call__(self, nu: Array) -> Array:
        """What the variance of each bin's logarithm has beyond v, at these parameter values."""
        x = nu[self.parameters] / self.nus
        c = np.where(self.mirrored, x, x * (x + 1) / 2)
        return np.maximum(self.nominal * ((1 - c @ self.shares) ** 2 - 1) + c**2 @ self.own, 0)


def independence(values: Array, weight: Array, varied: Array, varied_weight: Array) -> float:
    """ρ, from how rough the ratio of two histograms is beside what two independent samples would give."""
    if values.sum() ** 2 * (varied @ varied_weight) > _SMALLER * varied.sum() ** 2 * (values @ weight):
        return 1.0
    known = (values > _GAUSSIAN * weight) & (varied > _GAUSSIAN * varied_weight) & (weight > 0)
    if known.sum() < 4:
        return 0.0
    variances = weight[known] / values[known] + varied_weight[known] / varied[known]
    bends = np.diff(np.log(varied[known] / values[known]), 2) ** 2 / np.convolve(
        variances, [1, 4, 1], "valid"
    )
    share = min(_MARGIN * float(np.minimum(bends, 9).mean()), 1.0)
    return share * (share > _LEAST)

"""The error of a prediction at the fitted parameters, where that error itself depends on them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hepgof.model.bins.counts import BinnedFit, Counts, fit
from hepgof.model.bins.effects import Floating
from hepgof.model.bins.partial_fit import only
from hepgof.model.bins.prediction import Prediction
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.numerics.minimise import minimise
from hepgof.types import Array

# G² alone would push ν to where the error is large, and with the whole log of the variance it would hold ν
# back. This share of that log keeps small varied samples at the 5% level, for a true ν from 0 to 2.
_LOG_VARIANCE = 0.7
_NEGLIGIBLE = 0.1  # a shift of the null, in its widths
_STEP = 1e-6  # in ν, for gradients
_TOLERANCE = 0.003  # in G², which leaves ν within a twentieth of its error
_STARTS = 2.0  # sigmas from the auxiliary estimate


def with_error_at_fit(
    prediction: Prediction,
    data: Array,
    constraint: GaussianTerm,
    start: Array,
    floating: bool,
    bins: Array | None = None,
) -> tuple[Prediction, Array]:
    """The prediction that these counts are tested against, and where their fit starts. Mostly both stay.

    Given `bins`, only those that are true are fitted.
    """
    if prediction.error_varies:
        effect = Floating(prediction.effect) if floating else prediction.effect
        if varied := error_at_fit(
            fit(only(prediction.against(data), bins), effect, constraint, start), prediction.weights_at
        ):
            return replace(prediction, weight=varied[0]), varied[1][: len(start)]
    return prediction, start


@np.errstate(all="ignore")
def error_at_fit(
    found: BinnedFit, weights_at: Callable[[Array], Array], share: float = _LOG_VARIANCE
) -> tuple[Array, Array] | None:
    """s of each bin and the ν at which it holds, or None where the s of this fit to the data is as good.

    ν minimises G² + 0.7 Σ log(1 + s r), a form of Nelder and Pregibon's extended quasi-likelihood
    (Biometrika 74 (1987) 221). The fit that follows, and the toys, then keep s fixed.

    Args:
        weights_at: s at B values of the parameters, without a free normalisation.
        share: In place of 0.7. A fit that measures ν takes 0, since a ν held back would seem too precise.
    """
    counts, effect, constraint = found.counts, found.effect, found.constraint
    size = found.nu.shape[1]
    own, steps = size - effect.floating, np.vstack([np.zeros(size), _STEP * np.eye(size)])

    def deviance(nu: Array) -> Array:
        weight, ratio = weights_at(nu[:, :own]), np.exp(effect.log_ratio(nu))
        terms = Counts(counts.data, counts.base, weight).deviance(ratio)
        return (terms + share * np.log1p(weight * ratio)).sum(axis=1) + constraint.chi2(nu)

    def objective(nu: Array, _: object) -> tuple[Array, Array]:
        values = deviance((nu[:, None] + steps).reshape(-1, size)).reshape(len(nu), -1)
        return values[:, 0], (values[:, 1:] - values[:, :1]) / _STEP

    prior = np.diag(constraint.precision[0])
    fitted = np.nan_to_num(found.nu[0])
    center, widths = (
        np.where(prior > 0, constraint.center[0], fitted),
        np.where(prior > 0, prior, np.inf) ** -0.5,
    )
    around = center + _STARTS * np.vstack([np.diag(widths), -np.diag(widths)])
    starts = np.vstack([fitted, center, around[np.argsort(deviance(around))[:2]]])
    hessian = 2 * np.nan_to_num(found.precision[0]) + 1e-3 * np.eye(size)
    ends = minimise(np, objective, starts, np.linalg.inv(hessian), _TOLERANCE).x
    ends = np.vstack([ends, starts])
    best = ends[np.nan_to_num(deviance(ends), nan=np.inf).argmin()]
    weight, ratio = weights_at(best[None, :own])[0], np.exp(effect.log_ratio(best[None]))[0]
    change = np.abs(np.log((1 + weight * ratio) / (1 + counts.weight[0] * ratio)))  # in each mean term of G²
    used = (counts.base[0] * ratio + counts.data[0]).clip(0, 1)
    matters = change @ used > _NEGLIGIBLE * np.sqrt(2 * used.sum())
    return (weight, best) if matters else None

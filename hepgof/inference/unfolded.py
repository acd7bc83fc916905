"""The χ² of an unfolded measurement against a prediction, and the directions in which they disagree."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg, special

from hepgof.errors import HepgofError
from hepgof.inference.calibration import count_of
from hepgof.inference.judging import standing_of
from hepgof.inference.pvalues import rank
from hepgof.inference.result import Result
from hepgof.inputs.measurement import Measurement
from hepgof.numerics.randomness import seed_from, stream
from hepgof.types import Array

# Eigenvalues of the correlation matrix. Rounding its entries to two digits moves them by about 0.01.
_SINGULAR, _ROUNDED, _MOST_NEGATIVE = 1e-10, 0.02, -0.05
_SAME_SUM = 3e-3  # relative; sums of values that are rounded to three digits agree within this
_OUTSIDE = 0.5  # errors: the most that rounded values leave along a direction that has no error
_MOST_DIRECTIONS, _MOST_NAMED = 10, 4


def unfolded_test(
    measured: Any,
    predicted: Any,
    covariance: Any = None,
    *,
    shape_only: bool = False,
    toys: int = 10_000,
    rng: Any = None,
) -> Result:
    """χ² = dᵀ C⁻¹ d, where d is measured less predicted, and C is the sum of their covariances.

    It holds where the errors are Gaussian and C does not depend on the values; `asymptotic_pvalue` is then
    exact. A direction without an error, such as the sum of a normalised distribution, is left out and costs
    a degree of freedom. `details["directions"]` splits χ² along the eigenvectors of the correlation matrix,
    worst first. Cowan, Statistical Data Analysis (1998), sections 7.1 and 7.5.

    Args:
        measured, predicted: Each is a `Measurement` or an array of values.
        covariance: That of an array of measured values.
        shape_only: Fit the prediction's normalisation. Its own covariance scales with the ratio of the sums.
    """
    if isinstance(measured, Measurement) == (covariance is not None):
        raise HepgofError(
            "give the measured values their covariance once: in a Measurement, or beside an array"
        )
    measured = measured if covariance is None else Measurement(measured, covariance)
    predicted = _aligned(
        predicted if isinstance(predicted, Measurement) else Measurement(predicted), measured
    )
    names = [_name(label) for label in measured.bins or predicted.bins or range(1, len(measured.values) + 1)]
    if shape_only and not measured.values.sum() * predicted.values.sum() > 0:
        raise HepgofError("a test of the shape needs measured and predicted values whose sums have one sign")
    scale = measured.values.sum() / predicted.values.sum() if shape_only else 1.0
    total = measured.covariance + scale**2 * predicted.covariance
    errors = np.sqrt(np.diag(total))
    if not errors.all():
        raise HepgofError(
            f"the bin {names[errors.argmin()]} has no error; give its covariance, or leave it out"
        )
    y, m, correlation = (
        measured.values / errors,
        scale * predicted.values / errors,
        total / np.outer(errors, errors),
    )
    notes = [*measured.notes, *predicted.notes]
    if normalised := _is_normalised(correlation, y, m):
        notes.append("The errors cancel in the sum, as a normalised distribution's do; the shape is tested.")
    whitening = _whitening(correlation, y - m, m if shape_only or normalised else None, notes)
    pulls, ndof = whitening @ (y - m), len(whitening)
    statistic, seed = float(pulls @ pulls), seed_from(rng)
    null = stream(seed, "unfolded").chisquare(ndof, count_of(toys))
    if shape_only:
        m = m * (m @ (y - correlation @ whitening.T @ pulls)) / (m @ m)
    norms = np.linalg.norm(whitening, axis=0)
    directions = [
        _direction(whitening[k], pulls[k], ndof) for k in np.argsort(-np.abs(pulls))[:_MOST_DIRECTIONS]
    ]
    details = {
        "bins": names,
        "measured": measured.values,
        "predicted": m * errors,
        "errors": errors,
        "pulls": y - m,
        "conditional_pulls": whitening.T @ pulls / np.where(norms > _SINGULAR, norms, np.inf),
        "directions": directions,
    }
    local = Result(
        method="χ²",
        statistic=statistic,
        **standing_of(rank(np.array([statistic]), null[:, None])),
        null_distribution=null,
        tested="shape" if shape_only or normalised else "rate and shape",
        asymptotic_pvalue=float(special.chdtrc(ndof, statistic)),
        ndof=ndof,
        details=details,
    )
    if local.significance >= 2:
        notes += [
            _described(own, names) for k, own in enumerate(directions[:3]) if not k or own["pvalue"] < 0.05
        ]
    own = replace(local, by_channel={local.method: local})
    return replace(own, by_method={local.method: own}, notes=tuple(notes), seed=seed)


def _aligned(predicted: Measurement, measured: Measurement) -> Measurement:
    """The prediction in the measurement's order of bins."""
    if len(predicted.values) != len(measured.values):
        raise HepgofError(
            f"there are {len(measured.values)} measured values and {len(predicted.values)} predicted"
        )
    if predicted.bins is None or measured.bins is None or len(set(measured.bins)) < len(measured.bins):
        return predicted
    ours, theirs = ([_name(label) for label in side.bins or ()] for side in (measured, predicted))
    if missing := [name for name in ours if name not in theirs]:
        if np.shape(measured.bins[0]) != np.shape(
            predicted.bins[0]
        ):  # edges on one side, labels on the other
            return predicted
        raise HepgofError(f"the prediction has no bin {missing[0]}; its bins start with {theirs[0]}")
    order = [theirs.index(name) for name in ours]
    return Measurement(
        predicted.values[order], predicted.covariance[np.ix_(order, order)], notes=predicted.notes
    )


def _is_normalised(correlation: Array, y: Array, m: Array) -> bool:
    """Whether a positive sum of the bins has next to no error, and the prediction has the same sum."""
    variances, axes = linalg.eigh(correlation, subset_by_index=(0, 0))
    along = axes[:, 0] * np.sign(axes[:, 0].sum())
    cancels = variances[0] < (_ROUNDED if len(y) > 2 else _SINGULAR) and (along > -_ROUNDED).all()
    return bool(cancels and abs(along @ (y - m)) < _SAME_SUM * abs(along @ y))


def _whitening(correlation: Array, difference: Array, free: Array | None, notes: list[str]) -> Array:
    """Rows that take a difference, in units of its errors, to independent unit Gaussians.

    They are blind to any multiple of `free`, and to the directions whose variance is lost in rounding.
    """
    basis = np.eye(len(correlation)) if free is None else linalg.null_space(free[None])
    if not basis.size:
        raise HepgofError("one bin has no shape to test; test its value")
    variances, axes = np.linalg.eigh(basis.T @ correlation @ basis)
    if variances[0] < _MOST_NEGATIVE:
        raise HepgofError(
            f"the covariance is not positive: its correlations have the eigenvalue {variances[0]:.2g}; "
            "check the order of its bins, or get it with more digits"
        )
    axes, kept = basis @ axes, variances > max(_SINGULAR, -2 * variances[0])
    lost = np.abs(difference @ axes[:, ~kept]).max(initial=0)
    if not kept.any() or (lost > _OUTSIDE + 5 * np.sqrt(2 * abs(variances[0]))):
        raise HepgofError(
            "the values differ in a direction in which the covariance has no error; if the measurement is "
            "normalised, test the shape only, and otherwise add the errors that are missing"
        )
    if not kept.all():
        notes.append(
            f"The covariance has no usable error in {(~kept).sum()} directions, which are not tested."
        )
    return (axes[:, kept] / np.sqrt(variances[kept])).T


def _direction(row: Array, pull: float, count: int) -> dict[str, Any]:
    """An eigenvector, signed so that the measurement lies along it, with its p-value among `count`."""
    return {
        "pull": abs(float(pull)),
        "pvalue": float(-special.expm1(count * special.log1p(-special.erfc(abs(pull) / np.sqrt(2))))),
        "components": np.copysign(1, pull) * row / np.linalg.norm(row),
    }


def _described(direction: dict[str, Any], names: list[str]) -> str:
    components = direction["components"]
    order = np.argsort(-np.abs(components))
    large = order[np.abs(components[order]) > 0.4 * np.abs(components).max()]
    sides = []
    for word, sign in (("high", 1), ("low", -1)):
        own = large[sign * components[large] > 0]
        more = f" and {len(own) - _MOST_NAMED} more" * (len(own) > _MOST_NAMED)
        sides += [f"{word} in {', '.join(names[k] for k in sorted(own[:_MOST_NAMED]))}{more}"] * bool(
            len(own)
        )
    return (
        f"The measurement is off by {direction['pull']:.1f}σ in one direction (p = {direction['pvalue']:.2g} "
        f"among all): {' against '.join(sides)}."
    )


def _name(label: Any) -> str:
    if not isinstance(label, tuple):
        return f"bin {label}" if isinstance(label, int) else label
    words = [part if isinstance(part, str) else f"{part:g}" for part in label]
    return words[0] if len(words) == 1 else f"({', '.join(words)})"

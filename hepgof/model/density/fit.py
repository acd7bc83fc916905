"""The fit of a density to the observed events. A wrong minimum here would be a false discovery."""

import copy
from dataclasses import replace

import numpy as np

from hepgof.errors import HepgofError
from hepgof.model.density.base import Density
from hepgof.model.density.likelihood import DensityLikelihood
from hepgof.model.density.morphing import FLOOR
from hepgof.numerics.fitting import DataFit, conditional_errors, fit_data
from hepgof.types import Array

_SCANNED = 5.0  # sigmas on each side; a nuisance beyond is a discovery whatever its fit
_MOST_POINTS = 401  # in a scan, which then finds a peak that 1σ moves by 40 of its widths
_SCAN_EVENTS = 20_000  # of the data, in the widest scan; the finer ones use all
_PROBES = 400  # events, whose Kolmogorov distance exceeds 3 / √n once in 30 million trials


@np.errstate(all="ignore")
def fitted(model: Density, x: Array, weight: float = 1.0) -> tuple[Density, DataFit]:
    """The maximum-likelihood fit to events of this weight, and the model with tables made for it."""
    model, start = copy.copy(model), model.center.copy()
    morphing, names = model.morphing, model.auxiliary.names
    if not names:
        return model, DataFit(start, np.empty((0, 0)), {})
    loss = model.likelihood(x[None], True, np.array([weight * len(x)]), model.auxiliary.observed())
    loss, free, limits = replace(loss, weight=weight), morphing.parameters.free, morphing.limits
    solution = morphing.closed_form(x[None], True, start * np.nan) if morphing.free else None
    if solution is not None:
        start[: morphing.free] = solution[0, free]
        if not np.isfinite(start).all():
            raise HepgofError("the model cannot be fitted: the data are all equal, or outside its support")
    elif morphing.free:
        guess = start.copy()
        guess[: morphing.free] = morphing.law.guess(x, morphing.parameters)[free]
        start = _lowest(loss, np.stack([start, np.clip(guess, *limits)]))
    held = 0 if solution is None else morphing.free
    if held < len(names):
        start = _scanned(loss, start)
        start = loss.minimum(start[None], conditional_errors(loss, start, limits), held)[0][0]
    fit = fit_data(loss, start, limits, names, solved=solution is not None)
    if morphing.shaping.any() and (adapted := morphing.adapted(fit.values)).law is not morphing.law:
        model.morphing, loss = adapted, replace(loss, morphing=adapted)
        fit = fit_data(loss, fit.values, limits, names, solved=False)
    _require_possible(model, loss, fit)
    return model, fit


def require_converged(model: Density, fit: DataFit) -> None:
    """Refuse to test with a fit that found no minimum."""
    if not (fit.health.get("converged", True) and _computable(model, fit.values)):
        raise HepgofError(
            f"the fit of {list(model.auxiliary.names)} to the data finds no minimum, and there may be "
            "none; give Parametric some of them as fixed=, or limits=, or other starting values as free="
        )


@np.errstate(all="ignore")
def _computable(model: Density, at: Array) -> bool:
    """Whether the law's own events are uniform in its distribution function, which a far fit can overflow."""
    law, p = model.morphing.law, model.morphing.shape(at[None])
    if not model.morphing.free or law.dimension > 1 or law.discrete:
        return True
    shares = law.cdf(law.sorted_samples(np.random.default_rng(0), 1, _PROBES, p[0]), p)[0]
    return bool(np.abs(shares - (np.arange(_PROBES) + 0.5) / _PROBES).max() < 3 / np.sqrt(_PROBES))


def impossible_events(model: Density, x: Array, at: Array) -> int:
    """How many of these events lie where the density is 0."""
    return int((~(model.morphing.log_density(x[None], at[None]) > FLOOR)).sum())


def _require_possible(model: Density, loss: DensityLikelihood, fit: DataFit) -> None:
    names = list(model.auxiliary.names)
    impossible = impossible_events(model, loss.x[0], fit.values) if model.morphing.free else 0
    if impossible or loss(fit.values[None])[0] == np.inf:
        raise HepgofError(
            f"the fit found no values of {names} at which every data event is possible; check the "
            "model's support, or give other starting values as Parametric(free=)"
        )


def _scanned(loss: DensityLikelihood, start: Array) -> Array:
    """A start from a scan of each shape nuisance. No gradient leads to a peak or an edge that is far off."""
    morphing, stride = loss.morphing, 1 + loss.x.shape[1] // _SCAN_EVENTS
    nuisances = np.flatnonzero(morphing.shaping)[morphing.free :]
    rough = replace(loss, x=loss.x[:, ::stride], weight=loss.weight * stride)
    errors = conditional_errors(rough, start, morphing.limits) if len(nuisances) else start
    for k in np.tile(nuisances, min(len(nuisances), 2)):  # again, with the others in place
        unit, points = np.eye(len(start))[k], int(np.clip(_SCANNED / errors[k], 20, _MOST_POINTS // 2))
        steps, width = np.linspace(-_SCANNED, _SCANNED, 2 * points + 1, retstep=True)
        start = _lowest(
            rough, np.vstack([start, start + np.outer(steps - start[k] + loss.constraint.center[0, k], unit)])
        )
        start = _lowest(loss, start + np.outer(np.linspace(-width, width, 9), unit))
    return start


def _lowest(loss: DensityLikelihood, trials: Array) -> Array:
    return min(trials, key=lambda values: loss(values[None])[0])

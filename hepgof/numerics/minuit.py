"""Fits of the observed data and of a user's cost by iminuit, and their health."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from iminuit import Minuit
from iminuit.util import IMinuitWarning, describe

from hepgof.errors import HepgofError, suggest
from hepgof.types import Array


def fit_cost(cost: Any, start: Mapping[str, float], limits: Mapping[str, Any]) -> dict[str, Any]:
    """MIGRAD, HESSE and MINOS on a user's cost, which must determine each of its parameters."""
    names = describe(cost)
    if not names:
        raise HepgofError("the cost's parameters need names: those of the nuisances that it measures")
    for name in {*start, *limits} - set(names):
        raise HepgofError(f"the cost has no parameter {name!r}; {suggest(name, names)}")
    minuit = Minuit(cost, *(start.get(name, 0.0) for name in names), name=names)
    for name, ends in limits.items():
        minuit.limits[name] = tuple(ends)
    minuit.tol = 1e-3
    found = summary_of(with_errors(minuit.migrad()), names)
    if not found["health"]["valid"]:
        faults = [key for key in ("at_limit", "degenerate") if found["health"][key]] or ["no minimum"]
        raise HepgofError(
            f"the fit of the cost in {names} is not sound ({', '.join(faults).replace('_', ' ')}); it must "
            "determine each parameter away from its limits, so try start= or add what is known of them"
        )
    return found


def fit_loss(
    loss: Callable[[Array], Array],
    start: Array,
    names: Sequence[str],
    limits: Any,
    errors: Array | None = None,
    solved: bool = False,
) -> dict[str, Any]:
    """MIGRAD and HESSE on a negative log-likelihood of (1, K) values, within the (2, K) limits.

    If `start` is the `solved` minimum, only its errors are needed.
    """
    minuit = minuit_for(loss, start, names)
    minuit.limits, minuit.tol = list(zip(*limits, strict=True)), 0.01
    if errors is not None:
        minuit.errors = errors
    if not solved and not minuit.migrad().valid:
        minuit.simplex().migrad()
    found = summary_of(with_errors(minuit), ())
    if solved:
        found |= {"values": start, "health": {"valid": True, "converged": True, "closed_form": True}}
    return found


def minuit_for(loss: Callable[[Array], Array], start: Array, names: Sequence[str]) -> Minuit:
    """Minuit, ready for a negative log-likelihood of (1, K) values."""

    @np.errstate(all="ignore")
    def cost(nu: Array) -> float:
        return float(np.nan_to_num(2 * loss(nu[None])[0], nan=1e300, posinf=1e300))

    return Minuit(cost, start, name=names)


def with_errors(minuit: Minuit) -> Minuit:
    """After HESSE. Where that finds the minimum invalid, the health says so, and Minuit need not warn."""
    with warnings.catch_warnings(action="ignore", category=IMinuitWarning):
        return minuit.hesse()


def summary_of(minuit: Minuit, minos: Sequence[str]) -> dict[str, Any]:
    """Unlike Minuit's, this `valid` is false at a limit, with NaN errors, and for redundant parameters."""
    size, state, floated = minuit.npar, minuit.fmin, ~np.array(minuit.fixed)
    assert state is not None
    covariance = np.zeros((size, size)) if minuit.covariance is None else np.array(minuit.covariance)
    errors = np.sqrt(np.abs(np.diag(covariance)))[floated]
    degenerate = not (np.isfinite(covariance).all() and errors.all()) or state.has_made_posdef_covar
    if not degenerate and len(errors):
        degenerate = (
            np.linalg.eigvalsh(covariance[np.ix_(floated, floated)] / np.outer(errors, errors))[0] < 1e-6
        )
    health = {
        "valid": bool(state.is_valid and not degenerate and not state.has_parameters_at_limit),
        "converged": bool(state.is_valid),
        "degenerate": bool(degenerate),
        "at_limit": bool(state.has_parameters_at_limit),
        "edm": float(state.edm),
    }
    values = np.array(minuit.values)
    if health["valid"] and minos:
        minuit.minos(*minos)
    intervals = {name: (error.lower, error.upper) for name, error in minuit.merrors.items() if error.is_valid}
    return {
        "names": minuit.parameters,
        "values": values,
        "covariance": covariance,
        "minos": intervals,
        "health": health,
    }

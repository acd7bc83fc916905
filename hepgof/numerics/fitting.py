"""Fits within limits: the data's with Minuit, and the toys' all at once."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from hepgof.types import Array

Loss = Callable[[Array, Any], Array]  # (b, K) values and the b toys' indices, to negative log-likelihoods
_TOLERANCE = 1e-3  # in the loss, which is 0.5 one standard error from its minimum
_STEP = 0.05  # standard errors, for derivatives
_MOST_STEPS = 40  # of Newton's method, which takes about 4 where the likelihood is smooth
_HALVINGS = 12  # of a step that overshoots, each to a third
_NEGLIGIBLE = 0.02  # a gain in the loss: that of a fifth of a standard error
_RESTARTS = 8  # of the simplex search. Fits of scipy's families that have a minimum settle in fewer.


@dataclass(frozen=True, eq=False)
class DataFit:
    """The parameters that fit the data."""

    values: Array
    covariance: Array  # zero where it is unknown
    health: dict[str, Any]


def fit_data(
    loss: Loss, start: Array, limits: tuple[Array, Array], names: tuple[str, ...], solved: bool
) -> DataFit:
    """Minuit's fit of a batch of one. If `start` is the `solved` minimum, only its errors are needed.

    Minuit cannot confirm a minimum on an edge, at a kink or in a flat valley. There the fit has converged
    once a simplex search, which needs no derivatives, finds nothing lower.
    """
    from hepgof.numerics.minuit import fit_loss

    def value(values: Array) -> float:
        return float(loss(values[None], slice(None))[0])

    errors = conditional_errors(loss, start, limits)
    found = fit_loss(lambda values: loss(values, slice(None)), start, names, limits, errors, solved)
    values, covariance, health = min(found["values"], start, key=value), found["covariance"], found["health"]
    if not solved:
        if not health["valid"]:
            values, converged = _settled(loss, values, limits)
            health = health | {"converged": converged}
        values = _on_limits(value, values, limits)
        held = (values == limits[0]) | (values == limits[1])
        health = health | {"at_limit": bool(held.any()), "valid": health["valid"] and not held.any()}
        health["converged"] &= bool(np.isfinite(value(values)))
        if not found["health"]["converged"]:
            covariance, errors = 0 * covariance, conditional_errors(loss, values, limits)
    covariance = covariance if covariance.any() else np.diag(errors**2)
    return DataFit(values, np.nan_to_num(covariance, posinf=0, neginf=0), health)


def _settled(loss: Loss, values: Array, limits: tuple[Array, Array]) -> tuple[Array, bool]:
    """Nelder and Mead's search, started afresh until it gains nothing, and whether that point came."""
    from scipy.optimize import Bounds, minimize

    for _ in range(_RESTARTS):
        errors, before = conditional_errors(loss, values, limits), loss(values[None], slice(None))[0]
        steps = np.diag(np.where(values + errors < limits[1], errors, -errors))
        options = {
            "initial_simplex": np.vstack([values, values + steps]),
            "xatol": np.inf,
            "fatol": _TOLERANCE,
        }
        found = minimize(
            lambda x: loss(x[None], slice(None))[0],
            values,
            method="Nelder-Mead",
            bounds=Bounds(*limits),
            options=options | {"adaptive": len(values) > 2},
        )
        values = found.x
        if not found.fun < before - _NEGLIGIBLE:
            return values, True
    return values, False


def _on_limits(value: Callable[[Array], float], values: Array, limits: tuple[Array, Array]) -> Array:
    """The values, each moved onto its nearer limit if the loss is lower there. Minuit stops just short."""
    nearer = np.where(values - limits[0] < limits[1] - values, *limits)
    for k in np.flatnonzero(np.isfinite(nearer)):
        moved = np.where(np.arange(len(values)) == k, nearer, values)
        values = moved if value(moved) < value(values) else values
    return values


def conditional_errors(loss: Loss, at: Array, limits: tuple[Array, Array]) -> Array:
    """For each parameter alone, a step that changes the loss by about 0.5, whatever its units."""
    errors, floor = np.where(at != 0, 0.01 * np.abs(at), 0.01), loss(at[None], slice(None))[0]
    for k, unit in enumerate(np.eye(len(at))):
        for _ in range(20):
            ends = [np.clip(at + sign * errors[k] * unit, *limits) for sign in (1, -1)]
            changes = [abs(loss(end[None], slice(None))[0] - floor) for end in ends if end[k] != at[k]]
            change = max((c for c in changes if c < 1e3), default=1e3)
            if 0.2 < change < 1.2 or errors[k] > limits[1][k] - limits[0][k]:
                break
            errors[k] *= np.clip(np.sqrt(0.5 / max(change, 1e-9)), 0.03, 30)
    return np.minimum(errors, (limits[1] - limits[0]) / 2)


@np.errstate(all="ignore")
def fit_toys(loss: Loss, start: Array, errors: Array, limits: tuple[Array, Array]) -> tuple[Array, Array]:
    """Newton's method from each row of `start`: the best values found, and which fits converged."""
    low, high = limits
    x, rows = start.copy(), np.arange(len(start))
    value, converged = loss(x, rows), np.zeros(len(start), bool)
    for _ in range(_MOST_STEPS):
        gradient, hessian = _derivatives(loss, x[rows], rows, _STEP * errors, limits)
        held = ((x[rows] <= low) & (gradient > 0)) | ((x[rows] >= high) & (gradient < 0))
        gradient[held] = 0
        hessian[held[:, :, None] | held[:, None, :]] = 0
        curvatures, axes = np.linalg.eigh(hessian)
        along = np.einsum("bkj,bk->bj", axes, gradient) / np.maximum(np.abs(curvatures), 1e-6 * _STEP**2)
        step = -np.einsum("bkj,bj->bk", axes, along)
        finished = -(step * gradient).sum(axis=1) < 2 * _TOLERANCE
        converged[rows] = finished
        step *= _STEP * errors
        waiting, before = np.arange(len(rows)), value[rows]
        for _ in range(_HALVINGS):
            toys = rows[waiting]
            trial = np.clip(x[toys] + step[waiting], low, high)
            found = loss(trial, toys)
            better = found < value[toys]
            x[toys[better]], value[toys[better]] = trial[better], found[better]
            if not len(waiting := waiting[~better & ~finished[waiting]]):
                break
            step /= 3
        if not len(rows := rows[~finished & (value[rows] < before - _TOLERANCE / 10)]):
            break
    return x, converged


def _derivatives(
    loss: Loss, x: Array, rows: Array, h: Array, limits: tuple[Array, Array]
) -> tuple[Array, Array]:
    """The gradient and Hessian in units of the steps `h`, from differences that stay within the limits."""
    center, steps = np.clip(x, limits[0] + 1.01 * h, limits[1] - 1.01 * h), np.diag(h)
    middle = loss(center, rows)
    up, down = (
        np.column_stack([loss(center + sign * step, rows) - middle for step in steps]) for sign in (1, -1)
    )
    hessian = (up + down)[:, :, None] * np.eye(len(h))
    for j, k in combinations(range(len(h)), 2):
        both = loss(center + steps[j] + steps[k], rows) - middle
        hessian[:, j, k] = hessian[:, k, j] = both - up[:, j] - up[:, k]
    hessian = np.nan_to_num(hessian, posinf=0, neginf=0)
    gradient = (up - down) / 2 + np.einsum("bjk,bk->bj", hessian, (x - center) / h)
    return np.nan_to_num(gradient, posinf=0, neginf=0), hessian

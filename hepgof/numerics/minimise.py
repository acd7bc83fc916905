"""L-BFGS for many small problems at once, on numpy arrays or torch tensors.

Liu and Nocedal, Math. Program. 45 (1989) 503. It finds a local minimum of a smooth function.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

_MEMORY = 12  # past steps; Nocedal and Wright (Numerical Optimization, 7.2) advise 3 to 20
_MOST_STEPS = 300  # a limit on cost; a problem that reaches it is marked as not converged

Objective = Callable[[Any, Any], tuple[Any, Any]]


@dataclass(frozen=True, eq=False)
class Minimum:
    """Where each problem ended."""

    x: Any
    value: Any
    converged: Any


@np.errstate(over="ignore", invalid="ignore")
def minimise(
    xp: Any,
    objective: Objective,
    x: Any,
    inverse: Any,
    tolerance: float,
    first: tuple[Any, Any] | None = None,
) -> Minimum:
    """Minimise one function for each row of `x`. Problems that have converged leave the batch.

    Args:
        xp: numpy or torch.
        objective: Takes some rows of x and their indices (None for all) to values and gradients.
        inverse: A guess of the inverse Hessian, shared by all.
        tolerance: A problem has converged when its quadratic model promises less than this. That last
            step is then taken on trust.
        first: The objective at `x`, where it is known.
    """
    value, gradient = first or objective(x, None)
    done = Minimum(x * 1, value * 1, xp.zeros_like(value) > 0)
    rows = xp.cumsum(xp.ones_like(value, dtype=xp.int64), 0) - 1
    history: list[tuple[Any, Any, Any]] = []
    length = xp.ones_like(value)
    for _ in range(_MOST_STEPS):
        direction = quasi_newton_step(gradient, inverse, history)
        slope = (direction * gradient).sum(1)
        finished = -slope / 2 < tolerance
        done.x[rows] = xp.where(finished[:, None], x + direction, x)
        done.value[rows] = xp.where(finished, value + slope / 2, value)
        # A search that shrinks to nothing has met the rounding of the objective.
        stuck = length < 1e-8
        done.converged[rows] = finished | (stuck & (-slope < 1e-4 * abs(value) + 10 * tolerance))
        going = ~(finished | stuck) & xp.isfinite(slope)
        going = xp.argwhere(going)[:, 0]  # the one wait for a GPU in each step
        if not len(going):
            break
        if len(going) < len(rows):
            rows, x, value, gradient, direction, slope, length = (
                part[going] for part in (rows, x, value, gradient, direction, slope, length)
            )
            history = [(s[going], y[going], rho[going]) for s, y, rho in history]
        step = length[:, None] * direction
        new_value, new_gradient = objective(x + step, None if len(rows) == len(done.x) else rows)
        better = (new_value <= value + 1e-4 * length * slope) & xp.isfinite(new_gradient.sum(1))
        change = xp.where(better[:, None], new_gradient - gradient, 0.0)
        curvature = (step * change).sum(1)
        rho = xp.where(curvature > 0, 1 / xp.where(curvature > 0, curvature, 1.0), 0.0)
        history = [*history[1 - _MEMORY :], (step, change, rho)]
        x = xp.where(better[:, None], x + step, x)
        value = xp.where(better, new_value, value)
        gradient = gradient + change
        length = xp.where(better, xp.clip(length * 4, None, 1.0), length * 0.3)
    return done


def quasi_newton_step(gradient: Any, inverse: Any, history: list[tuple[Any, Any, Any]]) -> Any:
    """The two-loop recursion."""
    q, factors, dot = -gradient, [], np.vecdot if isinstance(gradient, np.ndarray) else _dot
    for s, y, rho in reversed(history):
        factors.append(rho * dot(s, q))
        q = q - factors[-1][:, None] * y
    q = q @ inverse
    for (s, y, rho), factor in zip(history, reversed(factors), strict=True):
        q = q + (factor - rho * dot(y, q))[:, None] * s
    return q


def _dot(a: Any, b: Any) -> Any:
    return (a * b).sum(1)

"""L-BFGS within limits, for many problems at once."""

import numpy as np

from hepgof.numerics.minimise import Minimum, Objective, quasi_newton_step
from hepgof.types import Array

_MEMORY = 20  # past steps; the most that Nocedal and Wright advise
_MOST_STEPS = 600  # a limit on cost; a problem that reaches it is marked as not converged
_NEAR = 1e-4  # errors from a limit, within which a parameter that presses on it is put on it
_PATIENCE = 15  # steps without a gain, which shorten a step by 0.3¹⁵ = 1e-8


@np.errstate(all="ignore")
def minimise_within(
    objective: Objective, x: Array, bounds: Array, inverse: Array, tolerance: float
) -> Minimum:
    """Minimise one function for each row of `x`, by Bertsekas's projection (SIAM J. Control 20 (1982) 221).

    A problem has converged when its quadratic model promises less than `tolerance` or, as at a kink, when
    many steps in a row gain no more than that. The arguments are those of `minimise`.

    Args:
        bounds: The lower and upper limits, each (K,) or (B, K).
    """
    low, high = (np.broadcast_to(ends, x.shape) for ends in bounds)
    x, near = np.clip(x, low, high), _NEAR * np.sqrt(np.diag(inverse))
    value, gradient = objective(x, None)
    done = Minimum(x.copy(), value.copy(), np.zeros(len(x), bool))
    rows, length, idle, record = np.arange(len(x)), np.ones(len(x)), np.zeros(len(x)), value
    history: list[tuple[Array, Array, Array]] = []
    for _ in range(_MOST_STEPS):
        limit = np.where(gradient > 0, low, high)
        free = np.abs(x - limit) > near
        direction = np.where(free, quasi_newton_step(gradient * free, inverse, history), limit - x)
        promise = -(direction * gradient).sum(axis=1) / 2
        finished = (promise < tolerance) | (idle >= _PATIENCE)
        done.x[rows], done.value[rows], done.converged[rows] = x, value, finished & np.isfinite(value)
        if not (going := ~finished & np.isfinite(promise)).all():
            rows, x, value, gradient, direction, free, low, high, length, idle, record = (
                part[going]
                for part in (rows, x, value, gradient, direction, free, low, high, length, idle, record)
            )
            history = [(s[going], y[going], rho[going]) for s, y, rho in history]
            if not len(rows):
                break
        trial = np.clip(x + length[:, None] * direction, low, high)
        new_value, new_gradient = objective(trial, rows)
        step, change = (trial - x) * free, (new_gradient - gradient) * free
        better = (new_value < value) & np.isfinite(change.sum(axis=1))
        curvature = (step * change).sum(axis=1)
        useful = better & (curvature > 0)
        pair = (np.where(useful[:, None], part, 0) for part in (step, change))
        history = [*history[1 - _MEMORY :], (next(pair), next(pair), np.where(useful, 1 / curvature, 0))]
        x, gradient = (np.where(better[:, None], *both) for both in ((trial, x), (new_gradient, gradient)))
        value = np.where(better, new_value, value)
        longer = np.where(useful, np.minimum(length * 4, 1), length * 2)  # a concave slope wants long steps
        length = np.where(better, longer, length * 0.3)
        gained = value < record - tolerance
        idle, record = np.where(gained, 0, idle + 1), np.where(gained, value, record)
    return done

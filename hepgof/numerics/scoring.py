"""Steps of Fisher scoring, for many problems at once."""

import numpy as np

from hepgof.types import Array

_PRESSED = 1e-3  # errors from a limit, within which a parameter that heads for it takes its step alone
_LOOSE = 1e-8  # of its information: the constraint that a free parameter gets, at a cost of 8 digits


def scoring_step(slopes: Array, weights: Array, precision: Array, gradient: Array, room: Array) -> Array:
    """-H⁻¹ g with H = Sᵀ W S + P, for (B, n, K) slopes S, (B, n) weights W and the constraints' precision P.

    With few bins and a diagonal P, Woodbury's identity leaves n equations in place of K:
    H⁻¹ = P⁻¹ - P⁻¹ Rᵀ (1 + R P⁻¹ Rᵀ)⁻¹ R P⁻¹, where R = √W S.

    Args:
        room: How far each parameter can go against its gradient.
    """
    (bins, size), prior = slopes.shape[1:], np.einsum("bkk->bk", precision)
    root = slopes * np.sqrt(weights.clip(0))[:, :, None]
    if not np.isfinite(root.sum()):
        root = np.nan_to_num(root, posinf=0, neginf=0)
    diagonal = np.einsum("bnk,bnk->bk", root, root) + prior
    held = room * np.sqrt(diagonal) < _PRESSED
    if 2 * bins < size and np.count_nonzero(precision) == np.count_nonzero(prior):
        variance = ~held / np.where(diagonal > 0, np.maximum(prior, _LOOSE * diagonal), 1)
        spread = root * variance[:, None, :]
        inner = spread @ root.transpose(0, 2, 1) + np.eye(bins)
        taken = np.linalg.solve(inner, spread @ gradient[:, :, None]).transpose(0, 2, 1) @ spread
        step = taken[:, 0] - variance * gradient
    else:
        hessian = root.transpose(0, 2, 1) @ root + precision
        hessian *= ~(held[:, :, None] | held[:, None, :]) | np.eye(size, dtype=bool)
        step = -np.linalg.solve(damped(np.nan_to_num(hessian)), gradient[:, :, None])[:, :, 0]
    return np.where(held, np.clip(-gradient / np.where(diagonal > 0, diagonal, 1), -room, room), step)


def damped(hessian: Array) -> Array:
    """A Hessian that can be inverted even if a parameter is redundant or has no effect."""
    diagonal = np.einsum("...kk->...k", hessian)
    return hessian + np.where(diagonal > 0, 1e-11 * diagonal, 1)[..., None] * np.eye(hessian.shape[-1])

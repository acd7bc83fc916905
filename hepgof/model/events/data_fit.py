"""The nuisances fitted to the data, and the simulation taken to that fit."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hepgof.errors import HepgofError
from hepgof.model.events.aligning import aligned
from hepgof.model.events.expansion import Expansion
from hepgof.model.events.morphing.memory import Memory
from hepgof.model.events.sharp import FARTHEST, Stretch
from hepgof.model.response import Response
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.numerics.likelihood import Likelihood, invert
from hepgof.types import Array

_ROUNDS = 5  # of moving the simulation and fitting again; a rate that is ten times off takes three
_LARGEST_LOG_RATE = 12.0  # a process that the fit scales down further has vanished
_HELD = 1e8  # the precision that keeps a parameter where it is
_MOST_MISFIT = 5.0  # the χ² that an unlearned effect may add to the data: half a σ of a search's t


@dataclass(frozen=True, eq=False)
class Step:
    """A fit with the response of one expansion."""

    nu: Array  # from its origin, with the free normalisation if there is one
    gain: float  # twice the rise of the log-likelihood from the origin
    covariance: Array


def fit_response(
    expansion: Expansion, data: Array, constraint: GaussianTerm, held: Array | None = None
) -> Step:
    """The likeliest parameters, given the data and the auxiliary `constraint`, with those `held` left out.

    Where up and down lie on one side of the nominal, the likelihood has a minimum on each side of ν = 0 and
    may be flat there, so such a parameter is also started from either side.
    """
    pool, response, columns, count = (
        expansion.pool,
        expansion.response,
        expansion.columns,
        len(expansion.origin),
    )
    center, precision = constraint.center - expansion.origin, constraint.precision
    if held is not None and held.any():
        hold = np.diag(_HELD * held)
        center = (invert(precision[0] + hold) @ precision[0] @ center[0])[None] * ~held
        precision = precision * np.outer(~held, ~held) + hold
    local = GaussianTerm(center, precision).widened(response.size - count)
    excess = response.columns(data).sum(axis=0, dtype=np.float64) - pool.weights @ columns
    yields = pool.yields.astype(np.float32)[None]
    likelihood = Likelihood(
        np, [(slice(None), columns)], yields, excess[None], response.curved, local.center, local.precision
    )

    def fitted(start: Array) -> tuple[float, Array]:
        hessian = response.information(columns, pool.yields, start) + local.precision[0]
        found = likelihood.fit(start[None].copy(), invert(hessian))
        return (float(found.value[0]) if found.converged[0] else np.inf), found.x[0]

    value, nu = fitted(np.where(local.precision[0].any(axis=0), local.center[0], 0))
    if not np.isfinite(value):
        value, nu = fitted(np.zeros(response.size))
    for k in _two_sided(response, columns, pool.yields) if np.isfinite(value) else ():
        starts = (np.where(np.arange(len(nu)) == k, sign, nu) for sign in (1.0, -1.0))
        value, nu = min([(value, nu), *map(fitted, starts)], key=lambda pair: pair[0])
    if not np.isfinite(value):
        name = expansion.morphing.names[int(np.abs(np.nan_to_num(nu[:count])).argmax())]
        raise HepgofError(
            f"the fit of the nuisances to the data did not converge; fix or constrain {name!r}, "
            "which went furthest"
        )
    hessian = (
        response.information(columns, pool.yields, nu) + constraint.widened(len(nu) - count).precision[0]
    )
    return Step(nu, -2 * value, invert(hessian)[:count, :count])


def _two_sided(response: Response, columns: Array, yields: Array) -> Array:
    """The parameters whose parabola turns within about 3σ, and is large enough to give a second minimum."""
    first, second = (yields @ columns[:, own] ** 2 for own in (response.curved, slice(response.size, None)))
    return response.curved[(9 * second > first) & (second > 0.2)]


def expand_at_fit(
    nominal: Expansion,
    first: Step,
    data: Array,
    constraint: GaussianTerm,
    sharp: Array,
    stretches: Mapping[int, list[Stretch]],
    size: int | None,
) -> tuple[Expansion, Step]:
    """The expansion whose origin is the fit, and the last fit with the gain of all.

    It has settled when what is left to gain is no more than a toy gains from its own fluctuation.
    """
    morphing, count = nominal.morphing, len(nominal.origin)
    expansion, step, gain = nominal, first, first.gain
    largest = np.abs(morphing.rates).max(axis=1)
    limits = np.minimum(_LARGEST_LOG_RATE / np.maximum(largest, 1e-300), FARTHEST * morphing.reach.clip(1))
    alone = np.diag(invert(first.covariance)).clip(0.25) ** -0.5  # each error if the others were known
    for k in range(_ROUNDS):
        origin = np.clip(expansion.origin + step.nu[:count], -limits, limits)
        origin, sharp = aligned(morphing, data, origin, sharp, stretches, constraint, None if k else alone)
        if k and np.allclose(origin, expansion.origin, atol=0.01):
            break
        steps = np.sqrt(np.diag(step.covariance).clip(0.01, 1))
        memory = Memory(morphing.learned, f"fit {k}", np.append(origin, steps))
        expansion = Expansion.about(morphing, origin, steps, size, memory)
        step = fit_response(expansion, data, constraint, held=sharp)
        gain += step.gain
        if step.gain < max(2, count / 2):
            break
    return expansion, Step(step.nu, gain - step.gain, step.covariance)


def require_learned(expansion: Expansion, step: Step) -> None:
    """Refuse a fit at which a learned ratio misses enough of its varied sample to fake a signal."""
    morphing = expansion.morphing
    for name, check in morphing.checks.items():
        k = morphing.names.index(name)
        square = ((expansion.origin[k] + step.nu[k]) ** 2 + step.covariance[k, k]) / morphing.reach[k] ** 2
        if not check["ok"] and check["misfit"] * square > _MOST_MISFIT:
            raise HepgofError(
                f"the varied events of {name!r} are not the nominal's, and differ from them in finer "
                f"structure than can be learned (χ² = {check['chi2']:.0f} for {check['ndof']} cells); give "
                "the nominal's own events, shifted or reweighted and with their ids, or test histograms"
            )

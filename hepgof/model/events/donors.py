"""The simulated event whose weight and process each data event would have had.

Given those, data and simulation are one marked Poisson process, in which an event of weight w is data with
the odds w: permuting the labels is then an exact test. The marks are drawn by Gibbs sampling. The data count
in every group's density, so that where a process of large weights has no simulated event, the data that
nothing else explains can be its own.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from hepgof.model.events.mixture import Mixture
from hepgof.model.events.pool import Pool
from hepgof.numerics.randomness import fixed_stream
from hepgof.numerics.scaling import Scaling
from hepgof.types import Array

_SWEEPS = 3  # the first has the simulation alone; more change nothing in the study
_UNSEEN = 3  # events of each group that could be anywhere: the 95% upper limit where none is seen
_STEP = 2.0  # between the weights of neighbouring groups
_LIGHTEST = 1 / 8  # of a process's mean weight; lighter events add so little variance that they are one group
_MOST_PROCESSES = 24  # that are told apart, the noisiest first
_HEAVIEST = 10  # weights of a process that show its tail
_BEYOND = 4  # times the largest weight: the median of those beyond it, by yield, at the tail index 3/2


@dataclass(frozen=True, eq=False)
class Donors:
    """For each data event, a row of the simulation's pool, and a factor on that row's weight."""

    rows: Array
    factors: Array


def draw_donors(pool: Pool, data: Array) -> Donors:
    """The donors of these data."""
    rng, usable = fixed_stream("donors"), np.flatnonzero(pool.yields > 0)
    if not len(data) or (np.ptp(pool.weights[usable]) == 0 and np.ptp(pool.process[usable]) == 0):
        return Donors(usable[rng.integers(len(usable), size=len(data))], np.ones(len(data)))
    source, factors, counts = _with_unseen(pool, usable)
    x, yields = pool.x[source], pool.yields[source] * factors
    variances = (pool.weights[source] * factors) ** 2 / yields  # that one data event's worth of it adds
    group = _groups(pool.process[source], yields * counts, variances)
    if not group.any():
        rows = rng.choice(len(x), len(data), p=yields * counts / (yields @ counts))
        return Donors(source[rows], factors[rows])
    both, counts = np.concatenate([x, data]), np.append(counts, np.ones(len(data)))
    scaling, rows = Scaling.of(both[:: 1 + len(both) // 20_000]), np.arange(len(x))
    targets = _totals(group, yields * counts[rows], variances, len(data))
    events = np.bincount(group, yields) ** 2 / np.bincount(group, yields**2)
    hidden = targets / targets.sum() * _UNSEEN / (_UNSEEN + events) * (np.bincount(group, factors > 1) == 0)
    for sweep in range(_SWEEPS):
        chances = yields[rows] / (1 + yields[rows]) if sweep else yields
        mixture = Mixture.of(scaling, both[: len(rows)], chances * counts[: len(rows)], group[rows])
        densities, near = mixture.densities(data, rng.random(len(data)))
        shares = mixture.matched(densities, np.ones(len(data)), targets).shares(densities)
        if not sweep:
            blind = shares  # its wide kernels reach the tails, from which the data's narrow ones draw away
        shares = (shares + blind) / 2 * (1 - hidden.sum()) + hidden
        chosen = (shares.cumsum(axis=1)[:, :-1] < rng.random((len(data), 1))).sum(axis=1)
        rows = np.append(rows[: len(x)], rows[near[np.arange(len(data)), chosen]])
    return Donors(source[rows[len(x) :]], factors[rows[len(x) :]])


def _with_unseen(pool: Pool, rows: Array) -> tuple[Array, Array, Array]:
    """These rows, then stand-ins for weights beyond each process's largest: rows, factors and event counts.

    Under a Pareto tail of the shape k, which is Hill's estimate from the heaviest events, those weights hold
    k / (1 - k) times the yield of the largest. They are put where the heaviest are.
    """
    parts = [(rows, np.ones(len(rows)), np.ones(len(rows)))]
    for process in np.unique(pool.process[rows]):
        own = rows[pool.process[rows] == process]
        if len(own) > 2 * _HEAVIEST:
            top = own[np.argpartition(-np.abs(pool.weights[own]), np.arange(_HEAVIEST + 1))[: _HEAVIEST + 1]]
            sizes = np.abs(pool.weights[top])
            shape = min(float(np.log(sizes[:-1] / sizes[-1]).mean()), 0.75)
            if shape > 0.2:  # a lighter tail adds under a quarter of an event
                factors = _BEYOND * sizes[0] / sizes[:_UNSEEN]
                parts.append(
                    (top[:_UNSEEN], factors, np.full(_UNSEEN, shape / (1 - shape) / _BEYOND / _UNSEEN))
                )
    source, factors, counts = (np.concatenate(part) for part in zip(*parts, strict=True))
    return source, factors, counts


def _groups(process: Array, yields: Array, variances: Array) -> Array:
    """A number for each pair of a process and a size of weight, from 0 up."""
    noise = np.bincount(process, yields * variances)
    process = np.minimum(np.argsort(np.argsort(-noise))[process], _MOST_PROCESSES)
    typical = np.bincount(process, yields * variances)[process] / np.bincount(process, yields)[process]
    size = np.log(np.maximum(variances / typical, _LIGHTEST)) / np.log(_STEP)
    return np.unique(np.round(size).astype(np.intp) * (_MOST_PROCESSES + 1) + process, return_inverse=True)[1]


def _totals(group: Array, yields: Array, variances: Array, count: int) -> Array:
    """The likeliest yields of the groups, given their simulation and that `count` events came of them.

    A group of yield Y and weight s gets Y / (1 - λ (1 + s)), with one λ for all (Barlow and Beeston,
    Comput. Phys. Commun. 77 (1993) 219). So an excess of the data goes to the groups known least well.
    """
    totals = np.bincount(group, yields)
    weights = 1 + np.bincount(group, yields * variances) / totals

    def spread(room: float) -> Array:
        return totals / (1 + np.expm1(room) * weights / weights.max())

    return spread(brentq(lambda room: np.log(spread(room).sum() / count), -35, 100))

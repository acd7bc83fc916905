"""The simulated event whose weight and process each data event would have had.

Given those, data and simulation are one marked Poisson process, in which an event of weight w is data with
the odds w: permuting the labels is then an exact test. The marks are drawn by Gibbs sampling. The data count
in every group's density, so that where a process of large weights has no simulated event, the data that
nothing else explains can be its own.
"""

import numpy as np
from scipy.optimize import brentq

from hepgof.model.events.mixture import Mixture
from hepgof.model.events.pool import Pool
from hepgof.numerics.randomness import fixed_stream
from hepgof.numerics.scaling import Scaling
from hepgof.types import Array

_SWEEPS = 5  # the first has the simulation alone; with one only, a thin process's tail rejects 11% for 5%
_STEP = 2.0  # between the weights of neighbouring groups
_LIGHTEST = 1 / 8  # of a process's mean weight; lighter events add so little variance that they are one group
_MOST_PROCESSES = 24  # that are told apart, the noisiest first


def draw_donors(pool: Pool, data: Array) -> Array:
    """For each data event, a row of the simulation's pool."""
    rng, usable = fixed_stream("donors"), np.flatnonzero(pool.yields > 0)
    x, yields = pool.x[usable], pool.yields[usable]
    variances = pool.weights[usable] ** 2 / yields  # that one data event's worth of the event adds
    group = _groups(pool.process[usable], yields, variances)
    if not group.any() or not len(data):
        return usable[rng.choice(len(usable), len(data), p=yields / yields.sum())]
    both = np.concatenate([x, data])
    scaling, targets = (
        Scaling.of(both[:: 1 + len(both) // 20_000]),
        _totals(group, yields, variances, len(data)),
    )
    rows = np.arange(len(x))
    for sweep in range(_SWEEPS):
        chances = yields[rows] / (1 + yields[rows]) if sweep else yields
        mixture = Mixture.of(scaling, both[: len(rows)], chances, group[rows])
        densities, near = mixture.densities(data, rng.random(len(data)))
        shares = mixture.matched(densities, np.ones(len(data)), targets).shares(densities)
        chosen = (shares.cumsum(axis=1)[:, :-1] < rng.random((len(data), 1))).sum(axis=1)
        rows = np.append(rows[: len(x)], rows[near[np.arange(len(data)), chosen]])
    return usable[rows[len(x) :]]


def _groups(process: Array, yields: Array, variances: Array) -> Array:
    """A number for each pair of a process and a size of weight, from 0 up."""
    noise = np.bincount(process, yields * variances)
    process = np.minimum(np.argsort(np.argsort(-noise))[process], _MOST_PROCESSES)
    typical = np.bincount(process, yields * variances)[process] / np.bincount(process, yields)[process]
    size = np.log(np.maximum(variances / typical, _LIGHTEST)) / np.log(_STEP)
    return np.unique(np.round(size).astype(np.intp) * (_MOST_PROCESSES + 1) + process, return_inverse=True)[1]


def _totals(group: Array, yields: Array, variances: Array, count: int) -> Array:
    """The likeliest yields of the groups, given their simulation and that `count` events came of them.

    A group of yield Y and weight s gets Y / (1 - λ s), with one λ for all (Barlow and Beeston, Comput. Phys.
    Commun. 77 (1993) 219). So an excess of the data goes to the groups that are known least well.
    """
    totals = np.bincount(group, yields)
    weights = np.bincount(group, yields * variances) / totals

    def spread(room: float) -> Array:
        return totals / (1 + np.expm1(room) * weights / weights.max())

    return spread(brentq(lambda room: np.log(spread(room).sum() / count), -35, 100))

"""The simulated event whose weight and process each data event would have had.

Given those, data and simulation are one marked Poisson process, in which an event of weight w is data with
the odds w: permuting the labels is then an exact test. The marks are drawn by Gibbs sampling. The data count
in every group's density, so that where a process of large weights has no simulated event, the data that
nothing else explains can be its own.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.optimize import brentq

from hepgof.model.events.mixture import Mixture
from hepgof.model.events.pool import Pool
from hepgof.model.events.weight_groups import Groups
from hepgof.numerics.randomness import fixed_stream
from hepgof.numerics.scaling import Scaling
from hepgof.types import Array

_SWEEPS = 3  # the first has the simulation alone; the others' number is a choice
_UNSEEN = 1  # event of each group that could be anywhere: the mean, under a flat prior, where none is seen
_THIN = 30  # events, which give a group's yield to 1 / √30, or 18%
_END, _AT_END = 0.01, 5  # the share of the events, or their number if more, that is a feature's end
_MOST_GROWTH = 100.0  # an event this much heavier is data in nearly every toy already


@dataclass(frozen=True, eq=False)
class Donors:
    """For each data event, a row of the simulation's pool, and a factor on that row's weight."""

    rows: Array
    factors: Array


def draw_donors(pool: Pool, data: Array) -> Donors:
    """The donors of these data."""
    rng = fixed_stream("donors")
    if not len(data):
        return Donors(np.empty(0, np.intp), np.empty(0))
    groups = Groups.of(pool)
    yields = pool.yields[groups.rows] * groups.factors
    rows = _placed(pool, groups, yields, data, rng) if groups.group.any() else np.zeros(len(data), np.intp)
    for g in np.unique(groups.group[rows]):  # the kernels have only some of a group's weights
        if groups.scattered[members := np.flatnonzero(groups.group == g)][0] or not groups.group.any():
            own, shares = groups.group[rows] == g, (yields * groups.counts)[members]
            rows[own] = rng.choice(members, own.sum(), p=shares / shares.sum())
    return _continued(pool, groups, data, Donors(groups.rows[rows], groups.factors[rows]))


def _continued(pool: Pool, groups: Groups, data: Array, donors: Donors) -> Donors:
    """These donors, with heavier ones for the data beyond an end of a feature towards which weights rise.

    Under a Pareto tail of the shape k, the share u of the yield beyond the largest weight has more than
    u^(-k / (1 - k)) times that weight. A data event's rank from the far end gives its u.
    """
    rows, factors, sizes = donors.rows.copy(), donors.factors.copy(), np.abs(pool.weights)
    for heaviest, shape in groups.tails:
        for j, sign in product(range(data.shape[1]), (1, -1)):
            simulated, observed = sign * pool.x[:, j], sign * data[:, j]
            if (simulated >= np.median(simulated[heaviest])).sum() > max(_END * len(simulated), _AT_END):
                continue
            beyond = np.argsort(-observed, kind="stable")[: (observed > simulated.max()).sum()]
            growth = ((np.arange(len(beyond)) + 0.5) / max(len(beyond), 1)) ** (shape / (shape - 1))
            growth = np.minimum(growth, _MOST_GROWTH)
            heavier = growth * sizes[heaviest[0]] > factors[beyond] * sizes[rows[beyond]]
            rows[beyond[heavier]], factors[beyond[heavier]] = heaviest[0], growth[heavier]
    return Donors(rows, factors)


def _placed(pool: Pool, groups: Groups, yields: Array, data: Array, rng: np.random.Generator) -> Array:
    """For each data event, a row of `groups` that is near it, from a group drawn by its share there."""
    group, size, real = groups.group, len(yields), groups.factors == 1
    variances = (pool.weights[groups.rows] * groups.factors) ** 2 / yields  # for one data event's worth
    both, counts = np.concatenate([pool.x[groups.rows], data]), np.append(groups.counts, np.ones(len(data)))
    scaling, rows = Scaling.of(both[:: 1 + len(both) // 20_000]), np.arange(size)
    targets = _totals(group, yields * groups.counts, variances, len(data))
    events = np.maximum(
        np.bincount(group, yields * real) ** 2 / np.bincount(group, yields**2 * real).clip(1e-300), 1
    )
    hidden = targets / targets.sum() * _UNSEEN / (_UNSEEN + events) * (np.bincount(group, real) > 0)
    for sweep in range(_SWEEPS):
        chances = yields[rows] / (1 + yields[rows]) if sweep else yields
        mixture = Mixture.of(scaling, both[: len(rows)], chances * counts[: len(rows)], group[rows], events)
        densities, near = mixture.densities(data, rng.random(len(data)))
        if sweep:  # a thin group may prove larger than its few events say
            targets = np.maximum(targets, mixture.shares(densities).sum(axis=0) * (events < _THIN))
        shares = mixture.matched(densities, np.ones(len(data)), targets).shares(densities)
        if not sweep:
            blind = shares  # its wide kernels reach the tails, from which the data's narrow ones draw away
        shares = (shares + blind) / 2 * (1 - hidden.sum()) + hidden
        chosen = (shares.cumsum(axis=1)[:, :-1] < rng.random((len(data), 1))).sum(axis=1)
        rows = np.append(rows[:size], rows[near[np.arange(len(data)), chosen]])
    return rows[size:]


def _totals(group: Array, yields: Array, variances: Array, count: int) -> Array:
    """The likeliest yields of the groups, given their simulation and that `count` events came of them.

    A group of yield Y and weight s gets Y / (1 - λ (1 + s)), with one λ for all (Barlow and Beeston,
    Comput. Phys. Commun. 77 (1993) 219). So an excess of the data goes to the groups known least well.
    """
    totals = np.bincount(group, yields)
    weights = 1 + np.bincount(group, yields * variances) / totals

    totals = totals * (1 + _UNSEEN / np.bincount(group))

    def spread(room: float) -> Array:
        return totals / (1 + np.expm1(room) * weights / weights.max())

    return spread(brentq(lambda room: np.log(spread(room).sum() / count), -35, 100))

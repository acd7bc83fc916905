"""Simulated rows that are not independent: copies of one event, and events that share an id."""

import numpy as np

from hepgof.numerics.ordering import ranked
from hepgof.numerics.randomness import fixed_stream
from hepgof.types import Array

_FEWEST_VALUES = 50  # distinct rows; fewer are the levels of discrete features
_FEW_ROWS = 200  # below which the share of tiny gaps is too uncertain
_MOST_COPIES = 20  # of each of so few rows; more are a process that takes only a few values
_SPIKES = 20  # values, such as 0 or -999, that a continuous feature may take many times
_TINY_GAP = 0.05  # of the two gaps beside a value; a continuous feature has 10% of such, and a lattice none


def representatives(
    x: Array, weights: Array, ids: Array | None, order: Array, rank: Array, others: Array
) -> tuple[Array, Array]:
    """For each row, the row that takes its weight, and the factor on that weight.

    Copies add their weights, which loses nothing. Of the other events that share an id, one is drawn in
    proportion to its weight and stands for all of its sign. That leaves every prediction unbiased, and the
    rows that remain independent. `order` and `rank` are those that `ranked` gives for `x`,
    and `others` are some rows of the other processes.
    """
    first = np.flatnonzero(np.diff(rank[order], prepend=-1))
    target, factor = np.arange(len(x)), np.ones(len(x))
    if len(first) < len(x):
        copied = _copied(x[order[first]], np.diff(first, append=len(x)), others)[rank]
        target[copied] = order[first][rank[copied]]
    if ids is None or (np.diff(ids) > 0).all() or (np.diff(np.sort(ids)) > 0).all():
        return target, factor
    summed = np.bincount(target, weights, len(x))
    rows = order[summed[order] != 0]
    unit = ranked([ids[rows], summed[rows] < 0])[1]
    sizes = np.abs(summed[rows])
    race = ranked([unit, fixed_stream("units").exponential(size=len(rows)) / sizes])[0]
    winners = race[np.diff(unit[race], prepend=-1) > 0]
    factor[rows] = 0
    factor[rows[winners]] = np.bincount(unit, sizes) / sizes[winners]
    return target, factor[target]


def _copied(rows: Array, counts: Array, others: Array) -> Array:
    """Which of these distinct rows stand several times as copies, and not as ties of discrete features.

    A process of few events does not show which features are continuous, so the `others`' rows help.
    """
    size, usual = len(rows), np.sort(counts)[-min(_SPIKES, (len(rows) + 1) // 2)]
    if size < _FEW_ROWS and usual <= _MOST_COPIES:
        rows = np.concatenate([rows, np.unique(others, axis=0)])
    if len(rows) < _FEWEST_VALUES:
        return np.zeros(size, bool)
    repeated = np.pad((counts > 1) & (counts < 5 * usual), (0, len(rows) - size))
    copied, levels = np.zeros(len(rows), bool), []
    for column in rows.T:
        values, level, sharing = np.unique(column, return_inverse=True, return_counts=True)
        levels.append(level)
        if len(values) >= _FEWEST_VALUES and (own := repeated & (sharing[level] == 1)).any():
            gaps = np.diff(values)
            share = np.minimum(gaps[1:], gaps[:-1]) / (gaps[1:] + gaps[:-1])
            tiny = share[(level[own] - 1).clip(0, len(share) - 1)] < _TINY_GAP
            if (tiny if own.sum() > 100 else share < _TINY_GAP).mean() > _TINY_GAP:
                copied |= own
    if copied.sum() < repeated.sum() / 2 and _sparse(levels):
        return repeated[:size]
    return copied[:size]


def _sparse(levels: list[Array]) -> bool:
    """Whether rounded features have so many combinations that rows cannot meet by chance.

    Rows that meet by chance differ in a single feature far more often than in none.
    """
    count = len(levels[0])
    if len(levels) < 3 or sum(level.max() >= _FEWEST_VALUES for level in levels) < 2:
        return False
    return all(ranked(levels[:j] + levels[j + 1 :])[1].max() > 0.9 * count for j in range(len(levels)))

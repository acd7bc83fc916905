"""Simulated events in groups that may each have a distribution of their own.

Processes are such groups. So are the parts of one whose weights lie far apart, as where samples were joined,
and the sizes of weights that change with the features. Weights that only scatter at random make no groups.
"""

from dataclasses import KW_ONLY, dataclass

import numpy as np
from scipy import special

from hepgof.model.events.pool import Pool
from hepgof.types import Array

_GAP = 2.5  # between successive weights of a process, from which they belong to different samples
_STEP = 2.0  # between the weights of neighbouring groups
_LIGHTEST = 1 / 8  # of the usual weight; lighter events add so little variance that they are one group
_MOST_PROCESSES = 24  # that are told apart, the noisiest first
_DEPENDENT = 3.5  # σ, from which weights follow a feature; by chance in 1% of cases with 8 features
_PROBE = 20_000  # events that are asked, beside the heaviest
_HEAVIEST = 10  # weights that show the shape of their tail
_STAND_INS = 3  # for the weights beyond the largest
_BEYOND = 4  # times the largest weight: the median of those beyond it, by yield, at the tail index 3/2


@dataclass(frozen=True, eq=False)
class Groups:
    """Rows of a pool, each standing for `counts` events with `factors` times its weight."""

    rows: Array
    factors: Array
    counts: Array
    group: Array  # from 0 up
    scattered: Array  # whether the row's weight says nothing of its place within its group
    _: KW_ONLY
    tails: list[tuple[Array, float]]  # where weights follow the features: the heaviest rows, and their shape

    @classmethod
    def of(cls, pool: Pool) -> "Groups":
        """The groups of the events that have a yield."""
        usable = np.flatnonzero(pool.yields > 0)
        noise = np.bincount(pool.process[usable], pool.weights[usable] ** 2)
        process = np.minimum(np.argsort(np.argsort(-noise))[pool.process[usable]], _MOST_PROCESSES)
        parts, tails, first = [], [], 0
        for rows in (part for p in np.unique(process) for part in _samples(pool, usable[process == p])):
            scattered = not _follows_features(pool.x, np.abs(pool.weights), rows)
            if (
                not scattered
            ):  # ten weights give the lowest shape just where the simulation ends early by chance
                top, shape = _tail(pool, rows, int(np.clip(len(rows) // 10, _HEAVIEST, _HEAVIEST**2)))
                tails.append((top[:_STAND_INS], shape))
            rows, factors, counts = _with_unseen(pool, rows)
            group = (
                np.zeros(len(rows), np.intp) if scattered else _sizes(np.abs(pool.weights[rows]) * factors)
            )
            parts.append((rows, factors, counts, first + group, np.full(len(rows), scattered)))
            first += int(group.max()) + 1
        columns = (np.concatenate(part) for part in zip(*parts, strict=True))
        return cls(*columns, tails=tails)


def _samples(pool: Pool, rows: Array) -> list[Array]:
    """A process's rows, divided where its weights jump."""
    sizes = np.abs(pool.weights[rows])
    sizes = np.maximum(sizes, min(_LIGHTEST * sizes.mean(), np.quantile(sizes, 0.02)))
    ordered = np.sort(sizes)
    sample = np.searchsorted(ordered[:-1][ordered[1:] > _GAP * ordered[:-1]], sizes)
    return [rows[sample == k] for k in range(sample.max() + 1)]


def _follows_features(x: Array, sizes: Array, rows: Array) -> bool:
    """Whether the weights rise along a feature, towards both its ends, or are alike among its neighbours."""
    if sizes[rows].max() <= np.sqrt(_STEP) * sizes[rows].min():
        return False
    if len(rows) > _PROBE:
        rows = np.union1d(
            rows[:_PROBE], rows[np.argpartition(sizes[rows], -_HEAVIEST * 10)[-_HEAVIEST * 10 :]]
        )
    excess = sizes[rows] - sizes[rows].mean()
    excess /= np.sqrt(excess @ excess)
    scores = special.ndtri((np.arange(len(rows)) + 0.5) / len(rows))
    for column in x[rows].T:
        along = excess[np.argsort(column, kind="stable")]
        pulls = along @ scores, along @ scores**2 / np.sqrt(2), along[1:] @ along[:-1] * np.sqrt(len(rows))
        if np.abs(pulls).max() > _DEPENDENT:
            return True
    return False


def _tail(pool: Pool, rows: Array, heaviest: int) -> tuple[Array, float]:
    """The heaviest rows in order, and Hill's estimate from them of the shape k of a Pareto tail."""
    count = min(heaviest + 1, len(rows))
    top = rows[np.argpartition(-np.abs(pool.weights[rows]), np.arange(count))[:count]]
    sizes = np.abs(pool.weights[top])
    return top, min(float(np.log(sizes[:-1] / sizes[-1]).mean()), 0.75) if count >= _STAND_INS else 0.0


def _with_unseen(pool: Pool, rows: Array) -> tuple[Array, Array, Array]:
    """These rows, then stand-ins for the weights beyond their largest: rows, factors and counts of events.

    Under a Pareto tail of the shape k, those weights hold k / (1 - k) times the yield of the largest. They
    are put where the heaviest are.
    """
    top, shape = _tail(pool, rows, _HEAVIEST)
    ones, sizes = np.ones(len(rows)), np.abs(pool.weights[top])
    if shape < 0.3:  # its share of the variance, which is finite up to k = 1/2, is then slight
        return rows, ones, ones
    counts = np.full(_STAND_INS, shape / (1 - shape) / _BEYOND / _STAND_INS)
    return (
        np.append(rows, top[:_STAND_INS]),
        np.append(ones, _BEYOND * sizes[0] / sizes[:_STAND_INS]),
        np.append(ones, counts),
    )


def _sizes(sizes: Array) -> Array:
    """A number for each size of weight, from 0 up."""
    steps = np.log(np.maximum(sizes / np.median(sizes), _LIGHTEST)) / np.log(_STEP)
    return np.unique(np.round(steps), return_inverse=True)[1]

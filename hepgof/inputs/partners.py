"""Which event of a varied sample is which of the nominal's."""

from collections.abc import Iterator

import numpy as np

from hepgof.inputs.sample import Sample
from hepgof.types import Array

_PROBE = 2000  # pairs that show whether a pairing is real, to about 2%
_CLOSE = 0.5  # of the distance between unrelated events; a smearing by half a feature's spread gives 0.4


def partners(nominal: Sample, varied: Sample) -> Array:
    """The nominal row of each varied event, or -1: by id, by a column that is unchanged, or by position.

    A pairing counts only if its pairs are much closer than unrelated events, since two independent samples
    may well have the same ids or the same length.
    """
    for partner in _candidates(nominal, varied) if len(nominal) and len(varied) else ():
        paired = np.flatnonzero(partner >= 0)
        if 2 * len(paired) > min(len(nominal), len(varied)):
            probe = paired[:: 1 + len(paired) // _PROBE]
            if _close(nominal.values[partner[probe]], varied.values[probe]):
                return partner
    return np.full(len(varied), -1)


def paired_ids(nominal: Sample, varied: Sample) -> Array:
    """Ids that the nominal and a variation of it share just where they have the same event."""
    own = np.arange(len(nominal)) if nominal.ids is None else np.unique(nominal.ids, return_inverse=True)[1]
    if varied.values is nominal.values:
        return own
    rows = partners(nominal, varied)
    new = np.arange(len(varied)) if varied.ids is None else np.unique(varied.ids, return_inverse=True)[1]
    return np.where(rows < 0, len(nominal) + new, np.append(own, 0)[rows])


def _candidates(nominal: Sample, varied: Sample) -> Iterator[Array]:
    if nominal.ids is not None and varied.ids is not None:
        yield _matched(nominal.ids, varied.ids)
    for old, new in zip(nominal.values.T, varied.values.T, strict=True):
        probe = np.unique(sampled := new[:: 1 + len(new) // 200])
        if len(probe) > 0.3 * len(sampled) and _among(np.sort(old), probe).mean() > 0.5:
            yield _matched(old, new)
    ordered = any(np.all(np.diff(column) >= 0) and np.ptp(column) > 0 for column in nominal.values.T)
    if len(varied) == len(nominal) and not ordered:
        yield np.arange(len(varied))


def _matched(old: Array, new: Array) -> Array:
    """Equal keys. Those that repeat are paired in their order, if both samples have as many."""
    if np.array_equal(old, new):
        return np.arange(len(new))
    theirs, ours = _order(old), _order(new)
    old, new = old[theirs], new[ours]
    start, own_start = np.searchsorted(old, new), np.searchsorted(new, new)
    alike = np.searchsorted(old, new, "right") - start == np.searchsorted(new, new, "right") - own_start
    partner = np.full(len(new), -1)
    partner[ours[alike]] = theirs[(start + np.arange(len(new)) - own_start)[alike]]
    return partner


def _among(ordered: Array, values: Array) -> Array:
    return ordered[np.searchsorted(ordered, values).clip(max=len(ordered) - 1)] == values


def _order(keys: Array) -> Array:
    """A stable order. The faster sort gives it where no key repeats."""
    order = np.argsort(keys)
    return order if np.diff(keys[order]).all() else np.argsort(keys, kind="stable")


def _close(old: Array, new: Array) -> bool:
    """Whether the rows are close in their ranks, beside rows that have nothing to do with each other."""
    paired = unrelated = 0.0
    other = np.random.default_rng(0).permutation(len(old))
    for before, after in zip(old.T, new.T, strict=True):
        first, second = (np.searchsorted(np.sort(column), column) for column in (before, after))
        paired, unrelated = (
            paired + np.abs(first - second).sum(),
            unrelated + np.abs(first[other] - second).sum(),
        )
    return bool(paired <= _CLOSE * unrelated)

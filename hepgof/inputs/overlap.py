"""Data events that two selections have in common."""

import numpy as np

from hepgof.inputs.sample import Sample


def shared_events(first: Sample, second: Sample) -> int:
    """How many events are in both. Equal rows count only where rows all but never repeat within a sample."""
    if first.ids is not None and second.ids is not None:
        return int(np.isin(first.ids, second.ids).sum())
    if first.names is not None and second.names is not None:
        if not (common := [name for name in first.names if name in second.names]):
            return 0
        first, second = first.select(common), second.select(common)
    if first.values.shape[1] != second.values.shape[1] or not len(first) or not len(second):
        return 0
    rows = [np.ascontiguousarray(s.values).view(f"V{8 * s.values.shape[1]}").ravel() for s in (first, second)]
    distinct = [np.unique(part) for part in rows]
    count = len(np.intersect1d(distinct[0], distinct[1], assume_unique=True))
    repeats = [len(part) - len(unique) for part, unique in zip(rows, distinct, strict=True)]
    # Rounded values meet by chance between the samples about as often as they do within them.
    chance = 2 * len(first) * len(second) * sum(repeats) / (len(first) ** 2 + len(second) ** 2)
    single = all(np.array_equal(s.values, s.values.astype(np.float32)) for s in (first, second))
    if single and first.values.shape[1] == 1:
        chance += len(first) * len(second) * 1e-7
    whole = all((s.values % 1 == 0).all() for s in (first, second))
    return count if not whole and count > 2 * chance + 6 * np.sqrt(chance) + 2 * (chance > 1e-3) else 0

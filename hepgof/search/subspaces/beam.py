"""From windows in two features to windows in three or four, one feature at a time."""

import torch
from torch import Tensor

from hepgof.search.subspaces.entries import Entries
from hepgof.search.subspaces.pairs import NEVER, Found, Pairs, scores_of

DEPTH = 4  # features in a window, at most


def narrowest(pairs: Pairs, starts: Found, terms: Tensor, extra: Entries | None) -> Found:
    """Each toy's best product that grows from its starts.

    The first two windows were chosen among much more noise than the others, so the winner's are chosen again.
    """
    entries = pairs.under(starts, terms, extra)
    found = _deeper(pairs, starts, entries)
    for _ in range(3, min(DEPTH, pairs.features)):
        axis, factor = (part[..., -1].flatten() for part in (found.axes, found.factors))
        entries = entries.narrowed(pairs.table.T[factor], axis)
        found = _deeper(pairs, found, entries)
    found = found.best()
    for k in (0, 1):
        found.factors[..., k] = pairs.whole
        profiles = pairs.under(found, terms, extra).profiles(found.axes[:, 0, k], pairs.size)
        score, found.factors[..., k] = _scores(pairs, profiles).max(1, keepdim=True)
        found = Found(score, found.axes, found.factors)
    return found


def _deeper(pairs: Pairs, found: Found, entries: Entries) -> Found:
    """Each product times its best window in one more feature."""
    scores = _scores(pairs, entries.histograms(found.score.numel(), pairs.size)).unflatten(
        0, found.score.shape
    )
    scores.scatter_(2, found.axes[..., None].expand(-1, -1, -1, pairs.count), -NEVER)
    score, best = scores.flatten(2).max(2)
    return Found(
        score.where(found.score > -NEVER / 2, found.score),
        torch.cat([found.axes, best[..., None] // pairs.count], 2),
        torch.cat([found.factors, best[..., None] % pairs.count], 2),
    )


def _scores(pairs: Pairs, histograms: Tensor) -> Tensor:
    return scores_of(histograms[0] @ pairs.table, histograms[1] @ pairs.table**2).sub_(pairs.ties)

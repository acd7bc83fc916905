"""Cells of feature space that each hold enough weighted events to average over."""

from dataclasses import dataclass

import numpy as np

from hepgof.types import Array

_PROBE = 4096  # events that choose each cut


def effective_size(weights: Array) -> float:
    """(Σw)² / Σw²: how many unweighted events are as precise. It is 0 unless the sum is positive.

    It holds for sums of independent events. Kish, Survey Sampling (1965).
    """
    total = float(weights.sum())
    return total**2 / float(weights @ weights) if total > 0 else 0.0


@dataclass(frozen=True, eq=False)
class Neighbourhoods:
    """A binary tree of median cuts. Node k has children 2k + 1 and 2k + 2; a leaf has an infinite cut."""

    feature: Array
    cut: Array

    @classmethod
    def of(cls, x: Array, weights: Array, smallest: float, depth: int) -> "Neighbourhoods":
        """Cut where the mean weight changes most, while both sides keep `smallest` effective events."""
        feature, cut = np.zeros(2**depth - 1, np.intp), np.full(2**depth - 1, np.inf)
        pending = [(0, np.arange(len(x)))]
        while pending:
            node, rows = pending.pop()
            if node >= len(cut) or len(rows) < 2 * smallest:
                continue
            probe = rows[:: max(1, len(rows) // _PROBE)]
            values, w = x[probe], weights[probe]
            medians = np.median(values, axis=0)
            medians = np.where(medians < values.max(axis=0), medians, np.nextafter(medians, -np.inf))
            contrast = np.abs((w - w.mean()) @ (values > medians)).round(9)
            turn = (np.arange(x.shape[1]) - (node + 1).bit_length()) % x.shape[1]  # breaks ties
            for j in np.lexsort((turn, -contrast))[:3]:
                above = x[rows, j] > medians[j]
                sides = rows[~above], rows[above]
                if min(effective_size(weights[side]) for side in sides) >= smallest:
                    feature[node], cut[node] = j, medians[j]
                    pending += [(2 * node + 1, sides[0]), (2 * node + 2, sides[1])]
                    break
        return cls(feature, cut)

    def __len__(self) -> int:
        return len(self.cut) + 1

    def __call__(self, x: Array) -> Array:
        """Each event's cell, below `len(self)`. Some cells stay empty."""
        node, rows = np.zeros(len(x), np.intp), np.arange(len(x))
        for _ in range(len(self.cut).bit_length()):
            node = 2 * node + 1 + (x[rows, self.feature[node]] > self.cut[node])
        return node - len(self.cut)

"""The axes of a subspace scan, and the smooth windows along each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from hepgof.search.scores import REACH, NormalScores, correlations
from hepgof.search.words import interval
from hepgof.types import Array

GROUPS = 4  # stretches of an axis; each pair of them gives the search at most one start
_CUT = 0.25  # a window is 0 where it would be less, which costs a matching peak 2% of its t
_SOFTNESS = 0.17  # of a threshold, in normal scores
_THRESHOLDS = (-0.5, 0.0, 0.35, 0.7, 1.05, 1.4, 1.8, 2.2, 2.6)  # about twice that apart
_BUMPS = ((0.45, 0.6), (0.16, 0.225))  # width, and step: about 1.4 times the width
_RELATED = 0.3  # a correlation, above which two features' difference is an axis too
_MOST_AXES = 23  # up to which differences are added; these have 253 pairs


@dataclass(frozen=True, eq=False)
class Windows:
    """Soft thresholds, Gaussian bumps and the whole axis, in bins of the normal score.

    Attributes:
        table: (bins, windows), from 0 to 1. The windows are in order of their place.
        cost: 2 log of the number of independent windows of each one's kind.
    """

    table: Array
    cost: Array

    @classmethod
    def of(cls, fine: bool) -> "Windows":
        """All windows in 40 bins, or those that 20 bins resolve."""
        bins = 40 if fine else 20
        z = (np.arange(bins) + 0.5) * 2 * REACH / bins - REACH
        # Thresholds on one side are nested, so that all of them are worth about four independent ones.
        rows = [
            (side * (start + 0.5), special.expit((side * z - start) / _SOFTNESS), 4.0)
            for start in _THRESHOLDS
            for side in (1, -1)
        ]
        for width, step in _BUMPS if fine else _BUMPS[:-1]:
            half = np.arange(step / 2, REACH - 0.5 * width - 0.4, step)
            rows += [(c, np.exp(-0.5 * ((z - c) / width) ** 2), 2 * len(half)) for c in (*half, *-half)]
        rows.append((0.0, np.ones(bins), 4.0))
        rows.sort(key=lambda row: row[0])
        rows += rows[-1:] * (-len(rows) % GROUPS)
        table = np.column_stack([row[1] for row in rows])
        return cls(np.where(table < _CUT, 0, table), 2 * np.log([row[2] for row in rows]))

    @property
    def bins(self) -> int:
        """The number of bins."""
        return len(self.table)

    @property
    def ties(self) -> Array:
        """A tiny cost for each, least for the widest, so that rounding does not choose between equal ones."""
        return 1e-3 * np.sqrt(np.argsort(np.argsort(-self.table.sum(axis=0), kind="stable")))

    def core(self, window: int) -> tuple[float, float]:
        """The scores between which a window is above half its height."""
        inside = np.flatnonzero(self.table[:, window] >= self.table[:, window].max() / 2)
        edges = np.linspace(-REACH, REACH, self.bins + 1)
        edges[[0, -1]] = -np.inf, np.inf
        return float(edges[inside[0]]), float(edges[inside[-1] + 1])


@dataclass(frozen=True, eq=False)
class Axes:
    """Takes events to their bins: of each feature that varies, then of related features' differences.

    Windows in two correlated features cannot follow the band in which their events lie. The difference of
    their scores runs across it.
    """

    scores: NormalScores
    related: Array  # (differences, 2)
    signs: Array
    differences: NormalScores
    bins: int

    @classmethod
    def of(cls, x: Array, bins: int) -> "Axes":
        """The axes of these events. There are at most half as many differences as features."""
        scores = NormalScores.of(x)
        varying, z = scores.varying, scores(x)
        matrix = np.triu(correlations(z[:, varying]), 1)
        order = np.argsort(-np.abs(matrix), axis=None, kind="stable")
        order = order[: max(0, min(len(varying) // 2, _MOST_AXES - len(varying)))]
        order = order[np.abs(matrix.flat[order]) > _RELATED]
        related, signs = varying[np.column_stack(np.divmod(order, len(matrix)))], np.sign(matrix.flat[order])
        across = z[:, related[:, 0]] - signs * z[:, related[:, 1]]
        return cls(scores, related, signs, NormalScores.of(across, angles=False), bins)

    def __len__(self) -> int:
        return len(self.scores.varying) + len(self.related)

    def __call__(self, x: Array) -> Array:
        z = self.scores(x)
        parts = [z[:, self.scores.varying]]
        if len(self.related):
            parts.append(self.differences(z[:, self.related[:, 0]] - self.signs * z[:, self.related[:, 1]]))
        return ((np.hstack(parts) / REACH + 1) * (self.bins / 2)).clip(0, self.bins - 1).astype(np.uint8)

    def features(self, axis: int) -> list[int]:
        """The features behind an axis."""
        varying = self.scores.varying
        return [int(varying[axis])] if axis < len(varying) else self.related[axis - len(varying)].tolist()

    def words(self, axis: int, ends: tuple[float, float], names: Sequence[str]) -> str:
        """The stretch of an axis between two scores."""
        first, *second = self.features(axis)
        if not second:
            return interval(names[first], *(self.scores.value(first, end) for end in ends))
        sign = "-" if self.signs[axis - len(self.scores.varying)] > 0 else "+"
        low, high = 100 * special.ndtr(ends)
        return f"{names[first]} {sign} {names[second[0]]} (as ranks) in percentiles {low:.3g} to {high:.3g}"

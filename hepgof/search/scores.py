"""Features as normal scores, so that one set of windows or moments suits every distribution."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from hepgof.numerics.scaling import Coordinates
from hepgof.types import Array

REACH = 3.0  # the largest score; a few in a thousand events are at either end
_LEVELS = special.ndtr(np.linspace(-REACH, REACH, 97))


@dataclass(frozen=True, eq=False)
class NormalScores:
    """z = Φ⁻¹(F(x)) for each column, with F from a sample. Equal values share the score of their middle rank.

    An angle is first cut open opposite its mean direction, so that a peak at ±π stays whole.
    """

    knots: tuple[Array, ...]
    scores: tuple[Array, ...]
    turns: tuple[tuple[int, float, float], ...]  # the column, where its circle is cut, and a full turn

    @classmethod
    def of(cls, x: Array, angles: bool = True) -> "NormalScores":
        """The scores among these events."""
        turns = []
        for j, unit, _ in Coordinates.of(x).angles if angles else ():
            mean = np.exp(1j * unit * x[:, j]).mean()
            if abs(mean) > 3 / np.sqrt(len(x)):
                turns.append((j, float(np.angle(mean) - np.pi) / unit, 2 * np.pi / unit))
        knots, scores = [], []
        for column in np.sort(cls((), (), tuple(turns))._opened(x), axis=0).T:
            knots.append(np.unique(column[(_LEVELS * len(column)).astype(int)]))
            middle = np.searchsorted(column, knots[-1]) + np.searchsorted(column, knots[-1], "right")
            scores.append(special.ndtri(middle / (2 * len(column))).clip(-REACH, REACH))
        return cls(tuple(knots), tuple(scores), tuple(turns))

    @property
    def varying(self) -> Array:
        """The columns that are not constant."""
        return np.flatnonzero([len(knots) > 1 for knots in self.knots])

    def __call__(self, x: Array) -> Array:
        parts = zip(self._opened(x).T, self.knots, self.scores, strict=True)
        return np.column_stack([np.interp(*part).astype(np.float32) for part in parts])

    def value(self, column: int, score: float) -> float:
        """The value with that score, which is infinite beyond the sample's."""
        return float(np.interp(score, self.scores[column], self.knots[column], -np.inf, np.inf))

    def _opened(self, x: Array) -> Array:
        x = x.copy() if self.turns else x
        for j, cut, turn in self.turns:
            x[:, j] = cut + (x[:, j] - cut) % turn
        return x


def correlations(z: Array) -> Array:
    """The correlation matrix of columns that vary, with 0 for what is within three errors of it."""
    matrix = np.atleast_2d(np.corrcoef(z.T)) if z.shape[1] else np.empty((0, 0))
    return np.where((np.abs(matrix) > 3 / np.sqrt(len(z))) | np.eye(len(matrix), dtype=bool), matrix, 0)


def some_pairs(count: int, most: int) -> Array:
    """(pairs, 2): all pairs of `count` things or, beyond `most`, the same number for each, nearest first."""
    first, second = np.triu_indices(count, 1)
    order = np.argsort(np.minimum(second - first, count - second + first), kind="stable")
    return np.column_stack([first, second])[np.sort(order[:most])]

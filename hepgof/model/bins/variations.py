"""What a prediction in bins is made from: sums of weights, nominal and varied."""

from dataclasses import dataclass, field

import numpy as np

from hepgof.types import Array


@dataclass(frozen=True, eq=False)
class Sums:
    """Each bin's sum of weights, and the sum of their squares. That is NaN where it is not known."""

    values: Array
    variances: Array


@dataclass(frozen=True, eq=False)
class Varied:
    """One variation of a nuisance, at ν = ±`at`."""

    name: str
    parameter: int
    at: float
    ends: dict[int, Sums]  # by sign
    weights: dict[int, Array] = field(default_factory=dict)  # s of each end
    reweighted: bool = False  # its variances show that it has the nominal's events, in the same bins

    def describe(self, sign: int) -> str:
        """One end, for messages."""
        return f"the {'up' if sign > 0 else 'down'} variation of {self.name!r}"


def lagrange(x: Array) -> Array:
    """The factor on the value at +1 in the parabola through -1, 0 and +1."""
    return x * (x + 1) / 2


def is_reweighted(nominal: Sums, ends: dict[int, Sums]) -> bool:
    """Whether each bin's variance changes about as its content squared. Other events change both alike."""
    off = change = 0.0
    for end in ends.values():
        filled = (nominal.values > 0) & (end.values > 0) & (nominal.variances > 0) & (end.variances > 0)
        ratio = np.log(end.values[filled] / nominal.values[filled])
        squares, sizes = np.log(end.variances[filled] / nominal.variances[filled]), nominal.values[filled]
        off, change = off + sizes @ np.abs(squares - 2 * ratio), change + sizes @ np.abs(ratio)
    return off < change / 2

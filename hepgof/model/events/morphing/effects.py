"""What one nuisance does to each simulated event, and the effects that only change weights."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepgof.types import Array

_SMALLEST = 0.01  # of a weight's ratio under one σ, and its inverse the largest, so that powers stay finite
_LARGEST_LOG = 5.0  # of a learned ratio, which is extrapolated on outliers


@dataclass(eq=False)
class State:
    """Events that effects change in place: the nominal's, then a slot for each event that can enter."""

    x: Array
    weights: Array  # 0 for events that are outside the selection
    row: Array  # the nominal event that each is, or whose part it takes under other nuisances

    def copy(self, moves: bool) -> "State":
        """One that can be changed. Its values are shared unless an effect `moves` them."""
        return State(self.x.copy() if moves else self.x, self.weights.copy(), self.row)


@dataclass(frozen=True, eq=False)
class Effect(ABC):
    """The effect of one variation, whose samples stand at ν = ±`at`."""

    parameter: int
    at: float

    @property
    def moved(self) -> Array:
        """The columns whose values it changes."""
        return np.empty(0, np.intp)

    @abstractmethod
    def apply(self, state: State, t: float) -> None:
        """Take the events to ν = t × `at`."""


@dataclass(frozen=True, eq=False)
class Reweighting(Effect):
    """Each event's own ratio, on the parabola through its three weights or through their logarithms.

    The scale is the one on which up and down are more nearly opposite, so that w (1 + a ν) and w exp(a ν)
    are both exact at any ν. With one side, the logarithm is mirrored.
    """

    odd: Array
    even: Array
    logarithmic: bool
    unweighted: Array  # rows whose nominal weight is 0, for which `odd` and `even` are weights
    floor: Array | float  # of the ratio: 0, unless the variation itself changes the sign

    @classmethod
    def of(cls, parameter: int, at: float, nominal: Array, sides: dict[int, Array]) -> "Reweighting":
        """From the nominal's weights, and those of the same events at each side."""
        zero = nominal == 0
        changes = {sign: (side - nominal) / np.where(zero, 1, nominal) for sign, side in sides.items()}
        flips = np.any([change < -1 for change in changes.values()], axis=0) | zero & (nominal.min() < 0)
        logs = {
            sign: np.log(np.clip(1 + change, _SMALLEST, 1 / _SMALLEST)) for sign, change in changes.items()
        }
        sizes = np.abs(nominal)
        clipped = sum(sizes @ np.abs(np.expm1(logs[sign]) - changes[sign]) for sign in sides)
        if len(sides) == 1:  # the mirror image of an event that drops out would have no bound
            clipped += sum(sizes @ (change < _SMALLEST - 1) for change in changes.values()) / _SMALLEST
        whole = sum(sizes @ np.abs(change) for change in changes.values())
        logarithmic = clipped <= 0.02 * whole and not any(change[zero].any() for change in changes.values())
        if logarithmic and len(sides) == 2:
            logarithmic = sizes @ np.abs(logs[1] + logs[-1]) < sizes @ np.abs(changes[1] + changes[-1])
        ends = logs if logarithmic else changes
        up, down = (ends[sign] if sign in ends else -ends[-sign] for sign in (1, -1))
        floor = np.where(flips, -np.inf, 0) if flips.any() else 0.0
        return cls(
            parameter, at, (up - down) / 2, (up + down) / 2, bool(logarithmic), np.flatnonzero(zero), floor
        )

    def apply(self, state: State, t: float) -> None:
        change = t * self.odd + t**2 * self.even
        ratio = (
            np.exp(np.minimum(change, 2 * _LARGEST_LOG))
            if self.logarithmic
            else np.maximum(1 + change, self.floor)
        )
        state.weights *= ratio if len(ratio) == len(state.row) else ratio[state.row]
        if not self.logarithmic:
            state.weights[self.unweighted] += np.maximum(change, self.floor)[self.unweighted]


@dataclass(frozen=True, eq=False)
class Learned(Effect):
    """A smooth log ratio t × odd + t² × even, learned from a sample whose events are not the nominal's."""

    parts: Array  # (2, N): the odd and the even part at the nominal's events
    nominal: Array  # their weights, and 0 in the processes that it leaves alone
    totals: Array  # the odd and even parts of the logarithm of their yield, as the samples state it
    processes: Array  # the ones that it acts on
    basis: Any  # the orthonormal functions of which the parts are sums
    variances: Array  # (2, functions): the posterior variances of their coefficients

    def apply(self, state: State, t: float) -> None:
        powers = np.array([t, t**2])
        ratio = np.exp(np.clip(powers @ self.parts, -_LARGEST_LOG, _LARGEST_LOG))
        if (total := self.nominal @ ratio) > 0:
            ratio *= (
                self.nominal.sum()
                * np.exp(np.clip(powers @ self.totals, -_LARGEST_LOG, _LARGEST_LOG))
                / total
            )
        state.weights *= np.where(self.nominal != 0, ratio, 1)[state.row]

    def noise(self, t: float, normal: Array) -> Array:
        """(functions, replicas): errors of the log ratio's coefficients at `t`, from standard normal ones."""
        return np.sqrt(np.array([t**2, t**4]) @ self.variances)[:, None] * normal

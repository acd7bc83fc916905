"""Horizontal morphing: nuisances that carry events from bin to bin."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hepgof.model.bins.axis import Axis, Displaced
from hepgof.model.bins.effects import NOTHING, Effect
from hepgof.model.bins.shifts import Shift
from hepgof.types import Array

_FLOOR = 0.02  # events, below which a content that a shift can reach bends smoothly away from zero
_REACH = 4  # sigmas within which a shift reaches a bin
_STEP = 1e-6  # in ν, for slopes
_MARGIN = 2  # on R² as a measure of the error of S, which two displacements sample only roughly
_UNSEEN = 0.05  # of that error's largest variance: templates that probe less say nothing about it
_MOST_RATIO = 10.0  # by which the other nuisances scale a shift's remainder


class Move:
    """The A shifts along one axis. With x = ν / at, the contents are

        m = S(Σ_a x_a d_a) + Σ_a [x_a (R_a⁺ - R_a⁻) + ψ(x_a) (R_a⁺ + R_a⁻)] / 2.

    S is the nominal with its events displaced, as in Read, NIM A 425 (1999) 357. R is what a varied histogram
    has beyond that, so m is the varied histogram at x = ±1. ψ is |x|, rounded within ±1 as in HistFactory.
    R comes from the simulation's noise, from structure within bins and from processes that stay put. None of
    these need be linear in x, so (x² - |x|) R² counts as variance; for independent samples that is exact.
    Away from x = 0 and ±1 so does the error of S itself, as far as the size of R bears it out.
    """

    def __init__(self, axis: Axis, shifts: Sequence[Shift], weight: Array) -> None:
        self.axis, self.cells = axis, axis.cells
        self.parameters = np.array([shift.varied.parameter for shift in shifts])
        self.at = np.array([shift.varied.at for shift in shifts])
        self.displacements = np.stack([shift.displacement for shift in shifts])
        self.mirrored = np.array([len(shift.rest) == 1 and next(iter(shift.rest)) for shift in shifts])
        up, down = (np.stack([s.rest[k] if k in s.rest else -s.rest[-k] for s in shifts]) for k in (1, -1))
        self.odd, self.even = (up - down) / 2, (up + down) / 2
        variances = [  # what each varied bin has beyond the variance of as many nominal events
            {k: (s.varied.weights[k] - weight) * end.values.clip(0) for k, end in s.varied.ends.items()}
            for s in shifts
        ]
        self.added = [
            np.stack([own[k if k in own else -k][self.cells] for own in variances]) for k in (1, -1)
        ]
        reach = np.abs(self.displacements[:, 1:-1] / np.diff(axis.edges)[1:]).max(axis=1)
        self.doubt = np.stack([_spread(*part) for part in zip((up**2 + down**2) / 2, reach, strict=True)])
        possible = sum(axis.displaced(sign * self.displacements).doubt().sum() for sign in (1, -1))
        unseen = _UNSEEN * (axis.unresolved**2).sum() + NOTHING
        self.borne_out = min(1, (_MARGIN * (up**2 + down**2).sum() + unseen) / (possible + unseen))

    def rest(self, x: Array) -> Array:
        """The sum over R, (B, A) to (B, L, n)."""
        bend = np.where(np.abs(x) < 1, x**2 * (15 + x**2 * (3 * x**2 - 10)) / 8, np.abs(x))
        return np.tensordot(x, self.odd, 1) + np.tensordot(bend, self.even, 1)

    def rest_gradient(self, x: Array, weights: Array) -> Array:
        """The derivatives of Σ weights × `rest` by x."""
        inside = np.clip(x, -1, 1)
        odd, even = (np.tensordot(weights, part, ((1, 2), (1, 2))) for part in (self.odd, self.even))
        return odd + inside * (30 + inside**2 * (18 * inside**2 - 40)) / 8 * even

    def variance(self, x: Array) -> Array:
        """What the varied histograms and the interpolation add to the variance of m."""
        toward = np.where(self.mirrored != 0, x * self.mirrored, np.abs(x))
        up = np.where(self.mirrored != 0, toward, x.clip(0))
        total = np.tensordot(x**2 - toward, self.doubt, 1) + np.tensordot(up, self.added[0], 1)
        away = np.minimum(4 * np.abs(x**2 - toward).max(axis=1), 1)[:, None, None]
        total += self.borne_out * away * self.axis.displaced(x @ self.displacements).doubt()
        return (total + np.tensordot(toward - up, self.added[1], 1)).clip(0)


def _spread(squares: Array, reach: float) -> Array:
    """Each bin's R², or the mean over the bins whose events can reach it if that is larger."""
    half = int(np.clip(np.ceil(2 * reach), 1, squares.shape[1]))
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(squares, ((0, 0), (half, half))), 2 * half + 1, 1
    )
    return np.maximum(squares, windows.mean(axis=2))


@dataclass(frozen=True, eq=False)
class Moved(Effect):
    """The nominal `values` times a `vertical` effect, and then moved. r is the result over `base`."""

    vertical: Effect
    moves: tuple[Move, ...]
    values: Array
    floor: Array

    @classmethod
    def of(cls, vertical: Effect, moves: Sequence[Move], values: Array) -> "Moved":
        """The effect, with a floor in the bins that its shifts can fill."""
        most = values.copy()
        for move in moves:
            x = np.kron(np.linspace(-_REACH, _REACH, 4 * _REACH + 1)[:, None], np.eye(len(move.at)))
            contents = np.broadcast_to(values[move.cells], (len(x), *move.cells.shape))
            moved = move.axis.displaced(x @ move.displacements)(contents) + move.rest(x)
            most[move.cells] = np.maximum(most[move.cells], moved.max(axis=0))
        floor = np.where(values > 0, np.minimum(values / 2, _FLOOR), _FLOOR * (most > _FLOOR))
        return cls(vertical, tuple(moves), values, np.maximum(floor, NOTHING))

    @property
    def base(self) -> Array:
        """The contents at ν = 0. An empty bin that events can move into holds a trace."""
        return self._floored(self.values)[0]

    def log_ratio(self, nu: Array) -> Array:
        return np.log(self._floored(self._stages(nu)[1][-1])[0] / self.base) * (self.floor > NOTHING)

    def slopes(self, nu: Array) -> Array:
        here = self.log_ratio(nu)
        return np.stack([self.log_ratio(nu + step) - here for step in _STEP * np.eye(nu.shape[1])], 2) / _STEP

    def gradient(self, nu: Array, weights: Array) -> Array:
        ratio, stages, maps = self._stages(nu)
        contents, slope = self._floored(stages.pop())
        weights = weights * slope / contents * (self.floor > NOTHING)
        gradient, by_ratio = np.zeros(nu.shape), np.zeros(ratio.shape)
        for move in self.moves[::-1]:
            x, own, scale = nu[:, move.parameters] / move.at, weights[:, move.cells], ratio[:, move.cells]
            weights[:, move.cells], by_edge = maps.pop().pull_back(stages.pop()[:, move.cells], own)
            by_x = by_edge @ move.displacements.T + move.rest_gradient(x, own * scale.clip(max=_MOST_RATIO))
            np.add.at(gradient.T, move.parameters, (by_x / move.at).T)
            by_ratio[:, move.cells] += own * move.rest(x) * (scale < _MOST_RATIO)
        return gradient + self.vertical.gradient(nu, (by_ratio + weights * self.values) * ratio)

    def variance(self, nu: Array) -> Array:
        """What the moves add to the variance of each bin's content, (B, n)."""
        total = np.zeros((len(nu), len(self.values)))
        for move in self.moves:
            total[:, move.cells] += move.variance(nu[:, move.parameters] / move.at)
        return total

    def _stages(self, nu: Array) -> tuple[Array, list[Array], list[Displaced]]:
        """The vertical r, the contents before and after each move, and each move's map."""
        ratio = np.exp(self.vertical.log_ratio(nu))
        stages, maps = [self.values * ratio], []
        for move in self.moves:
            x, contents = nu[:, move.parameters] / move.at, stages[-1].copy()
            maps.append(move.axis.displaced(x @ move.displacements))
            rest = move.rest(x) * ratio[:, move.cells].clip(max=_MOST_RATIO)
            contents[:, move.cells] = maps[-1](contents[:, move.cells]) + rest
            stages.append(contents)
        return ratio, stages, maps

    def _floored(self, contents: Array) -> tuple[Array, Array]:
        """m above the floor ε and ε² / (2ε - m) below it, with the slope of that."""
        share = self.floor / (2 * self.floor - np.minimum(contents, self.floor))
        return np.where(contents > self.floor, contents, self.floor * share), share**2

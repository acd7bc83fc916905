"""A datacard's expected counts, and its likelihood with the autoMCStats parameters profiled."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from hepgof.model.bins.effects import NOTHING
from hepgof.model.histograms.datacard_noise import FLOOR, Noise
from hepgof.model.histograms.datacard_yields import Point, Yields
from hepgof.types import Array

_MOST_CELLS = 2**20  # held at once, for slopes
_LEAST_VARIANCE = 0.5  # events; an emptier bin would make a fit's first steps far too short


class CardCounts:
    """The expected counts: the channels' bins, then the count of each gmN, then that of each γ.

    The parameters are the card's own that float, then each x, then each γ; see `Noise`.
    """

    def __init__(self, card: Any) -> None:
        self.yields = yields = Yields(card)
        self.own = len(yields.floating)
        sizes = [part.values.size for part in card.observations.values()]
        first = dict(zip(card.observations, np.cumsum([0, *sizes]), strict=False))
        offsets = np.array([first[channel] for channel, _ in card.columns]) - yields.starts
        self.bins, self.size = np.arange(len(yields.column)) + offsets[yields.column], sum(sizes)
        self.summing = sparse.csr_array((np.ones(len(self.bins)), (self.bins, np.arange(len(self.bins)))))
        self.sidebands = np.flatnonzero(card.sidebands[yields.floating] >= 0)
        self.start = card.values[yields.floating]
        point = yields.at(self.start[None])
        self.noise = Noise.of(card, yields.column, self.bins, point.shapes[0], point.scales[0, yields.column])
        # σ² of each bin, from the squares of the scales
        self.spreading = sparse.csr_array((self.noise.variances, (self.bins, yields.column)))
        self.spreading.eliminate_zeros()
        self.gathering = self.spreading.T.tocsr()
        self.x = slice(self.own, self.own + len(self.noise.gaussian))
        self.gammas = slice(self.x.stop, self.x.stop + len(self.noise.counted))

    def sigma(self, point: Point) -> Array:
        """σ of each bin."""
        if not self.spreading.nnz:
            return np.zeros((len(point.scales), self.size))
        return np.sqrt((self.spreading @ point.scales.T**2).T)

    def in_bins(self, values: Array) -> Array:
        """Each bin's x, from those of the bins that have one."""
        x = np.zeros((len(values), self.size))
        x[:, self.noise.gaussian] = values
        return x

    def cells(self, point: Point, gammas: Array) -> Array:
        """The cells' yields, with their γ."""
        cells = point.cells.copy()
        cells[:, self.noise.counted] *= gammas
        return cells

    def __call__(self, nu: Array) -> Array:
        point = self.yields.at(nu[:, : self.own])
        counts = (self.summing @ self.cells(point, nu[:, self.gammas]).T).T
        counts += self.sigma(point) * self.in_bins(nu[:, self.x])
        counts = np.hstack([counts, nu[:, self.sidebands], nu[:, self.gammas] * self.noise.events])
        return np.where(counts <= FLOOR, NOTHING, counts)

    def gradient(self, point: Point, sigma: Array, x: Array, gammas: Array, weights: Array) -> Array:
        """The gradient of Σ weights × μ over the channels' bins, in the card's own parameters."""
        on_cells = weights[:, self.bins]
        on_cells[:, self.noise.counted] *= gammas
        if not self.spreading.nnz:
            return self.yields.gradient(point, on_cells)
        on_variances = weights * x / np.where(sigma > 0, sigma, np.inf)
        return self.yields.gradient(point, on_cells, (self.gathering @ on_variances.T).T * point.scales**2)

    def own_slopes(self, nu: Array) -> Array:
        """The derivatives of the channels' counts and of the gmN's in the card's own parameters, at one ν."""
        point, step = self.yields.at(nu[None, : self.own]), max(1, _MOST_CELLS // len(self.bins))
        local = self.sigma(point), self.in_bins(nu[None, self.x]), nu[None, self.gammas]
        blocks = (np.eye(min(step, self.size - k), self.size, k) for k in range(0, self.size, step))
        parts = [self.gradient(point, *local, weights) for weights in blocks]
        return np.vstack([*parts, np.eye(self.own)[self.sidebands]])

    def slopes(self, nu: Array) -> Array:
        """The derivatives of all counts in all parameters, at one ν."""
        noise, point, own = self.noise, self.yields.at(nu[None, : self.own]), self.own_slopes(nu)
        slopes = np.zeros((len(own) + len(noise.counted), len(nu)))
        slopes[: len(own), : self.own] = own
        x, gammas = np.arange(len(nu))[self.x], np.arange(len(nu))[self.gammas]
        slopes[noise.gaussian, x] = self.sigma(point)[0, noise.gaussian]
        slopes[noise.bins, gammas] = point.cells[0, noise.counted]
        slopes[len(own) + np.arange(len(gammas)), gammas] = noise.events
        return slopes

    def information(self, nu: Array, base: Array) -> Array:
        """The expected information on the card's own parameters at one ν, with the others profiled."""
        point, slopes = self.yields.at(nu[None, : self.own]), self.own_slopes(nu)
        variance = np.maximum(self(nu[None])[0, : len(slopes)], _LEAST_VARIANCE)
        variance[: self.size] += self.sigma(point)[0] ** 2
        np.add.at(variance, self.noise.bins, point.cells[0, self.noise.counted] ** 2 / self.noise.events)
        return np.nan_to_num(slopes.T @ (slopes * (base[: len(slopes)] / variance)[:, None]))


@dataclass(frozen=True, eq=False)
class Profile:
    """G² / 2 of B toys, as a function of the card's own parameters."""

    counts: CardCounts
    data: Array
    base: Array  # (n,): what multiplies each bin's count; 0 in one that is left out
    center: Array  # (B, K): the measured values of all parameters
    precision: Array  # of the card's own

    def __call__(self, nu: Array, rows: Any) -> tuple[Array, Array]:
        """The values and gradients, for the toys `rows` or, if None, for all."""
        return self.solved(nu, slice(None) if rows is None else rows)[:2]

    def solved(self, nu: Array, rows: Any = slice(None)) -> tuple[Array, Array, Array]:
        """The values, the gradients, and all parameters."""
        counts, noise, data, center = self.counts, self.counts.noise, self.data[rows], self.center[rows]
        size, base, point = counts.size, self.base[: counts.size], counts.yields.at(nu)
        sidebands, simulated = data[:, size : (end := size + len(counts.sidebands))], data[:, end:]
        sigma, x = counts.sigma(point), counts.in_bins(center[:, counts.x])
        rest = (counts.summing @ counts.cells(point, np.zeros(1)).T).T + sigma * x
        contents = point.cells[:, noise.counted] * base[noise.bins]
        value, t, gammas = noise.profile(
            np.hstack([data[:, :size], sidebands]),
            np.hstack([rest * base, nu[:, counts.sidebands]]),
            np.hstack([(sigma * base) ** 2, 0 * sidebands]),
            contents,
            simulated,
        )
        weights, pull = t[:, :size] * base, nu - center[:, : counts.own]
        x -= sigma * weights
        gradient = counts.gradient(point, sigma, x, gammas, weights) + self.precision * pull
        gradient[:, counts.sidebands] += t[:, size:]
        return value + pull**2 @ self.precision / 2, gradient, np.hstack([nu, x[:, noise.gaussian], gammas])

"""Each process's yields in a Combine datacard, for many parameter values at once, and their derivatives.

A column is one process in one channel, and a cell is one bin of a column. A cell's yield is its column's
scale times its morphed template. CMS Collaboration, Comput. Softw. Big Sci. 8 (2024) 19, arXiv:2404.06614.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepgof.model.histograms.datacard_formula import Formula
from hepgof.types import Array

_NORM_SMOOTHING = 0.5  # sigmas, within which the two sides of an asymmetric lnN are joined
_ALMOST_ZERO = 1e-60  # stands for a factor of 0, so that its slope can be divided out


def smooth_abs(x: Array, width: Array | float) -> tuple[Array, Array]:
    """x s(x / width) and its derivative, where s(u) = (3u⁵ - 10u³ + 15u) / 8 within ±1 and ±1 beyond."""
    u = np.clip(x / width, -1, 1)
    square = u * u
    step = u * (15 + square * (3 * square - 10)) / 8
    return x * step, step + 15 / 8 * u * (1 - square) ** 2


@dataclass(frozen=True, eq=False)
class _Morph:
    """The shape nuisances of one column."""

    cells: slice
    terms: Array  # the places of their odd and their even terms
    changes: Array  # (terms, bins)
    logarithmic: bool
    normalised: bool


@dataclass(frozen=True, eq=False)
class Point:
    """The yields at B parameter values, with what their derivatives need."""

    values: Array  # of all parameters, then of the formulas
    scales: Array  # (B, columns)
    shapes: Array  # (B, cells)
    cells: Array  # their product
    norm_slopes: Array
    shape_slopes: Array
    raw: list[Array]  # each morph's template before it is normalised


class Yields:
    """The cells of a `Datacard`, as a function of the parameters that float.

    A scale is exp Σ (θ log κ) times the column's factors, where log κ goes from -log κ_down to log κ_up as
    the step of `smooth_abs` does. With x a nuisance times its scale factor, a template is the nominal plus
    Σ [x (δ_up - δ_down) + smooth_abs(x) (δ_up + δ_down)] / 2, cut off at 0. For shapeN its logarithm is.
    """

    def __init__(self, card: Any) -> None:
        self.values, self.floating = card.values, np.flatnonzero(card.bounds[0] < card.bounds[1])
        sizes = [len(template) for template in card.templates]
        self.starts, self.column = np.cumsum([0, *sizes])[:-1], np.repeat(np.arange(len(sizes)), sizes)
        self.nominal = np.concatenate(card.templates)
        self.totals = np.add.reduceat(self.nominal, self.starts)
        kept = np.add.reduceat(self.nominal.clip(0), self.starts)
        shrink = np.where(card.normalised & (kept > 0), self.totals / np.where(kept > 0, kept, 1), 1)
        self.unmorphed = self.nominal.clip(0) * shrink[self.column]
        down, up = card.log_kappas
        self.odd, self.even = (up - down) / 2, (up + down) / 2
        self.formulas = [(Formula(text, names), np.array(slots)) for text, names, slots in card.formulas]
        self.factors, row = np.unique(card.factors[:, 0], return_inverse=True)
        self.powers = np.zeros((len(self.factors), len(sizes)))
        np.add.at(self.powers, (row, card.factors[:, 1]), 1)
        terms: dict[tuple[int, float, float], int] = {}
        self.morphs = [self._morph(card, terms, *morph) for morph in card.morphs]
        owners, self.stretch, self.widths = np.array(list(terms), float).reshape(-1, 3).T
        self.owners = owners.astype(np.intp)

    def _morph(
        self,
        card: Any,
        terms: dict[Any, int],
        column: int,
        owners: Array,
        scales: Array,
        ends: Array,
        log: bool,
    ) -> _Morph:
        nominal, width = card.templates[column], min(1.0, scales.min())
        if log:
            both = (ends > 0) & (nominal > 0)
            down, up = np.log(np.where(both, ends, 1) / np.where(both, nominal, 1))
        else:
            down, up = ends - nominal
        places = [terms.setdefault((k, s, width), len(terms)) for k, s in zip(owners, scales, strict=True)]
        return _Morph(
            slice(self.starts[column], self.starts[column] + len(nominal)),
            np.concatenate([2 * np.array(places), 2 * np.array(places) + 1]),
            np.vstack([up - down, up + down]) / 2,
            log,
            bool(log or card.normalised[column]),
        )

    @np.errstate(all="ignore")
    def at(self, nu: Array) -> Point:
        """The yields at (B, K) values."""
        size = len(self.values)
        values = np.zeros((len(nu), size + len(self.formulas)))
        values[:, :size], values[:, self.floating] = self.values, nu
        values[values == 0] = _ALMOST_ZERO
        for k, (formula, slots) in enumerate(self.formulas, size):
            values[:, k] = np.where((found := formula(values[:, slots])) == 0, _ALMOST_ZERO, found)
        bent, norm_slopes = smooth_abs(values[:, :size], _NORM_SMOOTHING)
        factors = values[:, self.factors]
        scales = np.exp(
            values[:, :size] @ self.odd + bent @ self.even + np.log(np.abs(factors)) @ self.powers
        )
        if (factors < 0).any():
            scales *= 1 - 2 * ((factors < 0) @ self.powers % 2)
        x, shapes, raw = values[:, self.owners] * self.stretch, self.unmorphed[None].repeat(len(nu), 0), []
        bent, shape_slopes = smooth_abs(x, self.widths) if self.morphs else (x, x)
        terms = np.stack([x.T, bent.T], axis=1).reshape(-1, len(nu))
        for morph in self.morphs:
            nominal, change = self.nominal[morph.cells], terms[morph.terms].T @ morph.changes
            shape = np.maximum(nominal * np.exp(change) if morph.logarithmic else nominal + change, 0)
            raw.append(shape)
            if morph.normalised:
                shape = shape * (nominal.sum() / shape.sum(axis=1, keepdims=True))
            shapes[:, morph.cells] = shape
        return Point(values, scales, shapes, shapes * scales[:, self.column], norm_slopes, shape_slopes, raw)

    @np.errstate(all="ignore")
    def gradient(self, point: Point, weights: Array, on_log_scales: Array | float = 0.0) -> Array:
        """The gradient of Σ weights × cells + Σ on_log_scales × log scales. One point serves many weights."""
        size, through_cells = len(self.values), np.add.reduceat(weights * point.cells, self.starts, axis=1)
        logs, found = through_cells + on_log_scales, np.zeros((len(weights), point.values.shape[1]))
        found[:, :size] = logs @ self.odd.T + point.norm_slopes * (logs @ self.even.T)
        found[:, self.factors] += logs @ self.powers.T / point.values[:, self.factors]
        for k, (formula, slots) in reversed(list(enumerate(self.formulas, size))):
            np.add.at(found.T, slots, (found[:, k, None] * formula.slopes(point.values[:, slots])).T)
        if not self.morphs:
            return found[:, self.floating]
        terms = np.zeros((2 * len(self.owners), len(weights)))
        for morph, raw in zip(self.morphs, point.raw, strict=True):
            column = self.column[morph.cells.start]
            own = weights[:, morph.cells] * point.scales[:, column, None]
            if morph.normalised:
                own = (own * self.totals[column] - through_cells[:, column, None]) / raw.sum(axis=1)[:, None]
            terms[morph.terms] += morph.changes @ (own * (raw if morph.logarithmic else raw > 0)).T
        np.add.at(
            found.T, self.owners, (terms[::2] + terms[1::2] * point.shape_slopes.T) * self.stretch[:, None]
        )
        return found[:, self.floating]

    def by_column(self, cells: Array) -> Sequence[Array]:
        """One row of cells, cut into its columns."""
        return np.split(cells, self.starts[1:])

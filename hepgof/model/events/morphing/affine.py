"""A scale or an offset of a feature, recognised in a varied sample whose events cannot be paired."""

import numpy as np
from scipy.optimize import minimize_scalar

from hepgof.types import Array

_FEWEST = 40  # events on either side
_SIGNIFICANT = 25  # χ² that the map must explain: 5σ
_EXPLAINED = 0.85  # of the χ² beyond the noise; the rest is learned as a smooth ratio
_BEYOND = 6  # events of one sample beyond all of the other's, from which an end has moved: 2⁻⁶ by chance


def stretched(
    x: Array, weights: Array, varied: Array, varied_weights: Array
) -> tuple[Array, Array, Array] | None:
    """The events `x` moved onto the varied sample's distribution, if scales and offsets do that.

    Returns:
        The moved events, which of them stay within the selection, and which varied events have entered it.
    """
    if min(len(x), len(varied)) < _FEWEST:
        return None
    moved, stay, entered = x.copy(), np.ones(len(x), bool), np.zeros(len(varied), bool)
    for j, (old, new) in enumerate(zip(x.T, varied.T, strict=True)):
        column = _Column(old, weights, new, varied_weights)
        if (found := column.best()) is not None:
            moved[:, j] = found[0] * old + found[1]
            for sign, fixed in zip((-1, 1), column.fixed, strict=True):
                gone, come = sign * moved[:, j] > (sign * new).max(), sign * new > (sign * moved[:, j]).max()
                stay &= ~gone | (not fixed or gone.sum() < _BEYOND)
                entered |= come & (fixed and come.sum() >= _BEYOND)
    return None if np.array_equal(moved, x) else (moved, stay, entered)


class _Column:
    """One feature in both samples. An end that they share is a cut, which no event is expected beyond."""

    def __init__(self, old: Array, weights: Array, new: Array, new_weights: Array) -> None:
        order = np.argsort(old)
        self.old, self.sums = old[order], [np.append(0, (weights[order] ** k).cumsum()) for k in (1, 2)]
        self.fixed = [
            max((sign * old > (sign * new).max()).sum(), (sign * new > (sign * old).max()).sum())
            < _BEYOND * max(len(old) / len(new), len(new) / len(old))
            for sign in (-1, 1)
        ]
        bins = int(np.clip(min(len(old), len(new)) // 15, 4, 100))
        self.edges = np.unique(np.quantile(new, np.linspace(0, 1, bins + 1)))
        self.usable = len(self.edges) > 0.5 * bins and len(np.unique(new[:2000])) > 0.5 * len(new[:2000])
        cell = np.searchsorted(self.edges, new, "right").clip(max=len(self.edges) - 1)
        self.values, self.squares = (np.bincount(cell, new_weights**k, len(self.edges) + 1) for k in (1, 2))
        self.weight = np.abs(weights).mean()

    def best(self) -> tuple[float, float] | None:
        """The factor and the offset, if one of them alone explains how the samples differ."""
        if not self.usable or (before := self.excess(1, 0)) < _SIGNIFICANT:
            return None
        low, middle, high = np.quantile(self.old, [0.16, 0.5, 0.84])
        reach = (high - low) / 2 + abs(np.median(self.edges) - middle)  # of a shift of the median
        best, found = before, None
        for by_factor in (True, False) if abs(middle) > 1e-3 * reach else (False,):

            def terms(step: float, by_factor: bool = by_factor) -> tuple[float, float]:
                return (float(np.exp(step / max(abs(middle), reach))), 0.0) if by_factor else (1.0, step)

            steps = reach * np.sinh(np.linspace(-4, 4, 33)) / np.sinh(4)
            k = int(np.clip(np.argmin([self.excess(*terms(step)) for step in steps]), 1, len(steps) - 2))
            fit = minimize_scalar(
                lambda step: self.excess(*terms(step)),
                bounds=(steps[k - 1], steps[k + 1]),
                options={"xatol": 1e-4 * reach},
            )
            if fit.fun < best - 4 * (
                found is not None
            ):  # a scale is the usual one, so an offset needs 2σ more
                best, found = fit.fun, terms(fit.x)
        noise = 2 * np.sqrt(2 * len(self.edges))
        return found if before - best > _SIGNIFICANT and best - noise < (1 - _EXPLAINED) * before else None

    def excess(self, factor: float, offset: float) -> float:
        """The χ² between the moved nominal and the varied sample, less its degrees of freedom."""
        sources = (self.edges - offset) / factor
        places = np.concatenate([[0], np.searchsorted(self.old, sources), [len(self.old)]])
        values, squares = (np.diff(sums[places]) for sums in self.sums)
        used = np.ones(len(values), bool)
        if self.fixed[0]:
            used[: 1 + np.searchsorted(sources, self.old[0])] = False
        if self.fixed[1]:
            used[np.searchsorted(sources, self.old[-1], "right") :] = False
        if used.sum() < len(used) / 2 or not values[used].sum() > 0:
            return 1e30
        scale = self.values[used].sum() / values[used].sum()
        variances = self.squares + scale**2 * (squares + self.weight**2)
        return float(((self.values - scale * values) ** 2 / variances)[used].sum() - used.sum())

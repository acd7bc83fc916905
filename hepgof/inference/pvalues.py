"""From toys to p-values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from hepgof.types import Array

_TIE = 1e-9  # relative; statistics this close are equal
_FEWEST_TO_FIT = 200  # toys


@dataclass(frozen=True)
class Rank:
    """Where the data stand among the toys."""

    toys: int
    exceeding: int  # toys at least as extreme; failed ones count, which is the cautious choice
    failed: int
    channel: int  # the most extreme one in the data

    @property
    def pvalue(self) -> float:
        """(k + 1) / (n + 1), for k of n toys. It is never 0, and its level holds for any n if the data
        are exchangeable with the toys. Phipson and Smyth, Stat. Appl. Genet. Mol. Biol. 9 (2010) 39.
        """
        return (self.exceeding + 1) / (self.toys + 1)

    @property
    def interval(self) -> tuple[float, float]:
        """The 68% interval for the p-value of endless toys. Clopper and Pearson, Biometrika 26 (1934) 404."""
        k, n = self.exceeding, self.toys
        low = float(special.betaincinv(k, n - k + 1, 0.1587)) if k else 0.0
        high = float(special.betaincinv(k + 1, n - k, 0.8413)) if k < n else 1.0
        return low, max(high, self.pvalue)


def significance(pvalue: float, toys: int | None = None) -> float:
    """The one-sided Z = Φ⁻¹(1 - p). A toy p-value of 1 is taken half a toy lower, so that Z stays finite."""
    return round(float(-special.ndtri(min(pvalue, 1 - 0.5 / (toys + 1)) if toys else pvalue)), 12) + 0.0


def rank(observed: Array, null: Array, shares: Array | None = None) -> Rank:
    """Rank the data's C statistics among the toys' (B, C), with one global p-value for all channels.

    Rows are ranked by Σ sqrt(share / p) over the channels. One small p dominates that sum, and several
    moderate ones add up. The data are treated as one more toy throughout, so the p-value is exact
    however the channels depend on each other. The sum is a generalised mean of p-values, as in Vovk and
    Wang, Biometrika 107 (2020) 791.
    """
    failed = np.isnan(null).any(axis=1)
    rows = np.vstack([observed, null[~failed]])
    channel, combined = 0, rows[:, 0]
    if rows.shape[1] > 1:
        scores = np.column_stack([tail_scores(column) for column in rows.T])
        scores += 0 if shares is None else np.log(shares)
        channel, combined = int(scores[0].argmax()), np.logaddexp.reduce(scores / 2, axis=1)
    exceeding = int((combined[1:] >= less_a_tie(combined[0])).sum())
    return Rank(len(null), exceeding + int(failed.sum()), int(failed.sum()), channel)


def rank_methods(observed: Array, null: Array, columns: Sequence[slice]) -> tuple[Rank, list[Rank]]:
    """The global rank, and each method's own. The global p-value is never below the smallest of theirs."""
    own = [rank(observed[part], null[:, part]) for part in columns]
    if len(own) == 1:
        return own[0], own
    together = rank(observed, null, shares_of(columns))
    return replace(together, exceeding=max(together.exceeding, min(r.exceeding for r in own))), own


def shares_of(columns: Sequence[slice]) -> Array:
    """Each channel's share of the trials factor. Methods count equally, however many channels they have."""
    sizes = np.array([part.stop - part.start for part in columns])
    return np.repeat(1 / sizes / len(sizes), sizes)


def tail_scores(values: Array) -> Array:
    """-log of the share of `values` at or above each, continued beyond the second largest.

    Ranks alone would tie every channel's largest toy, and cap the significance. So the largest gains its
    lead over the next, in units of an exponential tail fitted to those below.
    """
    order = np.argsort(values)
    ordered, count = values[order], len(values)
    scores = np.empty(count)
    scores[order] = np.log(count / (count - np.searchsorted(ordered, less_a_tie(ordered))))
    top = ordered[::-1][: max(10, int(1.5 * np.sqrt(count))) + 1]
    if count > 2 and np.isfinite(top[1]) and top[1] < less_a_tie(top[0]):
        gaps = -np.diff(top[np.isfinite(top) | (top > 0)])
        scale = (gaps[1:] * np.arange(2, len(gaps) + 1)).sum() / max(len(gaps) - 1, 1)
        scores[order[-1]] += gaps[0] / (scale or abs(top[1]) or 1.0)
    return scores


def less_a_tie(values: Array) -> Array:
    """The least values that still count as equal to these."""
    return values * (1 - _TIE * np.sign(values)) - 1e-12


@dataclass(frozen=True)
class ChiSquare:
    """offset + scale × χ²(ndof)."""

    ndof: float
    scale: float = 1.0
    offset: float = 0.0

    def sf(self, statistic: Array | float) -> Array:
        """The chance of a larger value."""
        return special.chdtrc(self.ndof, np.maximum((statistic - self.offset) / self.scale, 0))


def fit_chi_square(null: Array) -> ChiSquare | None:
    """A χ² that describes these toys, in the bulk and in their tail, or None.

    It is the plain χ² with their mean if that fits, and else one with their first three moments
    (Pearson, Biometrika 46 (1959) 364): ndof = 8 / skew². Beyond the largest toy it is an extrapolation.
    """
    null = np.sort(null[np.isfinite(null)])
    if len(null) < _FEWEST_TO_FIT or not (mean := null.mean()) > 0 or not (width := null.std()) > 0:
        return None
    skew = max(float((((null - mean) / width) ** 3).mean()), 2 * width / mean)
    ndof, scale = 8 / skew**2, width * skew / 4
    candidates = ChiSquare(float(mean)), ChiSquare(float(ndof), float(scale), float(mean - ndof * scale))
    return next((curve for curve in candidates if _fits(curve, null)), None)


def _fits(curve: ChiSquare, ordered: Array) -> bool:
    n = len(ordered)
    tails, above = curve.sf(ordered), np.arange(n, 0, -1)
    distance = np.abs(tails - (above - 0.5) / n).max()
    # The chance of the k-th largest toy being as far out as it is, allowing 20% in the tail's probability.
    k = 2 ** np.arange(int(np.log2(n / 10)) + 1)
    chances = special.betainc(k, n - k + 1, np.minimum(1.2 * tails[n - k], 1))
    return bool(distance < max(1.2 / np.sqrt(n), 0.01) and chances.min() > 0.01)

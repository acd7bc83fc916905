"""Tests of the empirical distribution function F against the reference's G."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from scipy import special, stats

from hepgof.classical import limits
from hepgof.errors import HepgofError, suggest
from hepgof.method import Description, Method, Statistic, Values
from hepgof.model.base import Model
from hepgof.model.views.cdf import Cdf, Corners, Distances, Transformed, joint_size
from hepgof.numerics.compiled import compiled
from hepgof.types import Array

MAX_POINTS = 16_384  # 64 toys of that many take 8 MB for each array
_BOOTSTRAPS = ("parametric", "projected", "rotated")
_FEWEST = 20  # events on either side, from which the limiting laws are customarily used


@dataclass(frozen=True)
class EDFTest(Method):
    """What the three tests share. They test the shape alone, of events or of histograms.

    F is the data's distribution function, and G the reference's at the fitted parameters. The textbook nulls
    hold for one continuous feature and no fitted shape; toys need neither condition.

    Args:
        bootstrap: How a model's fitted parameters are allowed for. "parametric" refits every toy.
            "projected" refits none, and takes the directions of the fit out of F - G instead. "rotated" is
            the K-2 rotation of that process, whose null is the same for all models with as many features
            and parameters (Algeri, arXiv:2202.02597).
        points: At how many points F - G is evaluated. One feature with the parametric bootstrap needs none,
            and a histogram has its bins' edges.
    """

    supremum: ClassVar[bool] = False  # it is the largest distance, and not an integral over G

    _: KW_ONLY
    bootstrap: Literal["parametric", "projected", "rotated"] = "parametric"
    points: int = 1024

    def __post_init__(self) -> None:
        if self.bootstrap not in _BOOTSTRAPS:
            raise HepgofError(
                f"there is no bootstrap {self.bootstrap!r}; {suggest(str(self.bootstrap), _BOOTSTRAPS)}"
            )
        if not (isinstance(self.points, int | np.integer) and 1 <= self.points <= MAX_POINTS):
            raise HepgofError(f"points must be a whole number from 1 to {MAX_POINTS:,}, not {self.points!r}")

    def freeze(self, model: Model) -> Statistic:
        cdf, name = model.cdf(), type(self).__name__
        if self.bootstrap != "parametric":
            corners = cdf.projected(self.points, self.supremum, self.bootstrap == "rotated")
            return OnCorners(self, corners, f"{name} {self.bootstrap}")
        if cdf.by_event and cdf.dimension == 1:
            return Exact(self, cdf)
        return OnCorners(self, cdf.corners(self.points, self.supremum), name)

    def reserve(self) -> int:
        return 1

    @abstractmethod
    def exact(self, t: Transformed) -> Array:
        """(B,): the statistic in one dimension."""

    @abstractmethod
    def on_corners(self, d: Distances) -> Array:
        """(B,): the statistic from F - G at corners."""

    @abstractmethod
    def tail(self, statistic: float, t: Transformed) -> float | None:
        """The distribution-free p-value of one sample."""

    def values(self, statistic: Array, size: Array, converged: Array | None = None) -> Values:
        """The statistic, on a scale that does not depend on the sample sizes. An empty toy's is 0."""
        root = np.sqrt(np.where(size > 0, size, 1))[:, None]
        scale = 1 / (root + 0.12 + 0.11 / root) if self.supremum else 1.0  # JRSS B 32 (1970) 115
        return Values(np.where(size > 0, statistic, 0)[:, None], scale=scale, converged=converged)


@dataclass(frozen=True)
class KolmogorovSmirnov(EDFTest):
    """D = sup |F - G|.

    Kolmogorov, Giorn. Ist. Ital. Attuari 4 (1933) 83; against events, Smirnov's two-sample form. At corners
    or at a histogram's edges it is a lower bound on that supremum.
    """

    supremum: ClassVar[bool] = True

    def exact(self, t: Transformed) -> Array:
        return _largest_distance(t.lower, t.upper, t.counts)

    def on_corners(self, d: Distances) -> Array:
        return np.abs(d.difference).max(axis=1)

    def tail(self, statistic: float, t: Transformed) -> float | None:
        if np.isfinite(t.size[0]) and min(t.counts[0], t.size[0]) < _FEWEST:
            return None
        return float(stats.kstwo.sf(statistic, round(joint_size(t.counts, t.size)[0])))


@dataclass(frozen=True)
class CramerVonMises(EDFTest):
    """W² = n ∫ (F - G)² dG; against events, Anderson's two-sample form.

    That has n m / (n + m) for n, and the pooled distribution in the integral: Ann. Math. Statist. 33 (1962)
    1148. In bins it is the sum of Choulakian, Lockhart and Stephens, Canad. J. Statist. 22 (1994) 125.
    """

    def exact(self, t: Transformed) -> Array:
        n = np.maximum(t.counts, 1)
        share = 1 / (1 + n / t.size)
        return share * ((t.spread() - _midpoints(t)) ** 2).sum(axis=1, where=t.mask) + (2 - share) / (12 * n)

    def on_corners(self, d: Distances) -> Array:
        return d.size * (d.weights * d.difference**2).mean(axis=1)

    def tail(self, statistic: float, t: Transformed) -> float | None:
        if min(t.counts[0], t.size[0]) < _FEWEST:
            return None
        limit = limits.cramer_von_mises_tail(statistic)
        if np.isfinite(t.size[0]) or limit < 1e-3:  # scipy's correction for finite n fails far in the tail
            return limit
        return float(stats.cramervonmises(t.upper[0], lambda u: u).pvalue)


@dataclass(frozen=True)
class AndersonDarling(EDFTest):
    """A² = n ∫ (F - G)² / [G (1 - G)] dG; against events, Pettitt's two-sample form.

    Anderson and Darling, Ann. Math. Statist. 23 (1952) 193; Pettitt, Biometrika 63 (1976) 161. At corners
    and in bins the weight is at most n.

    A fitted normal has the likeliest width. scipy divides by n - 1, so its A² differs a little.
    """

    def exact(self, t: Transformed) -> Array:
        n = np.maximum(t.counts, 1)
        if not np.isinf(t.size).all():
            return _pettitt(t, n, t.spread())
        u, rest = t.tails()
        odd, logs = 2 * np.arange(u.shape[1]) + 1.0, np.log(rest, out=rest)
        above = logs @ odd / n - 2 * (logs @ np.ones_like(odd))
        return above - np.log(u, out=logs) @ odd / n - n

    def on_corners(self, d: Distances) -> Array:
        # Where less than one event is expected, one event would otherwise decide the integral.
        floor = 1 / np.maximum(d.size, 4)[:, None]
        return d.size * (d.weights * d.difference**2 / np.maximum(d.variance, floor)).mean(axis=1)

    def tail(self, statistic: float, t: Transformed) -> float | None:
        return limits.anderson_darling_tail(statistic) if min(t.counts[0], t.size[0]) >= _FEWEST else None


class Exact(Statistic):
    """One feature, through the probability integral transform."""

    tests_rate = False

    def __init__(self, method: EDFTest, cdf: Cdf) -> None:
        self.method, self.cdf = method, cdf
        self.channels, self.batch_size = (type(method).__name__,), cdf.batch_size

    def __call__(self, batch: Any) -> Values:
        t = self.cdf.transform(batch)
        return self.method.values(self.method.exact(t), joint_size(t.counts, t.size), t.converged)

    def describe(self, batch: Any, values: Values) -> list[Description]:
        t, free = self.cdf.transform(batch), self.cdf.distribution_free
        if not t.counts[0]:
            return [Description()]
        distances = t.spread()[0] - _midpoints(t)[0]
        farthest = np.abs(distances).argmax()
        details = {"location": float(t.x[0, farthest]), "sign": -int(np.sign(distances[farthest]))}
        pvalue = self.method.tail(float(values.statistic[0, 0]), t) if free and t.continuous else None
        return [Description(asymptotic_pvalue=pvalue, details=details)]


class OnCorners(Statistic):
    """Several features, a histogram or a projected process, at fixed corners."""

    tests_rate = False

    def __init__(self, method: EDFTest, corners: Corners, name: str) -> None:
        self.method, self.corners, self.channels, self.batch_size = (
            method,
            corners,
            (name,),
            corners.batch_size,
        )

    def __call__(self, batch: Any) -> Values:
        d = self.corners(batch)
        return self.method.values(self.method.on_corners(d), d.size, d.converged)

    def describe(self, batch: Any, values: Values) -> list[Description]:
        difference = self.corners(batch).difference[0]
        k = int(np.abs(difference).argmax())
        if (location := self.corners.location(k)) is None:
            return [Description()]
        return [Description(details={"location": location, "sign": int(np.sign(difference[k]))})]


@compiled
def _largest_distance(lower: Array, upper: Array, counts: Array) -> Array:
    out = np.zeros(len(counts))
    for b, count in enumerate(counts):
        step, below, above, check = 1 / max(count, 1), 0.0, 0.0, 0.0
        for i in range(count):
            below = max(below, lower[b, i] - i * step)
            above = max(above, (i + 1) * step - upper[b, i])
            check += upper[b, i]
        out[b] = max(below, above) + 0 * check  # a failed toy stays NaN
    return out


def _midpoints(t: Transformed) -> Array:
    """(B or 1, n): F halfway up its step at each event."""
    counts = t.counts[:1] if t.mask is True else t.counts
    return (np.arange(t.x.shape[1]) + 0.5) / np.maximum(counts, 1)[:, None]


def _pettitt(t: Transformed, n: Array, u: Array) -> Array:
    """The sum over all N pooled events, from the data's ranks alone: each log becomes a harmonic sum."""
    before, total = np.arange(u.shape[1]), (n + t.size)[:, None]
    ranks = np.where(t.mask, t.size[:, None] * u + before + 1, 1)
    whole = special.digamma(total)
    terms = (2 * before + 1) * (whole - special.digamma(ranks))
    terms += (2 * (n[:, None] - before) - 1) * (whole - special.digamma(total + 1 - ranks))
    return (terms.sum(axis=1, where=t.mask) / n - n * (1 - 1 / total[:, 0])) * total[:, 0] / t.size

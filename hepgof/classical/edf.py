"""Tests of the empirical distribution function F against the reference's G."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from scipy import special, stats

from hepgof.classical import limits
from hepgof.classical.toy_weights import most_toys, require_events, reshapes
from hepgof.classical.transform import Transform, Transformed
from hepgof.errors import HepgofError, suggest
from hepgof.method import Description, Method, Statistic, Values
from hepgof.model.base import Model
from hepgof.model.density.batch import DensityBatch
from hepgof.numerics.compiled import compiled
from hepgof.types import Array

MAX_POINTS = 16_384
_BOOTSTRAPS = ("parametric", "projected", "rotated")
_FEWEST = 20  # events on either side, for a limiting law
_TINY = np.finfo(float).tiny


@dataclass(frozen=True)
class EDFTest(Method):
    """What the three tests share. They test the shape alone.

    Args:
        bootstrap: How a model's fitted parameters are allowed for. "parametric" refits every toy.
            "projected" refits none, and takes the directions of the fit out of F - G instead. "rotated" is
            the K-2 rotation of that process, whose null is the same for all models with as many features
            and parameters (Algeri, arXiv:2202.02597).
        points: At how many points F - G is evaluated. One feature with the parametric bootstrap needs none.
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
        require_events(model, self)
        frozen: Any = model
        if self.bootstrap != "parametric":
            from hepgof.classical.rotation import Projected

            return Projected(self, frozen)
        if len(frozen.features if model.reference.kind == "events" else frozen.labels) == 1:
            return Exact(self, frozen)
        from hepgof.classical.process import AgainstEvents, AgainstLaw

        return (AgainstEvents if model.reference.kind == "events" else AgainstLaw)(self, frozen)

    def reserve(self) -> int:
        return 1

    @abstractmethod
    def exact(self, t: Transformed, batch: Any) -> Array:
        """(B,): the statistic in one dimension."""

    @abstractmethod
    def on_points(self, difference: Array, variance: Array, weights: Array | float, size: Array) -> Array:
        """(B,): the statistic from F - G at (B, M) points.

        Args:
            variance: G (1 - G) there.
            weights: Of the points in an integral over G, with a mean of 1.
            size: (B,): n m / (n + m), for n data events and m effective ones in the reference.
        """

    @abstractmethod
    def tail(self, statistic: float, t: Transformed) -> float | None:
        """The distribution-free p-value of one sample."""

    def values(self, statistic: Array, size: Array, converged: Array | None = None) -> Values:
        """The statistic, on a scale that does not depend on the sample sizes. An empty toy's is 0."""
        root = np.sqrt(np.where(size > 0, size, 1))[:, None]
        scale = 1 / (root + 0.12 + 0.11 / root) if self.supremum else 1.0  # Stephens, 1970
        return Values(np.where(size > 0, statistic, 0)[:, None], scale=scale, converged=converged)


@dataclass(frozen=True)
class KolmogorovSmirnov(EDFTest):
    """D = sup |F - G|."""

    supremum: ClassVar[bool] = True

    def exact(self, t: Transformed, batch: Any) -> Array:
        return _largest_distance(t.lower, t.upper, t.counts)

    def on_points(self, difference: Array, variance: Array, weights: Array | float, size: Array) -> Array:
        return np.abs(difference).max(axis=1)

    def tail(self, statistic: float, t: Transformed) -> float | None:
        if np.isfinite(t.size[0]) and min(t.counts[0], t.size[0]) < _FEWEST:
            return None
        return float(stats.kstwo.sf(statistic, round(joint_size(t.counts, t.size)[0])))


@dataclass(frozen=True)
class CramerVonMises(EDFTest):
    """W² = n ∫ (F - G)² dG; against events, Anderson's two-sample form."""

    def exact(self, t: Transformed, batch: Any) -> Array:
        n = np.maximum(t.counts, 1)
        share = 1 / (1 + n / t.size)
        return share * ((t.spread() - _midpoints(t)) ** 2).sum(axis=1, where=t.mask) + (2 - share) / (12 * n)

    def on_points(self, difference: Array, variance: Array, weights: Array | float, size: Array) -> Array:
        return size * (weights * difference**2).mean(axis=1)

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

    A fitted normal has the likeliest width. scipy divides by n - 1, so its A² differs a little.
    """

    def exact(self, t: Transformed, batch: Any) -> Array:
        n, u = np.maximum(t.counts, 1), t.spread()
        if not isinstance(batch, DensityBatch):
            return _pettitt(t, n, u)
        rest = 1 - u
        if t.mask is not True:
            u, rest = np.where(t.mask, u, 1), np.where(t.mask, rest, 1)
        if u.size:
            u = _resolve_ends(u, rest, t, batch)
        odd, logs = 2 * np.arange(u.shape[1]) + 1.0, np.log(rest, out=rest)
        above = logs @ odd / n - 2 * (logs @ np.ones_like(odd))
        return above - np.log(u, out=logs) @ odd / n - n

    def on_points(self, difference: Array, variance: Array, weights: Array | float, size: Array) -> Array:
        # Where less than one event is expected, one event would otherwise decide the integral.
        floor = 1 / np.maximum(size, 4)[:, None]
        return size * (weights * difference**2 / np.maximum(variance, floor)).mean(axis=1)

    def tail(self, statistic: float, t: Transformed) -> float | None:
        return limits.anderson_darling_tail(statistic) if min(t.counts[0], t.size[0]) >= _FEWEST else None


class Exact(Statistic):
    """One feature, through the probability integral transform."""

    tests_rate = False

    def __init__(self, method: EDFTest, model: Any) -> None:
        self.method, self.transform = method, Transform(model)
        self.channels, self.batch_size = (type(method).__name__,), most_toys(model)

    def __call__(self, batch: Any) -> Values:
        t = self.transform(batch)
        return self.method.values(self.method.exact(t, batch), joint_size(t.counts, t.size), t.converged)

    def describe(self, batch: Any, values: Values) -> list[Description]:
        t, model = self.transform(batch), batch.model
        if not t.counts[0]:
            return [Description()]
        if isinstance(batch, DensityBatch):
            free = not model.morphing.shaping.any()
        else:
            free = np.ptp(model.pool.weights) == 0 and not reshapes(model)
        distances = t.spread()[0] - _midpoints(t)[0]
        farthest = np.abs(distances).argmax()
        details = {"location": float(t.x[0, farthest]), "sign": -int(np.sign(distances[farthest]))}
        pvalue = self.method.tail(float(values.statistic[0, 0]), t) if free and t.continuous else None
        return [Description(asymptotic_pvalue=pvalue, details=details)]


def joint_size(counts: Array, size: Array | float) -> Array:
    """n m / (n + m): the variance of F - G is G (1 - G) over this."""
    return counts / (1 + counts / size)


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


def _resolve_ends(u: Array, rest: Array, t: Transformed, batch: DensityBatch) -> Array:
    """Make G and 1 - G positive; `rest`, which is 1 - G, changes in place.

    Far in the upper tail 1 - G comes from the law itself. An event on or beyond an end of the support, where
    a fit or rounding can put one, counts as lying halfway between that end and the next event.
    """
    law, last = batch.model.morphing.law, rest[np.arange(len(u)), t.counts - 1]
    toys = np.flatnonzero((u[:, 0] <= 0) | (last < 1e-9))
    if not len(toys):
        return u
    u, far = u.copy(), np.flatnonzero(last < 1e-9)
    with np.errstate(all="ignore"):
        if len(far) and t.continuous:
            precise = law.sf(t.x[far], batch.shape[far % len(batch.shape)])
            rest[far] = np.where(rest[far] < 1e-9, precise, rest[far])
        ends = law.ppf(np.array([0.0, 1.0]), batch.shape[0])
    for side, end in zip((u, rest), ends, strict=True):
        part = side[toys]
        zero = part <= (1e-15 if np.isfinite(end) and side is rest else 0)
        nearest = np.minimum(np.where(zero, 1, part).min(axis=1), 1 / np.maximum(t.counts[toys], 1))
        side[toys] = np.where(zero, nearest[:, None] / 2 if np.isfinite(end) else _TINY, part)
    return u

"""The families of one variable in scipy.stats."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats

from hepgof.distributions.distribution import Distribution, Parameters, columns
from hepgof.distributions.integrated import Integrated
from hepgof.distributions.starts import starting_values
from hepgof.lazy import DropsCaches
from hepgof.types import Array

# These have a distribution function of their own, which takes an integral or a long sum for each value.
_INTEGRATING = ("genhyperbolic", "geninvgauss", "ksone", "kstwo", "levy_stable", "studentized_range")
_FEW = 4  # values, such as the ends of a box, whose integrals cost less than a table
_TABULATED_TAIL = 1e-12  # below this, 1 - q has lost most of its digits
_MOST_TABLES = 16  # of about 20 kB; every toy's fit makes another
_MOST_COUNTS = 2**22  # values whose probabilities are listed at once: 32 MB


class Family(Distribution):
    """A univariate family of scipy.stats. Its parameters are the shapes, loc and, if continuous, scale."""

    def __init__(self, family: Any) -> None:
        self.family, self.discrete = family, isinstance(family, stats.rv_discrete)
        shapes = [name.strip() for name in (family.shapes or "").split(",") if name.strip()]
        self.names = (*shapes, "loc") if self.discrete else (*shapes, "loc", "scale")
        known = family._shape_info() if shapes and hasattr(family, "_shape_info") else []
        self.whole = {info.name for info in known if info.integrality} | ({"loc"} if self.discrete else set())
        self.whole -= {"n"} if family.name == "nbinom" else set()  # any positive n is a gamma-Poisson law
        domains = {info.name: info.endpoints for info in known} | {"scale": (0, np.inf)}
        self.low, self.high = np.array([domains.get(name, (-np.inf, np.inf)) for name in self.names], float).T

    def log_density(self, x: Array, p: Array) -> Array:
        return (self.family.logpmf if self.discrete else self.family.logpdf)(x[..., 0], *_arguments(p))

    def sample(self, rng: np.random.Generator, n: int, p: Array) -> Array:
        values = [
            int(value) if name in self.whole else value for name, value in zip(self.names, p, strict=True)
        ]
        return self.family.rvs(*values, size=(n, 1), random_state=rng).astype(np.float64)

    def cdf(self, x: Array, p: Array) -> Array:
        return self.family.cdf(x, *_arguments(p))

    def sf(self, x: Array, p: Array) -> Array:
        return self.family.sf(x, *_arguments(p))

    def ppf(self, q: Array, p: Array) -> Array:
        return self.family.ppf(q, *p)

    def isf(self, q: Array, p: Array) -> Array:
        """The quantiles from above, which keep their precision in the upper tail."""
        return self.family.isf(q, *p)

    def support(self, p: Array) -> Array:
        return np.array(self.family.support(*p), float)

    def guess(self, x: Array, parameters: Parameters) -> Array:
        return starting_values(self, x[:, 0], parameters)


class SlowFamily(Family, DropsCaches):
    """A continuous family whose quantiles scipy finds by a root search each. They come from a table here.

    So does the distribution function where it takes an integral each.
    """

    def __init__(self, family: Any) -> None:
        super().__init__(family)
        self._integrates = _inherits(family, "_cdf") or family.name in _INTEGRATING

    def sample(self, rng: np.random.Generator, n: int, p: Array) -> Array:
        if _inherits(self.family, "_rvs"):
            return self.ppf(rng.random(n), p)[:, None]
        return super().sample(rng, n, p)

    def cdf(self, x: Array, p: Array) -> Array:
        if not self._integrates:
            return super().cdf(x, p)
        if len(p) > 1:
            return np.vstack([self.cdf(x[b % len(x)][None], p[b][None]) for b in range(len(p))])
        if x.shape[1] < _FEW or (table := self._table(p[0])) is None:
            return super().cdf(x, p)
        return table.cdf((x - p[0, -2]) / p[0, -1])

    def sf(self, x: Array, p: Array) -> Array:
        return 1 - self.cdf(x, p) if self._integrates else super().sf(x, p)

    def ppf(self, q: Array, p: Array) -> Array:
        if (table := self._table(p)) is None:
            return super().ppf(q, p)
        low, high = self.support(p)
        return np.where(q <= 0, low, np.where(q >= 1, high, p[-2] + p[-1] * table.ppf(q)))

    def isf(self, q: Array, p: Array) -> Array:
        return self.ppf(1 - q, p) if np.min(q, initial=1) > _TABULATED_TAIL else super().isf(q, p)

    def _table(self, p: Array) -> Integrated | None:
        if (shapes := tuple(p[:-2])) not in self._tables:
            if len(self._tables) >= _MOST_TABLES:
                self._tables.clear()
            self._tables[shapes] = Integrated.of(
                lambda z: self.family.pdf(z, *shapes), *self.family.support(*shapes)
            )
        return self._tables[shapes]

    @cached_property
    def _tables(self) -> dict[tuple[float, ...], Integrated | None]:
        return {}


class SlowCounts(Family):
    """A discrete family whose distribution function or quantiles take scipy a sum or a search each."""

    def sample(self, rng: np.random.Generator, n: int, p: Array) -> Array:
        if _inherits(self.family, "_rvs"):
            return self.ppf(rng.random(n), p)[:, None]
        return super().sample(rng, n, p)

    def cdf(self, x: Array, p: Array) -> Array:
        rows = []
        for b in range(max(len(x), len(p))):
            values, places = np.unique(np.floor(x[b % len(x)]), return_inverse=True)
            rows.append(self.family.cdf(values, *p[b % len(p)])[places])
        return np.array(rows)

    def sf(self, x: Array, p: Array) -> Array:
        return 1 - self.cdf(x, p)

    def ppf(self, q: Array, p: Array) -> Array:
        low, high = super().ppf(np.array([np.min(q, initial=0.5), np.max(q, initial=0.5)]), p)
        if not high - low < _MOST_COUNTS:
            return super().ppf(q, p)
        values = np.arange(low, high + 1)
        below = self.family.cdf(low - 1, *p) + self.family.pmf(values, *p).cumsum()
        return values[np.searchsorted(below[:-1], q)]


class Truncated(Distribution):
    """A one-dimensional law, seen only between two bounds."""

    def __init__(self, law: Distribution, box: Array) -> None:
        self.law, self.box = law, box
        self.names, self.low, self.high, self.discrete = law.names, law.low, law.high, law.discrete
        self._ends = np.array([[law.just_below(box[0]), box[1]]])

    def _mass(self, start: Array, stop: Array, p: Array) -> Array:
        """The mass between two values, from the tail that keeps its precision."""
        law = self.law
        below = law.cdf(start, p)
        return np.where(below > 0.5, law.sf(start, p) - law.sf(stop, p), law.cdf(stop, p) - below)

    def _inside(self, p: Array) -> Array:
        return self._mass(self._ends[:, :1], self._ends[:, 1:], p)

    def log_density(self, x: Array, p: Array) -> Array:
        inside = self._inside(p)
        return self.law.log_density(x, p) - np.log(np.where(inside > 0, inside, np.nan))

    def sample(self, rng: np.random.Generator, n: int, p: Array) -> Array:
        return self.ppf(rng.random(n), p)[:, None]

    def cdf(self, x: Array, p: Array) -> Array:
        return self._mass(self._ends[:, :1], x.clip(*self._ends[0]), p) / self._inside(p)

    def ppf(self, q: Array, p: Array) -> Array:
        below, above = self.law.cdf(self._ends, p[None])[0], self.law.sf(self._ends, p[None])[0]
        if below[0] > 0.5 and isinstance(self.law, Family):
            return self.law.isf(above[0] - q * (above[0] - above[1]), p).clip(*self.box)
        return self.law.ppf(below[0] + q * (below[1] - below[0]), p).clip(*self.box)

    def support(self, p: Array) -> Array:
        return self.law.support(p).clip(*self.box)

    def guess(self, x: Array, parameters: Parameters) -> Array:
        return starting_values(self, x[:, 0], parameters)


def general_law(family: Any) -> Family:
    """The law of a family without closed forms here, with tables for what scipy would take too long over."""
    if family.name == "vonmises":  # whose distribution function goes on rising with each turn
        family = stats.vonmises_line
    if not (_inherits(family, "_ppf") or family.name in _INTEGRATING):
        return Family(family)
    return SlowCounts(family) if isinstance(family, stats.rv_discrete) else SlowFamily(family)


def _inherits(family: Any, method: str) -> bool:
    """Whether it leaves one of scipy's documented hooks to the general, numerical version."""
    base = stats.rv_discrete if isinstance(family, stats.rv_discrete) else stats.rv_continuous
    return getattr(type(family), method) is getattr(base, method)


def _arguments(p: Array) -> Array:
    """One set of values goes as scalars, since some families mistake a (1, 1) array."""
    return p[0] if len(p) == 1 else columns(p)

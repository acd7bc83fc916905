"""A law whose shape and yield follow the free parameters and the nuisances."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from hepgof.distributions.distribution import Distribution, Mask, Parameters
from hepgof.distributions.family import Family, Truncated
from hepgof.distributions.parametric import Parametric
from hepgof.errors import HepgofError
from hepgof.inputs.nuisance import Nuisance
from hepgof.types import Array

FLOOR = -1e4  # the log density of an impossible event in a fit: that of a normal's event at 140σ
_REACH = 3.0  # sigmas, within which a second minimum can compete with the first


@dataclass(frozen=True, eq=False)
class Morphing:
    """Maps the model's K parameters, of which the free ones come first, to the law's P and to the yield.

    A nuisance moves the law's parameters along the parabola through their down, nominal and up values: in
    the logarithm for a parameter with one limit, such as a scale, and in the logit for one with two.
    """

    law: Distribution
    parameters: Parameters
    linear: Array  # (K, P)
    quadratic: Array  # (K, P)
    norms: Array  # (K,)
    extended: bool

    @classmethod
    def of(cls, source: Parametric, nuisances: tuple[Nuisance, ...], names: tuple[str, ...]) -> "Morphing":
        """The effect of the nuisances, which are among the parameters `names`."""
        law, nominal = source.law, source.parameters
        linear, quadratic = np.zeros((2, len(names), len(law.names)))
        norms = np.zeros(len(names))
        for nuisance in nuisances:
            k = names.index(nuisance.name)
            if nuisance.processes is not None:
                raise HepgofError(f"nuisance {nuisance.name!r} names processes, but a distribution has none")
            norms[k] += nuisance.norm or 0
            if nuisance.has_shape:
                up, down = (_step(source, varied, nuisance.name) for varied in (nuisance.up, nuisance.down))
                up, down = up - down * (nuisance.up is None), down - up * (nuisance.down is None)
                linear[k] += (up - down) / (2 * nuisance.at)
                quadratic[k] += (up + down) / (2 * nuisance.at**2)
        return cls(law.adapted(nominal.values), nominal, linear, quadratic, norms, source.extended)

    @cached_property
    def free(self) -> int:
        """How many of the law's parameters are free."""
        return int(self.parameters.free.sum())

    @cached_property
    def shifted(self) -> Array:
        """(P,): which of the law's parameters a nuisance moves."""
        return (self.linear != 0).any(axis=0) | (self.quadratic != 0).any(axis=0)

    @cached_property
    def shaping(self) -> Array:
        """(K,): which of the model's parameters change the shape."""
        return (np.arange(len(self.norms)) < self.free) | self.linear.any(axis=1) | self.quadratic.any(axis=1)

    @cached_property
    def moves_poles(self) -> bool:
        """Whether the fit moves a place where a family of scipy can have a pole: loc, or a finite end."""
        if not isinstance(self.law, Family | Truncated) or self.law.discrete or not self.law.names:
            return False
        loc, scale = (self.parameters.free | self.shifted)[-2:]
        bounded = np.isfinite(self.law.support(self.parameters.values)).all()
        return bool((loc or scale) if bounded else loc and len(self.law.names) > 2)

    @cached_property
    def folds(self) -> list[tuple[int, float]]:
        """Each nuisance whose effect turns back within reach, as when up and down are alike, and where."""
        within = np.abs(self.linear) < 2 * _REACH * np.abs(self.quadratic)
        return [
            (int(k), float(np.mean(-self.linear[k, within[k]] / (2 * self.quadratic[k, within[k]]))))
            for k in np.flatnonzero(within.any(axis=1))
        ]

    @cached_property
    def limits(self) -> tuple[Array, Array]:
        """The lower and upper limits of the model's parameters."""
        free, rest = self.parameters.free, np.full(len(self.norms) - self.free, np.inf)
        return np.append(self.parameters.low[free], -rest), np.append(self.parameters.high[free], rest)

    def adapted(self, at: Array) -> "Morphing":
        """The same, with the law's tables made for these values."""
        return replace(self, law=self.law.adapted(self.shape(at[None])[0]))

    def shape(self, theta: Array) -> Array:
        """(B, K) to the law's (B, P)."""
        p = self.parameters.values[None].repeat(len(theta), axis=0)
        p[:, self.parameters.free] = theta[:, : self.free]
        for j in self.shifted.nonzero()[0]:
            step = theta @ self.linear[:, j] + theta**2 @ self.quadratic[:, j]
            ends = self.law.low[j], self.law.high[j]
            p[:, j] = _bounded(_unbounded(p[:, j], *ends) + step, *ends)
        return p

    def rate(self, theta: Array) -> Array:
        """(B,): the factor on the stated yield, or the yield itself for an extended function."""
        factor = np.exp(theta @ self.norms)
        return factor * self.law.total(self.shape(theta)) if self.extended else factor

    @np.errstate(all="ignore")
    def log_density(self, x: Array, theta: Array) -> Array:
        """(B, n), never below `FLOOR`."""
        return np.maximum(self.law.log_density(x, self.shape(theta)), FLOOR)

    @np.errstate(all="ignore")
    def closed_form(self, x: Array, mask: Mask, at: Array) -> Array | None:
        """(B, P): the law's fitted values, where they need no search. Toys too small to fit keep `at`."""
        fallback, parameters = self.shape(at[None]), self.parameters
        if self.shifted.any() or (self.extended and self.free):
            return None
        if not self.free or not x.shape[1]:
            return fallback
        if (parameters.low > self.law.low).any() or (parameters.high < self.law.high).any():
            return None
        fitted = self.law.estimate(x, mask, parameters.values, parameters.free)
        if fitted is None:
            return None
        for j in np.flatnonzero(parameters.free):
            fitted[~((fitted[:, j] > parameters.low[j]) & (fitted[:, j] < parameters.high[j]))] = fallback
        return fitted


def _step(nominal: Parametric, varied: object, name: str) -> Array:
    """How far a varied distribution's parameters are from the nominal's."""
    law, values = nominal.law, nominal.parameters.values
    if varied is None:
        return np.zeros(len(values))
    other = Parametric.of(varied)
    if _family(other) != _family(nominal) or not law.names:
        raise HepgofError(
            f"nuisance {name!r}: up and down must be the nominal's family or function with other parameter "
            "values; for any other change, give simulated events as the reference"
        )
    order = [other.law.names.index(key) for key in law.names]
    ends, moved = other.parameters.values[order], ~other.parameters.free[order] & ~nominal.parameters.free
    steps = np.zeros(len(values))
    for j in np.flatnonzero(moved & (ends != values)):
        with np.errstate(all="ignore"):
            steps[j] = np.diff(_unbounded(np.array([values[j], ends[j]]), law.low[j], law.high[j]))[0]
        if not np.isfinite(steps[j]) or (law.discrete and law.names[j] in ("loc", "n")):
            raise HepgofError(f"nuisance {name!r} cannot move {law.names[j]!r} from {values[j]} to {ends[j]}")
    return steps


def _family(source: Parametric) -> object:
    law = getattr(source.law, "law", source.law)
    function = source.model if hasattr(law, "function") else None
    return type(law), type(getattr(law, "family", None)), function, sorted(law.names)


def _unbounded(value: Array, low: float, high: float) -> Array:
    if np.isfinite(low):
        return special.logit((value - low) / (high - low)) if np.isfinite(high) else np.log(value - low)
    return value


def _bounded(value: Array, low: float, high: float) -> Array:
    if np.isfinite(low):
        return low + ((high - low) * special.expit(value) if np.isfinite(high) else np.exp(value))
    return value

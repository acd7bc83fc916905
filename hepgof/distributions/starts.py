"""Starting values for the fit of a family of one variable, whatever its shape and the data's units."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import special

from hepgof.distributions.distribution import Distribution, Parameters
from hepgof.types import Array

_QUANTILES = 100  # of the data, which stand for all of them
_MEMBERS = 15  # of the population for each free parameter, as in scipy's differential evolution
_RUNS = 3  # of the search, where free shapes can give several maxima
_GENERATIONS = 120  # four parameters take about 60
_AGREED = 0.1  # the population's spread in the loss, at which the local fit takes over
_SHAPE_RANGE = 6.0  # in the logarithm. Beyond e⁶, some of scipy's densities lose all their digits.
_IMPOSSIBLE = 1e3  # the loss of one event outside the support


@np.errstate(all="ignore")
def starting_values(law: Distribution, x: Array, parameters: Parameters) -> Array:
    """(P,): near the greatest likelihood of the events `x`, by differential evolution.

    Each member of a population moves towards the best and along the difference of two others, and stays if it
    is better there. A local fit from default values would lose a Crystal Ball's tail, for one.
    """
    space, rng = _Space.of(law, x, parameters, _QUANTILES), np.random.default_rng(0)
    runs = _RUNS if (space.shapes & parameters.free).any() else 1
    found = np.array([_evolved(space, rng, run, runs) for run in range(runs)])
    return space.values(found)[_Space.of(law, x, parameters, 20 * _QUANTILES).loss(found).argmin()]


def _evolved(space: "_Space", rng: np.random.Generator, run: int, runs: int) -> Array:
    """The best member. Each run starts in its own part of the first free shape's range."""
    free = space.parameters.free
    size = _MEMBERS * int(free.sum())
    members = rng.uniform(-1, 1, (8 * size, len(free))) * np.where(space.shapes, 0.7 * _SHAPE_RANGE, 4)
    members *= rng.choice([0.3, 1], (len(members), 1))
    for k in np.flatnonzero(space.shapes & free)[:1]:
        members[:, k] = 0.7 * _SHAPE_RANGE * (2 * (run + rng.random(len(members))) / runs - 1)
    losses = space.loss(members)
    best = np.argsort(losses)[:size]
    members, losses = members[best], losses[best]
    for _ in range(_GENERATIONS):
        order = np.argsort(losses)
        if losses[order[3 * size // 4]] - losses[order[0]] < _AGREED:
            break
        leaders, (a, b) = members[rng.choice(order[: size // 4], size)], rng.integers(size, size=(2, size))
        trials = members + rng.uniform(0.4, 1, (size, 1)) * (leaders - members + members[a] - members[b])
        trials[:, space.shapes] = trials[:, space.shapes].clip(-space.reach, space.reach)
        found = space.loss(trials)
        better = found < losses
        members[better], losses[better] = trials[better], found[better]
    return members[losses.argmin()]


@dataclass(frozen=True, eq=False)
class _Space:
    """Coordinates of order 1 for the parameters: logarithms of shapes, loc and scale in the data's units."""

    law: Distribution
    parameters: Parameters
    events: Array  # the quantiles, then the smallest and the largest
    middle: float
    width: float
    shapes: Array
    reach: float  # of the shapes' coordinates

    @classmethod
    def of(cls, law: Distribution, x: Array, parameters: Parameters, quantiles: int) -> "_Space":
        count = min(len(x), quantiles)
        events = np.quantile(x, np.append((np.arange(count) + 0.5) / count, [0, 1]), method="inverted_cdf")
        low, middle, high = np.quantile(x, [0.16, 0.5, 0.84])
        shapes = ~np.isin(law.names, ["loc", "scale"])
        # Unless a scale is free, the shapes must carry the data's units.
        units = 0 if not law.discrete and parameters.free[-1] else np.abs(np.log(np.abs(middle) or 1))
        return cls(
            law, parameters, events, middle, (high - low) / 2 or np.ptp(x) or 1, shapes, _SHAPE_RANGE + units
        )

    def values(self, members: Array) -> Array:
        parameters, p = self.parameters, np.empty_like(members)
        for k, (name, u) in enumerate(zip(self.law.names, members.T, strict=True)):
            low, high = parameters.low[k], parameters.high[k]
            if np.isfinite(high - low):
                p[:, k] = low + (high - low) * special.expit(u)
            elif name == "loc":
                p[:, k] = self.middle + self.width * np.sinh(u)
            elif name == "scale":
                p[:, k] = self.width * np.exp(u)
            elif np.isfinite(low) or np.isfinite(high):
                p[:, k] = low + np.exp(u) if np.isfinite(low) else high - np.exp(u)
            else:
                p[:, k] = np.sinh(u)
        return np.where(parameters.free, p.clip(parameters.low, parameters.high), parameters.values)

    def loss(self, members: Array) -> Array:
        """The outermost events must be possible, but gain nothing from a pole at the end of the support."""
        logs = np.full((len(members), len(self.events)), np.nan)
        with suppress(ArithmeticError):  # a few of scipy's densities overflow in C
            logs = self.law.log_density(self.events[None, :, None], self.values(members))
        logs = np.where(np.isfinite(logs), logs, -_IMPOSSIBLE).clip(-_IMPOSSIBLE)
        inner = logs[:, :-2]
        return -inner.sum(axis=1) - np.minimum(logs[:, -2:], inner[:, [0, -1]]).sum(axis=1)

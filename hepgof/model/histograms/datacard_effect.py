"""A datacard as an `Effect` that makes its own fits: the toys', the data's, and the interval of r."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hepgof.model.bins.effects import NOTHING
from hepgof.model.bins.solvable import Solvable
from hepgof.model.histograms.datacard_counts import CardCounts, Profile
from hepgof.numerics.bounded import minimise_within
from hepgof.numerics.minimise import Minimum
from hepgof.types import Array

_TIGHT = 1e-8  # in the likelihood's logarithm: 1e-4 errors from the minimum
_LOOSEST = 1e-3  # for a toy with hundreds of parameters, whose G² has a width above 10
_STARTS = 8  # of the data's fit, since one-sided shape nuisances give several minima
_LOWER = 1e-3  # what another minimum must gain to replace the one that is reached from the nominal
_MOST_ROUNDS = 12
_MOST_CELLS = 2**19  # of all toys in a batch


class CardEffect(Solvable):
    """Combine's expected counts.

    Args:
        bounds: (2, K), for the card's own parameters.
        followed: The parameters that get a profile-likelihood interval, by name.
    """

    def __init__(self, counts: CardCounts, bounds: Array, followed: Mapping[str, int]) -> None:
        self.counts, self.limits, self.followed = counts, bounds, followed
        lowest = [-np.inf] * len(counts.noise.gaussian) + [0.0] * len(counts.noise.counted)
        self.bounds = np.hstack([bounds, [lowest, [np.inf] * len(lowest)]])
        self.batch_size = int(np.clip(_MOST_CELLS // (len(counts.bins) + 20 * counts.own), 8, 1024))
        self._last: tuple[bytes, Array] = (b"", np.empty(0))

    def log_ratio(self, nu: Array) -> Array:
        return np.log(self.counts(nu))

    def slopes(self, nu: Array) -> Array:
        counts = self.counts(nu)
        slopes = np.stack([self.counts.slopes(row) for row in nu])
        slopes /= np.where(counts > NOTHING, counts, np.inf)[:, :, None]
        return slopes

    def solve(
        self, data: Array, base: Array, center: Array, precision: Array, start: Array
    ) -> tuple[Array, Array]:
        own = self.counts.own
        profile = Profile(self.counts, data, base, center, precision[:own])
        starts = np.broadcast_to(start, center.shape)
        tolerance = min(_TIGHT * max(own, 1) ** 2, _LOOSEST)
        found = minimise_within(
            profile, starts[:, :own], self.limits, self._inverse(profile, starts[0]), tolerance
        )
        return profile.solved(found.x)[2], found.converged

    def survey(
        self, data: Array, base: Array, center: Array, precision: Array, start: Array
    ) -> tuple[Array, dict[str, Any]]:
        own = self.counts.own
        data, center = (np.repeat(part, _STARTS, axis=0) for part in (data, center))
        profile = Profile(self.counts, data, base, center, precision[:own])
        start = start.copy()
        start[self.counts.sidebands] += 1  # off the limit, where no event was counted
        widths = np.where(profile.precision > 0, profile.precision, np.inf) ** -0.5
        steps = np.random.default_rng(0).standard_normal((_STARTS // 2, own)) * widths * 0.7
        found = self._settled(profile, start, start[:own] + np.vstack([0 * steps[:1], steps[1:], -steps]))
        nu = profile.solved(found.x, [0])[2][0]
        at_limit = bool((found.x == self.limits).any())
        health: dict[str, Any] = {"converged": bool(found.converged[0]), "at_limit": at_limit}
        health["valid"] = health["converged"] and not at_limit
        intervals = {
            name: self._interval(profile, nu, found.value[0], k) for name, k in self.followed.items()
        }
        return nu, health | {"intervals": intervals}

    def _settled(self, profile: Profile, nu: Array, starts: Array) -> Minimum:
        """The lowest minimum from these starts, sought again with its own Hessian until it stays."""
        before = np.inf
        for _ in range(_MOST_ROUNDS):
            found = self._minimise(profile, starts, self.limits, self._inverse(profile, nu))
            values = np.nan_to_num(found.value, nan=np.inf)
            best = [0 if values[0] <= values.min() + _LOWER else int(values.argmin())]
            starts, nu = found.x[best], profile.solved(found.x[best], [0])[2][0]
            if stays := not values[best[0]] < before - _LOWER:
                break
            before = values[best[0]]
        return Minimum(starts, found.value[best], found.converged[best] & stays)

    def _minimise(self, profile: Profile, starts: Array, bounds: Array, inverse: Array) -> Minimum:
        """Several fits of the data, which are every row of the profile."""
        return minimise_within(lambda nu, _: profile(nu, slice(len(nu))), starts, bounds, inverse, _TIGHT)

    def _interval(self, profile: Profile, nu: Array, least: float, k: int) -> list[float | None]:
        """Where the profiled G² has risen by 1, as distances from the fit; or the limit, or None if never."""
        inverse, signs = self._inverse(profile, nu), np.array([-1.0, 1.0])
        x, along = np.tile(nu[: self.counts.own], (2, 1)), inverse[k] / inverse[k, k]
        conditional = inverse - np.outer(along, inverse[k])
        conditional[k, k] = inverse[k, k]
        room = np.abs(self.limits[:, k] - nu[k])
        inside, outside = np.zeros(2), np.full(2, np.inf)
        distance = np.minimum(np.sqrt(inverse[k, k]), room)
        for _ in range(3 * _MOST_ROUNDS):
            bounds = np.repeat(self.limits[:, None], 2, axis=1)
            bounds[:, :, k] = nu[k] + signs * distance
            starts = x + np.outer(bounds[0, :, k] - x[:, k], along)  # where a parabola has its valley
            found = self._minimise(profile, starts, bounds, conditional)
            sigmas = np.sqrt(2 * np.maximum(np.nan_to_num(found.value - least, nan=np.inf), 0))
            x = np.where((sigmas < 2)[:, None], found.x, x)
            inside, outside = np.where(sigmas < 1, distance, inside), np.where(sigmas < 1, outside, distance)
            done = (np.abs(sigmas - 1) < 3e-4) | (inside == room) | (outside - inside < 3e-4 * inside)
            if done.all():
                break
            guess = distance / np.clip(sigmas, 0.25, 4)
            guess = np.where((inside < guess) & (guess < outside), guess, (inside + outside) / 2)
            distance = np.where(done, distance, np.minimum(guess, room))
        known = done | np.isfinite(outside)
        return [float(end) + 0.0 if sure else None for end, sure in zip(signs * distance, known, strict=True)]

    def _inverse(self, profile: Profile, nu: Array) -> Array:
        """The inverse of the expected Hessian. A free parameter's size stands in for its constraint."""
        key = nu.tobytes() + profile.base.tobytes() + profile.precision.tobytes()
        if (last := self._last)[0] != key:
            hessian = self.counts.information(nu, profile.base)
            diagonal = np.diag(hessian)
            sizes = nu[: len(hessian)] ** 2 + 100 / np.where(diagonal > 1e-12, diagonal, 100)
            hessian += np.diag(np.where(profile.precision > 0, profile.precision, 1 / sizes))
            self._last = last = key, np.linalg.inv(hessian)
        return last[1]

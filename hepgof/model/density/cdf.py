"""A density's own distribution function, at each toy's fit."""

from dataclasses import dataclass

import numpy as np

from hepgof.distributions.distribution import Distribution
from hepgof.model.density.base import Density
from hepgof.model.density.batch import DensityBatch
from hepgof.model.density.corners import DensityCorners
from hepgof.model.density.rotation import Projected
from hepgof.model.views.cdf import Cdf, Corners, Transformed
from hepgof.model.views.orthant_corners import toys_at_once
from hepgof.types import Array

_FAR = 1e-9  # below which 1 - G has lost half of its digits
_ROUNDING = 1e-15  # of a G near 1
_TINY = np.finfo(float).tiny


class DensityCdf(Cdf):
    """G is exact, so the reference's effective size is infinite."""

    def __init__(self, model: Density) -> None:
        self.model, self.dimension, self.batch_size = model, len(model.labels), toys_at_once(model.expected)
        self.distribution_free = not model.morphing.shaping.any()

    def corners(self, count: int, wide: bool) -> Corners:
        return DensityCorners(self.model, count, wide)

    def projected(self, count: int, wide: bool, rotated: bool) -> Corners:
        return Projected(self.model, count, wide, rotated)

    def _transform(self, batch: DensityBatch) -> Transformed:
        law, x = batch.model.morphing.law, batch.x[..., 0]
        if not batch.ordered:
            x = np.sort(x if batch.mask is True else np.where(batch.mask, x, np.inf), axis=1)
        with np.errstate(all="ignore"):
            upper = law.cdf(x, batch.shape)
            lower = law.cdf(law.just_below(x), batch.shape) if law.discrete else upper
        size = np.full(len(batch), np.inf)
        return _Exactly(x, lower, upper, batch.counts, size, batch.converged, law=law, shape=batch.shape)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Exactly(Transformed):
    law: Distribution
    shape: Array  # its parameters in each toy

    def tails(self) -> tuple[Array, Array]:
        """Both are positive. Far in the upper tail 1 - G comes from the distribution itself.

        An event on or beyond an end of the support, where a fit or rounding can put one, counts as lying
        halfway between that end and the next event.
        """
        u, rest = super().tails()
        if not u.size:
            return u, rest
        law, last = self.law, rest[np.arange(len(u)), self.counts - 1]
        toys = np.flatnonzero((u[:, 0] <= 0) | (last < _FAR))
        if not len(toys):
            return u, rest
        u, far = u.copy(), np.flatnonzero(last < _FAR)
        with np.errstate(all="ignore"):
            if len(far) and self.continuous:
                precise = law.sf(self.x[far], self.shape[far % len(self.shape)])
                rest[far] = np.where(rest[far] < _FAR, precise, rest[far])
            ends = law.ppf(np.array([0.0, 1.0]), self.shape[0])
        for side, end in zip((u, rest), ends, strict=True):
            part = side[toys]
            zero = part <= (_ROUNDING if np.isfinite(end) and side is rest else 0)
            nearest = np.minimum(np.where(zero, 1, part).min(axis=1), 1 / np.maximum(self.counts[toys], 1))
            side[toys] = np.where(zero, nearest[:, None] / 2 if np.isfinite(end) else _TINY, part)
        return u, rest

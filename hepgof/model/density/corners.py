"""A density's distribution function at corners, in several features."""

from functools import cached_property

import numpy as np

from hepgof.model.density.base import Density
from hepgof.model.density.batch import DensityBatch
from hepgof.model.views.cdf import Distances
from hepgof.model.views.orthant_corners import OrthantCorners, toys_at_once
from hepgof.numerics.randomness import fixed_stream
from hepgof.types import Array


class DensityCorners(OrthantCorners):
    """G is the distribution's, at each toy's own fit."""

    def __init__(self, model: Density, count: int, wide: bool) -> None:
        super().__init__(model.labels, model.features, count, wide, toys_at_once(model.expected))
        self.model = model

    def __call__(self, batch: DensityBatch) -> Distances:
        predicted, weights = self._predicted(batch), np.ones((1, 1))
        if not self.wide and self.model.morphing.shaping.any():  # wide corners serve no integral
            weights = self.model.quadrature.ratios(self.events(), batch.shape)
            weights /= weights.mean(axis=1, keepdims=True)
        difference = self.empirical(batch) - predicted
        return Distances(difference, predicted * (1 - predicted), weights, batch.counts, batch.converged)

    def events(self) -> Array:
        return self.model.morphing.law.sample(
            fixed_stream("corners"), self.count, self.model.quadrature.center
        )

    @cached_property
    def _nominal(self) -> Array:
        x, weights = self.model.quadrature.fine
        return self.orthants.sums(self.orthants.ranks(x[:, self.features]), weights)

    @cached_property
    def _inside(self) -> Array:
        """(coarse points, M): which regions hold each point."""
        x = self.model.quadrature.coarse[0][:, self.features]
        inside = np.ones((len(x), self.count), bool)
        for column, ends in zip(x.T, self.orthants.corners.T, strict=True):
            inside &= column[:, None] <= ends
        return inside.astype(np.float32)

    def _predicted(self, batch: DensityBatch) -> Array:
        change = self.model.quadrature.change(
            batch.shape, lambda rows: rows.astype(np.float32) @ self._inside
        )
        return np.minimum(self._nominal * change, 1)

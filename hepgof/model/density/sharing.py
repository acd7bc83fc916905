"""A density as one region of a joint fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from hepgof.model.batch import Batch
from hepgof.model.density.batch import DensityBatch
from hepgof.model.views.regions import Sharing
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.types import Array

_STEP = 1e-2  # of an error, for derivatives


class DensitySharing(Sharing):
    """Its information comes from its sample of events, and its loss from the exact likelihood."""

    def __init__(self, model: Any) -> None:
        self.model, self.batch_size = model, 4 * model.batch_size

    def glance(self, data: Any) -> tuple[Sharing, Batch, Array]:
        seen = self.model.observe(data)
        return seen.model.sharing(), seen.batch, seen.fitted

    def under(self, batch: DensityBatch, constraint: GaussianTerm, at: Array) -> DensityBatch:
        return replace(batch, constraint=constraint, at=at, settled=False)

    def information(self, at: Array) -> Array:
        sample = self.model.points().model
        return sample.sharing().information(at - sample.origin)

    @np.errstate(invalid="ignore")
    def loss(self, batch: DensityBatch, at: Array) -> tuple[Array, Array]:
        model, size = self.model, len(at)
        nothing = GaussianTerm(np.zeros((len(batch), size)), np.zeros((1, size, size)))
        likelihood = model.likelihood(batch.x, batch.mask, batch.counts, nothing)

        def value(theta: Array) -> Array:
            inside = (theta >= model.limits[0]).all() and (theta <= model.limits[1]).all()
            return likelihood(np.tile(theta, (len(batch), 1))) if inside else np.full(len(batch), np.inf)

        steps = _STEP * model.errors(model.center)
        slopes = np.column_stack([value(at + step) - value(at - step) for step in np.diag(steps)]) / (
            2 * steps
        )
        if model.moves_edge:  # the fit puts it on an event, where the likelihood has no slope to follow
            slopes[:, : model.morphing.free] = 0
        return value(at), np.where(np.isfinite(slopes), slopes, 0)

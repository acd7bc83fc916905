"""A density as one region of a joint fit."""

from dataclasses import replace
from typing import Any

from hepgof.model.batch import Batch
from hepgof.model.density.batch import DensityBatch
from hepgof.model.views.regions import Sharing, score_from
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.types import Array


class DensitySharing(Sharing):
    """Its information comes from its sample of events, and its score from the exact likelihood's fit."""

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

    def score(self, batch: DensityBatch, constraint: GaussianTerm, at: Array, information: Array) -> Array:
        return score_from(self.under(batch, constraint, at).fitted, constraint, at, information)

"""Simulated events as one region of a joint fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from hepgof.model.events.batches import EventBatch, segment_sums
from hepgof.model.views.regions import Sharing, profiled
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.numerics.ragged import Ragged
from hepgof.types import Array

_MOST_ENTRIES = 2**26  # toys times events: 256 MB for each array


class EventSharing(Sharing):
    """The score is Σ_data ∂ log r - Σ_reference w r ∂ log r, which takes one pass and no fit."""

    def __init__(self, model: Any) -> None:
        self.model, self.batch_size = model, max(1, _MOST_ENTRIES // len(model.pool))

    def glance(self, data: Any) -> tuple[Sharing, EventBatch, Array]:
        model = self.model
        batch = model.against(Ragged.single(model.read(data).values), model.auxiliary.observed())
        return self, batch, model.auxiliary.values

    def under(self, batch: EventBatch, constraint: GaussianTerm, at: Array) -> EventBatch:
        return replace(batch, constraint=self.model.local(constraint), at=self._local(at))

    def information(self, at: Array) -> Array:
        model, nu = self.model, self._local(at)
        information = model.response.information(model.columns, model.yields, nu)
        if len(nu) > len(at):
            information *= model.expected / information[-1, -1]
        return profiled(information, len(at))

    def score(self, batch: EventBatch, constraint: GaussianTerm, at: Array, information: Array) -> Array:
        model, response, nu = self.model, self.model.response, self._local(at)
        chain = np.eye(response.matrix.shape[1], response.size, dtype=np.float32)
        chain[np.arange(response.size, len(chain)), response.curved] = nu[response.curved]
        slopes = model.columns @ chain
        ratio = np.exp(np.minimum(model.columns @ response.powers(nu).astype(np.float32), 30))
        predicted = (batch.reference() @ (slopes * ratio[:, None])).astype(np.float64)
        observed = np.zeros(predicted.shape)
        if batch.picks is not None:
            observed += segment_sums(slopes[batch.picks.values], batch.picks.offsets)
        if batch.extra is not None:
            observed += segment_sums(response.columns(batch.extra.values) @ chain, batch.extra.offsets)
        if len(nu) > len(at):
            predicted *= observed[:, -1:] / predicted[:, -1:]
        return (observed - predicted)[:, : len(at)]

    def _local(self, at: Array) -> Array:
        return self.model.padded(at - self.model.expansion.origin)

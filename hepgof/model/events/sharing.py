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
_LARGEST_LOG = 60  # of r, which keeps sums finite in single precision


class EventSharing(Sharing):
    """The loss is Σ_reference w r - Σ_data log r, with a free normalisation profiled."""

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

    def loss(self, batch: EventBatch, at: Array) -> tuple[Array, Array]:
        model, response, nu = self.model, self.model.response, self._local(at)
        chain = np.eye(response.matrix.shape[1], response.size)
        chain[np.arange(response.size, len(chain)), response.curved] = nu[response.curved]
        chain = np.column_stack([response.powers(nu), chain])  # takes the columns to log r and its slopes
        chain = chain if batch.toys is None else chain.astype(np.float32)
        terms = model.columns @ chain
        observed = np.zeros((len(batch), chain.shape[1]))
        if batch.picks is not None:
            observed += segment_sums(terms[batch.picks.values], batch.picks.offsets)
        if batch.extra is not None:
            observed += segment_sums(response.columns(batch.extra.values) @ chain, batch.extra.offsets)
        yields = batch.reference(of="yields")
        if model.pool.positive is not None:  # as in `Likelihood`, signs enter only the linear term
            observed -= (batch.reference() - yields) @ terms
        ratio, terms[:, 0] = np.exp(np.minimum(terms[:, 0], _LARGEST_LOG)), 1
        predicted = (yields @ (terms * ratio[:, None])).astype(np.float64)
        if len(nu) > len(at):
            count = observed[:, -1:]
            predicted = count * np.column_stack(
                [np.log(predicted[:, 0]), predicted[:, 1:] / predicted[:, :1]]
            )
        return predicted[:, 0] - observed[:, 0], (predicted - observed)[:, 1 : 1 + len(at)]

    def _local(self, at: Array) -> Array:
        return self.model.padded(at - self.model.expansion.origin)

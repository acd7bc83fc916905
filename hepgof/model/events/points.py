"""The pool's events as `Points`."""

from functools import cached_property
from typing import Any

import numpy as np

from hepgof.lazy import DropsCaches
from hepgof.model.batch import Batch
from hepgof.model.events.base import Events
from hepgof.model.events.batches import EventBatch
from hepgof.model.sampling.sampler import Picks
from hepgof.model.views.points import PointBatch, Points
from hepgof.types import Array


class EventPoints(Points, DropsCaches):
    """Each event of the pool is a point. Observed and injected events are `extra`."""

    def __init__(self, model: Events) -> None:
        self.model, self.labels, self.features = model, model.labels, model.features
        self.expected, self.seed, self.x = model.expected, model.seed, model.pool.x
        self.yields, self.response, self.precision = model.yields, model.response, model.precision
        self.aside, self.signed = model.set_aside, model.pool.sign_cell is not None

    @cached_property
    def columns(self) -> Array:  # type: ignore[override]
        return self.model.columns

    def read(self, batch: Batch) -> EventBatch:
        assert isinstance(batch, EventBatch)
        return batch

    def weight_sums(self) -> tuple[Array, Array]:
        pool = self.model.pool
        return pool.weights**2 * self.yields / np.where(pool.yields > 0, pool.yields, 1), self.yields

    def most_events(self) -> Array | None:
        if self.model.exact or not self.model.data_digest:
            return None
        return 1.0 - np.bincount(self.model.held, minlength=len(self))

    def common_weights(self) -> Array | None:
        model = self.model
        if model.exact or model.response.size or np.ptp(model.pool.weights):
            return None
        return model.pool.yields * self.read(model.draw(range(1), np.empty(0))).stay

    def drawn_on(self, device: Any, batch: PointBatch) -> tuple[Any, Any, Any] | None:
        from hepgof.model.events.draws import Drawer  # it loads torch

        batch = self.read(batch)
        if batch.extra is not None or self.model.exact or batch.chosen is None:
            return None
        drawer = self._drawers.setdefault(device, Drawer(device))
        if isinstance(batch.chosen, Picks):
            return drawer(batch, batch.chosen)
        return None if self.signed else drawer.placed(batch, batch.chosen)

    @cached_property
    def _drawers(self) -> dict[Any, Any]:
        return {}

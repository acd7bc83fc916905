"""The empirical process in several dimensions, at corners that come from the reference alone."""

from functools import cached_property
from typing import Any

import numpy as np

from hepgof.classical.edf import EDFTest, joint_size
from hepgof.classical.orthants import Orthants, widened
from hepgof.classical.toy_weights import ToyWeights, most_toys
from hepgof.lazy import DropsCaches
from hepgof.method import Description, Statistic, Values
from hepgof.model.density.batch import DensityBatch
from hepgof.model.events.batches import EventBatch
from hepgof.numerics.randomness import fixed_stream
from hepgof.types import Array


class OnCorners(Statistic, DropsCaches):
    """A statistic of F - G at fixed corners."""

    tests_rate = False

    def __init__(self, method: EDFTest, model: Any) -> None:
        self.method, self.model, self.features = method, model, model.features
        self.channels, self.batch_size = (
            (type(method).__name__,),
            min(most_toys(model), 2**20 // method.points),
        )

    def around(self, corners: Array) -> Orthants:
        """The regions for this method, from corners that follow the reference."""
        return Orthants(widened(corners, fixed_stream("wide corners")) if self.method.supremum else corners)

    @cached_property
    def orthants(self) -> Orthants:
        """The regions."""
        return self.around(self.corners()[:, self.features])

    def corners(self) -> Array:
        """Events that follow the reference."""
        return self.model.morphing.law.sample(
            fixed_stream("corners"), self.method.points, self.model.quadrature.center
        )

    def empirical(self, batch: DensityBatch | EventBatch) -> Array:
        """(B, M): F."""
        key = OnCorners, self.method.supremum, self.method.points
        if key not in batch.shared:
            ranks = self.orthants.ranks(batch.events.values[:, self.features])
            sums = self.orthants.sums(ranks, offsets=batch.events.offsets)
            batch.shared[key] = sums / np.maximum(batch.counts, 1)[:, None]
        return batch.shared[key]

    def located(self, difference: Array) -> list[Description]:
        """The corner where the data are farthest from the reference; infinite in features that it ignores."""
        k, labels = np.abs(difference).argmax(), [self.model.labels[j] for j in self.features]
        location = dict(zip(labels, self.orthants.corners[k].tolist(), strict=True))
        return [Description(details={"location": location, "sign": int(np.sign(difference[k]))})]


class AgainstLaw(OnCorners):
    """G is the law's, at each toy's own fit."""

    @cached_property
    def _nominal(self) -> Array:
        x, weights = self.model.quadrature.fine
        return self.orthants.sums(self.orthants.ranks(x[:, self.features]), weights)

    @cached_property
    def _inside(self) -> Array:
        """(coarse points, M): which regions hold each point."""
        x = self.model.quadrature.coarse[0][:, self.features]
        inside = np.ones((len(x), self.method.points), bool)
        for column, ends in zip(x.T, self.orthants.corners.T, strict=True):
            inside &= column[:, None] <= ends
        return inside.astype(np.float32)

    def _predicted(self, batch: DensityBatch) -> Array:
        change = self.model.quadrature.change(
            batch.shape, lambda rows: rows.astype(np.float32) @ self._inside
        )
        return np.minimum(self._nominal * change, 1)

    def __call__(self, batch: DensityBatch) -> Values:
        predicted, weights = self._predicted(batch), np.ones((1, 1))
        if not self.method.supremum and self.model.morphing.shaping.any():
            weights = self.model.quadrature.ratios(self.corners(), batch.shape)
            weights /= weights.mean(axis=1, keepdims=True)
        difference = self.empirical(batch) - predicted
        statistic = self.method.on_points(difference, predicted * (1 - predicted), weights, batch.counts)
        return self.method.values(statistic, batch.counts, batch.converged)

    def describe(self, batch: Any, values: Values) -> list[Description]:
        return self.located((self.empirical(batch) - self._predicted(batch))[0])


class AgainstEvents(OnCorners):
    """G is that of each toy's own simulated events."""

    def corners(self) -> Array:
        rows = self.model.set_aside
        yields = self.model.pool.yields[rows].clip(0) + 1e-300
        chosen = fixed_stream("corners").choice(rows, self.method.points, p=yields / yields.sum())
        return self.model.pool.x[chosen]

    @cached_property
    def _ranks(self) -> Array:
        return self.orthants.ranks(self.model.pool.x[:, self.features])

    def _predicted(self, batch: EventBatch) -> Array:
        weights = ToyWeights.of(batch)
        if weights.own is not None:
            return (
                self.orthants.each(self._ranks, weights.own) / weights.own.sum(axis=1, dtype=float)[:, None]
            )
        rows, offsets = weights.removed.values, weights.removed.offsets
        if (key := hash(weights.common.tobytes())) not in self._whole:
            self._whole[key] = self.orthants.sums(self._ranks, weights.common)
        gone = weights.common[rows]
        totals = weights.common.sum() - np.diff(np.append(0, gone.cumsum())[offsets])
        return (self._whole[key] - self.orthants.sums(self._ranks[rows], gone, offsets)) / totals[:, None]

    @cached_property
    def _whole(self) -> dict[int, Array]:
        """The sums over the whole pool, for each set of weights that has come up."""
        return {}

    def __call__(self, batch: EventBatch) -> Values:
        empirical, predicted, events = (
            self.empirical(batch),
            self._predicted(batch),
            ToyWeights.of(batch).size,
        )
        size = joint_size(batch.counts, events)
        pooled = predicted + (empirical - predicted) * (size / events)[:, None]
        return self.method.values(
            self.method.on_points(empirical - predicted, pooled * (1 - pooled), 1.0, size), size
        )

    def describe(self, batch: Any, values: Values) -> list[Description]:
        return self.located((self.empirical(batch) - self._predicted(batch))[0])

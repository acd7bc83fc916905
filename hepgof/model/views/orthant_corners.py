"""Corners among events, for the models whose toys are events."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from hepgof.model.views.cdf import Corners
from hepgof.numerics.orthants import Orthants, widened
from hepgof.numerics.randomness import fixed_stream
from hepgof.types import Array

_MOST_ENTRIES = 2**20  # toys times corners: 8 MB for each array


def toys_at_once(expected: float) -> int:
    """How many toys hold about half a million events, which take 4 MB a column."""
    return max(4, int(2**19 // expected))


class OrthantCorners(Corners):
    """`count` corners in the columns `features`, for batches of up to `toys`."""

    def __init__(self, labels: Sequence[str], features: list[int], count: int, wide: bool, toys: int) -> None:
        self.labels, self.features, self.count, self.wide = labels, features, count, wide
        self.batch_size = min(toys, _MOST_ENTRIES // count)

    @abstractmethod
    def events(self) -> Array:
        """`count` events that follow the reference, with all columns."""

    @cached_property
    def orthants(self) -> Orthants:
        """The region below each corner."""
        corners = self.events()[:, self.features]
        return Orthants(widened(corners, fixed_stream("wide corners")) if self.wide else corners)

    def empirical(self, batch: Any) -> Array:
        """(B, M): F."""
        key = OrthantCorners, self.wide, self.count
        if key not in batch.shared:
            ranks = self.orthants.ranks(batch.events.values[:, self.features])
            sums = self.orthants.sums(ranks, offsets=batch.events.offsets)
            batch.shared[key] = sums / np.maximum(batch.counts, 1)[:, None]
        return batch.shared[key]

    def location(self, corner: int) -> dict[str, Any] | None:
        """It is infinite in the features that the corner ignores."""
        labels = [self.labels[j] for j in self.features]
        return dict(zip(labels, self.orthants.corners[corner].tolist(), strict=True))

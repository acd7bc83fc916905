"""The bins of a histogram as points."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hepgof.inputs.histogram import Histogram
from hepgof.types import Array


@dataclass(frozen=True, eq=False)
class Lattice:
    """The edges of each axis. Flow bins end at ±∞, and bins without edges lie around 0, 1, 2, ..."""

    edges: tuple[Array, ...]
    categories: tuple[tuple[str, ...] | None, ...]  # each bin's name, on an axis that has no order

    @classmethod
    def of(cls, histogram: Histogram) -> "Lattice":
        """The bins of a histogram, with its flow bins."""
        edges, categories = [], []
        for axis, (below, above), size in zip(histogram.edges, histogram.flow, histogram.shape, strict=True):
            own = axis if isinstance(axis, np.ndarray) else np.arange(size + 1) - 0.5
            edges.append(np.concatenate([[-np.inf] * below, own, [np.inf] * above]))
            named = axis is not None and not isinstance(axis, np.ndarray)
            categories.append((*["other"] * below, *axis, *["other"] * above) if named else None)
        return cls(tuple(edges), tuple(categories))

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of bins along each axis."""
        return tuple(len(edges) - 1 for edges in self.edges)

    @cached_property
    def centres(self) -> Array:
        """(bins, axes). A bin with an open end counts as wide as its neighbour."""
        axes = []
        for edges in self.edges:
            finite = edges[np.isfinite(edges)] if np.isfinite(edges).any() else np.zeros(1)
            widths = np.diff(finite) if len(finite) > 1 else np.ones(1)
            closed = edges.clip(finite[0] - widths[0], finite[-1] + widths[-1])
            axes.append((closed[:-1] + closed[1:]) / 2)
        return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))

    def locate(self, x: Array) -> Array:
        """(axes, n): the nearest bin of (n, axes) values."""
        return np.array([np.searchsorted(e[1:-1], v, "right") for e, v in zip(self.edges, x.T, strict=True)])

    def index(self, x: Array) -> Array:
        """(n,): the same, among all bins in C order."""
        return np.ravel_multi_index(tuple(self.locate(x)), self.shape)

    def span(self, axis: int, first: int, last: int) -> tuple[Any, Any]:
        """The outer edges of some bins in a row, or the names of the first and the last."""
        if names := self.categories[axis]:
            return names[first], names[last]
        return float(self.edges[axis][first]), float(self.edges[axis][last + 1])

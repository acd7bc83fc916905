"""Intervals of every width in each of several quantities."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hepgof.numerics.device import tensor
from hepgof.search.scans.windows import sliding
from hepgof.types import Array

_FINENESS = 3  # an interval moves and grows in steps of a third of its width


@dataclass(frozen=True, eq=False)
class Intervals:
    """Runs of fine bins, from one bin to half of them, along some coordinates. NaN is in no bin."""

    coordinates: list[int]
    edges: list[Array]
    firsts: Array  # each coordinate's first cell, and then the number of cells
    spans: Array  # (intervals, 2): the first cell, and one past the last

    @classmethod
    def of(cls, x: Array, steps: Mapping[int, float], bins: int) -> "Intervals":
        """Up to `bins` bins of these events along each coordinate in `steps`, none narrower than its step.

        Their content goes as sqrt(u (1 - u)) at the quantile u, so that they stay narrow in the tails.
        """
        levels, edges = np.sin(np.linspace(0, np.pi / 2, bins + 1)) ** 2, []
        for j, step in steps.items():
            values = np.sort(x[~np.isnan(x[:, j]), j])
            chosen = values[(levels * (len(values) - 1)).round().astype(int)] if len(values) else values
            ticks = np.round(chosen / step)  # edges lie between ticks, so that equal events stay together
            edges.append(step * np.unique(np.append(ticks[:1] - 0.5, ticks + 0.5)))
        sizes = [len(own) + 1 for own in edges]
        firsts = np.cumsum([0, *sizes])
        spans = [
            first + sliding(size, max(size // 2, 1), _FINENESS, whole=False)
            for first, size in zip(firsts, sizes, strict=False)
        ]
        return cls(list(steps), edges, firsts, np.concatenate(spans))

    @property
    def cells(self) -> int:
        """The number of bins."""
        return int(self.firsts[-1])

    @property
    def count(self) -> int:
        """The number of intervals."""
        return len(self.spans)

    def members(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each point's row and bin, once for each coordinate that it has."""
        edges = np.full((len(self.edges), max(map(len, self.edges)) + 1), np.inf)
        for line, own in zip(edges, self.edges, strict=True):
            line[: len(own)] = own
        values = x.T[tensor(self.coordinates, x.device, torch.int64)].contiguous()
        cells = torch.searchsorted(tensor(edges, x.device), values, out_int32=True)
        cells += tensor(self.firsts[:-1, None], x.device, torch.int32)
        known = ~values.isnan()
        return torch.arange(len(x), dtype=torch.int32, device=x.device).expand_as(cells)[known], cells[known]

    def sums(self, cells: Tensor) -> Tensor:
        """Sums in bins, (B, bins), as sums in intervals."""
        start, stop = tensor(self.spans.T, cells.device, torch.int64)
        totals = torch.nn.functional.pad(cells.double().cumsum(1), (1, 0))
        return totals.index_select(1, stop).sub_(totals.index_select(1, start))

    def holds(self, interval: int, x: Array) -> Array:
        """Which of these points are in an interval."""
        values, (low, high) = x[:, self.used(interval)[0]], self.ends(interval)
        return (values > low) & (values <= high)

    def used(self, interval: int) -> Array:
        """The coordinate of an interval."""
        return np.array([self.coordinates[self._line(interval)]])

    def ends(self, interval: int) -> Array:
        """Where an interval begins and ends, which may be infinite."""
        line = self._line(interval)
        return np.concatenate([[-np.inf], self.edges[line], [np.inf]])[
            self.spans[interval] - self.firsts[line]
        ]

    def _line(self, interval: int) -> int:
        return int(np.searchsorted(self.firsts, self.spans[interval, 0], "right")) - 1

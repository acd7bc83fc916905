"""Places in two or three features where the simulation is empty, though each feature alone has events."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from hepgof.numerics.device import block_elements, tensor
from hepgof.search.scores import some_pairs
from hepgof.search.set_aside import SetAside
from hepgof.types import Array

_PER_CELL = (
    2  # set-aside events that independent features would put in a cell of a pair's grid; half in a triple's
)
_MISSING = 1.8  # the same, in the smallest gap
_MOST_PAIRS = 256  # a limit on cost
_TRIPLES = 8  # features, up to which all triples are tried
_FEW_BINS = 4  # along an axis, as for a flag or a count, which then needs no margin
_FEWEST = 200  # set-aside events; with fewer, grids have so few bins that cells are empty by chance


@dataclass(frozen=True, eq=False)
class Gaps:
    """Each connected set of empty cells, on grids of equal content in each feature.

    No ball is centred there, since centres are simulated events. A veto that the data lack fills such a gap.
    """

    angles: list[int]  # the features that lie on a circle; their sines follow the features
    edges: Array  # (2 × features, bins - 1), for pairs and then for triples, filled up with infinity
    strides: Array  # (2 × features, grids): what takes an event's bins to its cell in each grid
    firsts: Array  # each grid's first cell
    gap: Array  # of each cell, or -1
    grid: Array  # of each gap

    @classmethod
    def of(cls, set_aside: SetAside) -> "Gaps | None":
        """The gaps among these events, if there are any."""
        if len(set_aside.x) < _FEWEST or len(set_aside.features) < 2:
            return None
        angles = [j for j, _, _ in set_aside.coordinates.angles]
        x = _features(tensor(set_aside.x, torch.device("cpu")), angles).numpy()
        (count, d), varying = x.shape, np.flatnonzero(np.ptp(x, axis=0) > 0)
        cuts = [
            _cuts(column, int((count * (k - 1) / _PER_CELL) ** (1 / k))) for k in (2, 3) for column in x.T
        ]
        bins = np.array([np.searchsorted(own, x[:, j % d]) for j, own in enumerate(cuts)])
        groups = varying[some_pairs(len(varying), _MOST_PAIRS)].tolist()
        groups += map(list, combinations(d + varying, 3) if len(varying) <= _TRIPLES else ())
        strides, tables, grid = list[Array](), [], list[int]()
        for group in groups:
            shape = [len(cuts[j]) + 1 for j in group]
            labels = _gaps(bins[group], shape)
            if found := labels.max() + 1:
                tables.append(np.where(labels < 0, -1, labels + len(grid)).ravel())
                grid += [len(strides)] * found
                strides.append(np.zeros(2 * d))
                strides[-1][group] = np.cumprod([1, *shape[:0:-1]])[::-1]
        if not tables:
            return None
        edges = np.array([np.append(own, np.full(max(map(len, cuts)) - len(own), np.inf)) for own in cuts])
        firsts = np.cumsum([0, *map(len, tables[:-1])])
        return cls(angles, edges, np.array(strides).T, firsts, np.concatenate(tables), np.array(grid))

    @property
    def cells(self) -> int:
        """The number of gaps."""
        return len(self.grid)

    count = cells

    def members(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The row and the gap of every pair of a point and a gap that holds it."""
        edges, strides, firsts = (tensor(a, x.device) for a in (self.edges, self.strides, self.firsts))
        table, step = (
            tensor(self.gap, x.device, torch.int32),
            block_elements(x.device) // max(len(firsts), len(edges)),
        )
        rows, gaps = [], []
        for k, part in enumerate(x.split(step)):
            bins = torch.searchsorted(edges, _features(part, self.angles).T.repeat(2, 1).contiguous())
            gap = table[(bins.T.double() @ strides + firsts).long()]
            row, grid = (gap >= 0).nonzero().T
            rows.append((row + k * step).int())
            gaps.append(gap[row, grid])
        return torch.cat(rows), torch.cat(gaps)

    def sums(self, cells: Tensor) -> Tensor:
        """Each gap is one cell."""
        return cells.double()

    def holds(self, gap: int, x: Array) -> Array:
        """Which of these points are in a gap."""
        values, grid = _features(tensor(x, torch.device("cpu")), self.angles).numpy(), self.grid[gap]
        cell = self.firsts[grid] + sum(
            int(self.strides[j, grid]) * np.searchsorted(self.edges[j], values[:, j % values.shape[1]])
            for j in np.flatnonzero(self.strides[:, grid])
        )
        return self.gap[cell] == gap

    def used(self, gap: int) -> Array:
        """The features that confine a gap."""
        return np.flatnonzero(self.strides[:, self.grid[gap]]) % (len(self.edges) // 2)


def _cuts(column: Array, bins: int) -> Array:
    """Edges of equal content, each just above a value, so that equal events stay together."""
    values = np.unique(np.quantile(column, np.arange(1, max(bins, 2)) / max(bins, 2), method="lower"))
    return values[values < column.max()] + 1e-6


def _gaps(bins: Array, shape: list[int]) -> Array:
    """Each cell's gap, or -1, given the (axes, events) bins. Its cells have only empty neighbours."""
    counts = np.bincount(np.ravel_multi_index(tuple(bins), shape), minlength=np.prod(shape)).reshape(shape)
    empty, axes = counts == 0, range(len(shape))
    for k in axes:  # what fewer features show already
        empty &= counts.any(axis=k, keepdims=True)
    # The margin keeps out the events that lie along an edge, or that a small shift carries over it.
    block = np.ones([1 + 2 * (size > _FEW_BINS) for size in shape], bool)
    labels, found = ndimage.label(empty & ndimage.binary_erosion(counts == 0, block, border_value=1))
    expected = np.full(shape, float(bins.shape[1]))
    for k in axes:
        expected *= counts.sum(axis=tuple(j for j in axes if j != k), keepdims=True) / bins.shape[1]
    large = np.bincount(labels.ravel(), expected.ravel(), found + 1) >= _MISSING
    large[0] = False
    return np.where(large, large.cumsum() - 1, -1)[labels].astype(np.int32)


def _features(x: Tensor, angles: list[int]) -> Tensor:
    """One coordinate for each feature, with each circle unrolled."""
    count = x.shape[1] - len(angles)
    values = x[:, :count].clone()
    for k, j in enumerate(angles):
        values[:, j] = torch.atan2(x[:, count + k], x[:, j])
    return values

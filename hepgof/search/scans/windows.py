"""Windows of whole bins, for a histogram."""

from dataclasses import dataclass
from math import prod

import numpy as np
import torch
from torch import Tensor

from hepgof.errors import HepgofError
from hepgof.model.views.lattice import Lattice
from hepgof.numerics.device import tensor
from hepgof.types import Array

_BUDGET = 2**16  # windows, which take a toy about 2 ms. Every one fits for 400 bins, or for 24 × 24
_MOST_WINDOWS = 2**23  # that one toy can hold, at 64 MB for each array


@dataclass(frozen=True, eq=False)
class BinWindows:
    """Every product of one span of bins along each axis. A span is (first bin, last bin + 1)."""

    lattice: Lattice
    spans: tuple[Array, ...]

    def __post_init__(self) -> None:
        if self.count > _MOST_WINDOWS:
            raise HepgofError(f"a scan of {self.cells:,} bins needs too many windows; merge some of the bins")

    @classmethod
    def local(cls, lattice: Lattice) -> "BinWindows":
        """Every window up to half of each axis, as in BumpHunter (Choudalakis, arXiv:1101.0390).

        Among several axes, a window may also take one whole. Categories have no neighbours. Beyond the
        budget, wide windows move and grow in steps that are a fixed share of their width.
        """
        fineness = min(max(lattice.shape), 256)
        while True:
            spans = [
                sliding(size, 1 if names else max(size // 2, 1), fineness, whole=len(lattice.shape) > 1)
                for size, names in zip(lattice.shape, lattice.categories, strict=True)
            ]
            if fineness == 1 or prod(map(len, spans)) <= _BUDGET:
                return cls(lattice, tuple(spans))
            fineness = fineness * 3 // 4

    @classmethod
    def tails(cls, lattice: Lattice, yields: Array) -> "BinWindows":
        """Every threshold on the side of each axis that reaches further from its median bin, in bins.

        Both sides count where neither is twice as long as the other.
        """
        spans, table = [], yields.reshape(lattice.shape)
        for k, (size, names) in enumerate(zip(lattice.shape, lattice.categories, strict=True)):
            margin = np.moveaxis(table, k, 0).reshape(size, -1).sum(axis=1)
            middle = int(np.searchsorted(margin.cumsum(), margin.sum() / 2))
            below, above = (0, 0) if names else (middle, size - 1 - middle)
            step = -(-size // int(_BUDGET ** (1 / table.ndim)))
            ends = [(0, stop) for stop in range(1, below + 1, step) if 2 * below > above]
            ends += [(start, size) for start in range(size - 1, size - 1 - above, -step) if 2 * above > below]
            spans.append(np.array(ends + [(0, size)] * (table.ndim > 1 or not ends)))
        return cls(lattice, tuple(spans))

    @property
    def cells(self) -> int:
        """The number of bins."""
        return prod(self.lattice.shape)

    @property
    def count(self) -> int:
        """The number of windows."""
        return prod(map(len, self.spans))

    def members(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each point's row and bin."""
        bins = self.lattice.index(x.cpu().numpy())
        return tensor(np.arange(len(x)), x.device, torch.int32), tensor(bins, x.device, torch.int32)

    def sums(self, bins: Tensor) -> Tensor:
        """Sums in bins, (B, bins), as sums in windows."""
        table = bins.double().T.reshape(*self.lattice.shape, -1)
        for k, spans in enumerate(self.spans):
            start, stop = tensor(spans.T, bins.device, torch.int64)
            totals = torch.cat([torch.zeros_like(table.narrow(k, 0, 1)), table.cumsum(k)], k)
            table = totals.index_select(k, stop).sub_(totals.index_select(k, start))
        return table.reshape(self.count, -1).T

    def holds(self, window: int, x: Array) -> Array:
        """Which of these points are in a window."""
        bins, (start, stop) = self.lattice.locate(x).T, self._ends(window)
        return ((bins >= start) & (bins < stop)).all(axis=1)

    def used(self, window: int) -> Array:
        """The axes that confine a window."""
        start, stop = self._ends(window)
        return np.flatnonzero(stop - start < self.lattice.shape)

    def _ends(self, window: int) -> Array:
        which = np.unravel_index(window, [len(spans) for spans in self.spans])
        return np.array([spans[k] for spans, k in zip(self.spans, which, strict=True)]).T


def sliding(size: int, widest: int, fineness: int, whole: bool) -> Array:
    """Spans of up to `widest` bins, the narrowest first, in steps of their width over `fineness`."""
    spans, width = [], 1
    while width <= widest:
        step = max(1, width // fineness)
        starts = np.append(np.arange(0, size - width, step), size - width)
        spans.append(np.column_stack([starts, starts + width]))
        width += step
    return np.concatenate([*spans, *[np.array([[0, size]])] * (whole and size > 1)])

"""Boxes in each pair of features, for what is confined in two and spread out like the rest in the others."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hepgof.numerics.device import tensor
from hepgof.search.set_aside import SetAside
from hepgof.types import Array

_BINS = 16  # of equal content, in each feature
_FEATURES = range(3, 9)  # with fewer, the balls do this; with more, the pairs are too many
_WINDOWS = ((1, 1), (2, 1), (4, 2), (8, 4))  # a box's side in bins, and the step between such boxes


@dataclass(frozen=True, eq=False)
class PairBoxes:
    """For each pair of features, every product of two `windows` of their bins."""

    angles: list[int]  # the features that lie on a circle; their sines follow the features
    edges: Array  # (features, bins - 1)
    pairs: Array
    windows: Array  # (bins, windows), 1 where the window holds the bin

    @classmethod
    def of(cls, set_aside: SetAside) -> "PairBoxes | None":
        """The boxes of these events, if its number of varying features suits them."""
        angles = [j for j, _, _ in set_aside.coordinates.angles]
        values = _features(tensor(set_aside.x, torch.device("cpu")), angles).numpy()
        varying = np.flatnonzero(np.ptp(values, axis=0) > 0)
        if len(varying) not in _FEATURES:
            return None
        bins = int(np.clip(np.sqrt(len(values) / 3), 2, _BINS))
        edges = np.quantile(values, np.arange(1, bins) / bins, axis=0).T + 1e-6  # equal events stay together
        spans = [
            (start, start + side) for side, step in _WINDOWS for start in range(0, bins - side + 1, step)
        ]
        windows = np.array([[start <= k < stop for start, stop in spans] for k in range(bins)], float)
        return cls(angles, np.ascontiguousarray(edges), np.array(list(combinations(varying, 2))), windows)

    @property
    def cells(self) -> int:
        """The number of bins in all pairs' histograms."""
        return len(self.pairs) * len(self.windows) ** 2

    @property
    def count(self) -> int:
        """The number of boxes."""
        return len(self.pairs) * self.windows.shape[1] ** 2

    def members(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each point's row and cell, once for each pair."""
        bins, size = self._bins(x), len(self.windows)
        cells = [(k * size + bins[a]) * size + bins[b] for k, (a, b) in enumerate(self.pairs.tolist())]
        return torch.arange(len(x), dtype=torch.int32, device=x.device).repeat(len(cells)), torch.cat(cells)

    def sums(self, cells: Tensor) -> Tensor:
        """Sums in cells, (B, cells), as sums in boxes."""
        windows, size = tensor(self.windows, cells.device), len(self.windows)
        return (windows.T @ (cells.double().reshape(-1, size, size) @ windows)).reshape(len(cells), -1)

    def holds(self, box: int, x: Array) -> Array:
        """Which of these points are in a box."""
        pair, *sides = np.unravel_index(box, (len(self.pairs), *self.windows.shape[1:] * 2))
        bins = self._bins(tensor(x, torch.device("cpu"))).numpy()[self.pairs[pair]]
        return self.windows[bins[0], sides[0]] * self.windows[bins[1], sides[1]] > 0

    def used(self, box: int) -> Any:
        """The features that confine a box."""
        return self.pairs[box // self.windows.shape[1] ** 2]

    def _bins(self, x: Tensor) -> Tensor:
        values = _features(x, self.angles).T.contiguous()
        return torch.searchsorted(tensor(self.edges, x.device), values, out_int32=True)


def _features(x: Tensor, angles: list[int]) -> Tensor:
    """One coordinate for each feature, with each circle unrolled."""
    count = x.shape[1] - len(angles)
    values = x[:, :count].clone()
    for k, j in enumerate(angles):
        values[:, j] = torch.atan2(x[:, count + k], x[:, j])
    return values

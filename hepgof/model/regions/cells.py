"""The cells in which a small region is counted: boxes of equal probability, and each feature's upper tail."""

from dataclasses import dataclass

import numpy as np

from hepgof.inputs.simulation import Simulation
from hepgof.model.bins.binning import EqualBoxes, Grid, choose_bins
from hepgof.numerics.neighbourhoods import effective_size
from hepgof.types import Array

_MOST_BOXES = 16
_PER_BOX = 10, 1.0  # effective simulated and expected events, at least
_PER_TAIL = 3, 0.1  # the same beyond a threshold; a smaller yield adds trials and no power
_STEP = 4  # from one tail's share of the yield to the next
_RUNS = (1, 2, 3, 4, 6, 8, 12, 16)  # the cells in a window: any run is within a third of one of these


@dataclass(frozen=True, eq=False)
class Partition:
    """An event lies in the tail of the feature in which it is furthest out or, if in none, in a box."""

    features: list[int]
    thresholds: list[Array]  # rising, for each feature
    tails: Array  # (features, levels): the cell of each, or -1 for none
    boxes: Grid | EqualBoxes | None
    blocks: list[int]  # how many cells the boxes are, and then each feature's tails

    @classmethod
    def of(cls, simulation: Simulation, features: list[int]) -> "Partition":
        """As many cells as the simulation can fill; at least one."""
        x, sizes = simulation.sample.values, np.abs(simulation.weights)
        effective, expected = effective_size(simulation.weights), simulation.expected
        least = max(_PER_TAIL[0] / max(effective, 1e-9), _PER_TAIL[1] / max(expected, 1e-9))
        shares = float(_STEP) ** -np.arange(1, 12) / max(len(features), 1)
        shares = shares[shares >= least]
        thresholds = [_beyond(x[:, j], sizes, shares) for j in features]
        which, level = _furthest(x, features, thresholds)
        tails, blocks = np.full((max(len(features), 1), len(shares) + 1), -1), list[int]()
        for k in range(len(features)):
            outside = np.cumsum(np.bincount(level[which == k], minlength=len(shares) + 1)[::-1])[::-1]
            own = (outside >= _PER_TAIL[0]) & (outside > np.append(outside[1:], 0))
            own[0] = False
            tails[k] = np.where(own.cumsum() > 0, sum(blocks) + own.cumsum() - 1, -1)
            blocks.append(int(own.sum()))
        core = tails[which, level] < 0
        count = min(_MOST_BOXES, effective / _PER_BOX[0], expected / _PER_BOX[1], core.sum() / 2)
        boxes = None
        if features and count >= 2:
            labels, count = simulation.sample.labels, 2 ** int(np.log2(count))
            boxes = choose_bins(None, x[core], sizes[core], labels, features, count, boxes=True)
        first = 1 if boxes is None else boxes.histogram.values.size
        return cls(features, thresholds, np.where(tails < 0, -1, tails + first), boxes, [first, *blocks])

    def __len__(self) -> int:
        return sum(self.blocks)

    def __call__(self, x: Array) -> Array:
        cell = self.tails[_furthest(x, self.features, self.thresholds)]
        return np.where(cell < 0, 0 if self.boxes is None else self.boxes(x), cell)

    def windows(self) -> Array:
        """(n, 2): the first cell and the one after the last, of runs within a block and of the whole."""
        ends = np.cumsum([0, *self.blocks]).tolist()
        runs = {
            (start, start + length)
            for first, size in zip(ends, self.blocks, strict=False)
            for length in _RUNS
            for start in range(first, first + size - length + 1)
        }
        return np.array(sorted(runs | {(0, len(self))}))


WHOLE = Partition([], [], np.full((1, 1), -1), None, [1])


def _beyond(values: Array, sizes: Array, shares: Array) -> Array:
    """The values above which lie at most these shares of the yield."""
    order = np.argsort(-values)
    return values[order][np.searchsorted(sizes[order].cumsum(), shares * sizes.sum(), "right")]


def _furthest(x: Array, features: list[int], thresholds: list[Array]) -> tuple[Array, Array]:
    """The feature in which each event is beyond the most thresholds, and how many those are."""
    levels = [np.searchsorted(cuts, x[:, j]) for j, cuts in zip(features, thresholds, strict=True)]
    table = np.array(levels or [np.zeros(len(x), np.intp)])
    return table.argmax(axis=0), table.max(axis=0)

"""Data events beyond everything that was simulated.

No basis built from the reference covers them, and no toy holds any, so they are counted on their own.
"""

from typing import Any

import numpy as np
from scipy import special

from hepgof.model.events.model import EventModel
from hepgof.types import Array

_MARGIN = 0.1  # of the simulation's range
_OUTERMOST = 10  # simulated events whose weights say how well an edge is sampled


class Range:
    """The range of each feature in the simulation and its variations, with a margin."""

    def __init__(self, model: EventModel) -> None:
        simulation, self.features = model.simulation, model.features
        self.labels = [model.labels[j] for j in self.features]
        x, sizes = simulation.sample.values[:, self.features], np.abs(simulation.weights)
        low, high = x.min(axis=0), x.max(axis=0)
        below = above = _MARGIN * (high - low)
        for variation in simulation.variations:
            for side in variation.sides.values():
                if side.added is not None and len(side.added):
                    varied = side.added.values[:, self.features]
                    shift = np.maximum(np.abs(varied.min(axis=0) - low), np.abs(varied.max(axis=0) - high))
                    below = above = np.maximum(above, 5 * shift / variation.at)
        self.low, self.high = low - below, high + above
        k = min(_OUTERMOST, len(x) // 2)
        edges = np.argpartition(x, [k - 1, len(x) - k], axis=0)
        self.weight = float(
            max(sizes.mean(), sizes[edges[:k]].mean(0).max(), sizes[edges[-k:]].mean(0).max())
        )

    def count(self, data: Array, rate: float) -> tuple[int, float, list[str]]:
        """How many events are outside, a bound on the chance of so many, and the features at fault.

        Whatever the distribution, each next event from an edge inwards is data with a probability q set by
        the simulation's weight there, so k data events beyond one edge have a chance of at most q**k.
        `rate` is the data's count over the expected one.
        """
        x = data[:, self.features]
        beyond = np.hstack([x < self.low, x > self.high])
        count, edges = int(beyond.any(axis=1).sum()), beyond.shape[1]
        if not count:
            return 0, 1.0, []
        odds = self.weight * max(rate, 1)
        q = odds / (1 + odds)
        chance = 2 * min(edges * q ** int(beyond.sum(axis=0).max()), float(special.betainc(count, edges, q)))
        at_fault: Any = beyond.any(axis=0).reshape(2, -1).any(axis=0)
        return (
            count,
            min(chance, 1.0),
            [label for label, bad in zip(self.labels, at_fault, strict=True) if bad],
        )

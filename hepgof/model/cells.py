"""Events, placed in the cells of a partition."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hepgof.types import Array

Locate = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Cells:
    """A partition of the events, such as bins, with the pool's events already placed.

    `locate` takes (n, d) events to cells below `size`. If it gives floats, each event is shared between
    the two cells on either side, as linear interpolation does.
    """

    size: int
    locate: Locate
    cell: Array
    upper: Array

    @classmethod
    def of(cls, x: Array, size: int, locate: Locate) -> "Cells":
        """Place the events `x`."""
        position = locate(x)
        if position.dtype.kind != "f":
            return cls(size, locate, position.astype(np.int32), np.empty(0))
        cell = np.minimum(position.astype(np.int32), size - 2)
        return cls(size, locate, cell, position - cell)

    def sums(self, values: Array) -> Array:
        """One value for each placed event, summed in each cell."""
        if not len(self.upper):
            return np.bincount(self.cell, values, self.size)
        shared = values * self.upper
        return np.bincount(self.cell, values - shared, self.size) + np.bincount(
            self.cell + 1, shared, self.size
        )

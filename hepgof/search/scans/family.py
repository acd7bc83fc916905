"""What a scan asks of a family of windows."""

from typing import Protocol

from torch import Tensor

from hepgof.types import Array


class Family(Protocol):
    """Windows that are made of cells, so that each toy visits each point only once for each of its cells.

    Coordinates are those of the scan's `ScaledPoints`.
    """

    @property
    def cells(self) -> int:
        """The number of cells."""

    @property
    def count(self) -> int:
        """The number of windows."""

    def members(self, x: Tensor, /) -> tuple[Tensor, Tensor]:
        """The row and the cell of every pair of a point and a cell that holds it, in int32."""

    def sums(self, cells: Tensor, /) -> Tensor:
        """(B, cells) sums in the cells, as (B, count) sums in the windows, in float64."""

    def holds(self, window: int, x: Array, /) -> Array:
        """Which of these points are in a window."""

    def used(self, window: int, /) -> Array:
        """The features that confine a window, counted among the scan's."""

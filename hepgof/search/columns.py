"""Functions of many points as a tall float32 matrix, in bounded memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from hepgof.numerics.device import PANEL, block_elements, empty
from hepgof.search.lone import is_lone


class Columns:
    """`compute(rows)` for all rows. As many as fit in `memory` bytes are kept, and the rest recomputed."""

    def __init__(
        self, compute: Callable[[slice], Tensor], rows: int, width: int, device: torch.device, memory: int
    ) -> None:
        self.compute, self.rows, self.width, self.device = compute, rows, width, device
        self._last: tuple[Tensor, Tensor] | None = None
        self.kept = empty((min(rows, memory // (4 * width or 1)), width), device)
        for part in _slices(0, len(self.kept), self.step(512)):
            self.kept[part] = compute(part)

    def step(self, toys: int) -> int:
        """Rows in a block, so that its product with this many toys stays small."""
        return max(256, block_elements(self.device) // max(toys, 16))

    def blocks(self, toys: int) -> "Blocks":
        """The rows in blocks."""
        return Blocks(self, self.step(toys))

    def excess(self, weights: Tensor, less: Tensor) -> Tensor:
        """(weights - less) @ columns for (B, rows) weights, summed in float64."""
        if not is_lone(len(weights), self.device):
            return self._excess(weights, less)
        last = self._last  # all observed data meet the same reference
        if last is None or not torch.equal(last[0], weights - less):
            self._last = last = weights - less, self._excess(weights, less)
        return last[1].clone()

    def _excess(self, weights: Tensor, less: Tensor) -> Tensor:
        total = torch.zeros(len(weights), self.width, dtype=torch.float64, device=self.device)
        for rows, block in self.blocks(len(weights)) if self.width else ():
            total += (weights[:, rows] - less[:, rows]) @ block
        return total

    def gram(self, weights: Tensor) -> Tensor:
        """columnsᵀ diag(weights) columns, summed in float64."""
        total = torch.zeros(self.width, self.width, dtype=torch.float64, device=self.device)
        for rows, block in self.blocks(64):
            weighted = block * weights[rows, None]
            for part in _slices(0, self.width, PANEL):  # the upper triangle is enough
                total[part, part.start :] += block[:, part].T @ weighted[:, part.start :]
        return total.triu() + total.triu(1).T


@dataclass(frozen=True, eq=False)
class Blocks:
    """(rows, their columns), as often as it is iterated."""

    columns: Columns
    step: int

    def __iter__(self) -> Iterator[tuple[slice, Tensor]]:
        kept = self.columns.kept
        for rows in _slices(0, len(kept), self.step):
            yield rows, kept[rows]
        for rows in _slices(len(kept), self.columns.rows, self.step):
            yield rows, self.columns.compute(rows)


def _slices(start: int, stop: int, step: int) -> Iterator[slice]:
    return (slice(k, min(k + step, stop)) for k in range(start, stop, step))

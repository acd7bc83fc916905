"""The points that lie under some windows, as flat lists, so that all toys' windows are handled at once."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Entries:
    """Points, once for each toy or window that they count for.

    Attributes:
        bins: (axes, points) of all points, in uint8.
        row: Each entry's point.
        owner: Its toy or window.
        terms: Its residual as the real part and its variance as the imaginary one, so one pass sums both.
    """

    bins: Tensor
    row: Tensor
    owner: Tensor
    terms: Tensor

    def joined(self, other: "Entries") -> "Entries":
        """These, then some on other points."""
        return Entries(
            torch.cat([self.bins, other.bins], 1),
            torch.cat([self.row, other.row + self.bins.shape[1]]),
            torch.cat([self.owner, other.owner]),
            torch.cat([self.terms, other.terms]),
        )

    def narrowed(self, windows: Tensor, axes: Tensor) -> "Entries":
        """What remains when each owner's window is multiplied by its row of `windows`, along its axis."""
        k = windows.reshape(-1).index_select(0, self._places(axes, windows.shape[1]))
        kept = (k > 0).nonzero()[:, 0]
        row, owner, terms, k = (part.index_select(0, kept) for part in (self.row, self.owner, self.terms, k))
        return Entries(self.bins, row, owner, scaled(terms, k))

    def profiles(self, axes: Tensor, bins: int) -> Tensor:
        """(2, owners, bins): the residual and the variance along each owner's axis."""
        sums = self.terms.new_zeros(len(axes) * bins).scatter_add_(0, self._places(axes, bins), self.terms)
        return torch.stack([sums.real, sums.imag]).unflatten(1, (-1, bins))

    def histograms(self, owners: int, bins: int) -> Tensor:
        """(2, owners, axes, bins): the residual and the variance along every axis."""
        sums, first = self.terms.new_zeros(len(self.bins), owners * bins), self.owner * bins
        for line, column in zip(sums, self.bins, strict=True):
            line.scatter_add_(0, column.index_select(0, self.row).long().add_(first), self.terms)
        return torch.view_as_real(sums).unflatten(1, (owners, bins)).permute(3, 1, 0, 2).contiguous()

    def _places(self, axes: Tensor, bins: int) -> Tensor:
        """Each entry's place in a table of owners × bins, with the bin along its owner's axis."""
        flat = (axes * self.bins.shape[1]).index_select(0, self.owner).add_(self.row)
        return self.bins.view(-1).index_select(0, flat).long().add_(self.owner, alpha=bins)


def scaled(terms: Tensor, k: Tensor) -> Tensor:
    """The residual times k, and the variance times k²."""
    return torch.complex(terms.real * k, (terms.imag * k).mul_(k))

"""Sums of many toys' weights over fixed lists of points."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from hepgof.search.lone import is_lone, list_sums

_PIECE = 128  # points that one thread of a GPU adds in turn; a long list is summed in pieces


class Bags:
    """Lists of points, from the pairs (`rows[k]`, `bags[k]`), each counted `shares[k]` times if given."""

    def __init__(self, rows: Tensor, bags: Tensor, count: int, shares: Tensor | None = None) -> None:
        order, sizes = bags.argsort(stable=True), torch.bincount(bags, minlength=count)
        self.rows, self.shares = rows[order].int(), None if shares is None else shares[order].float()
        self.starts, self.pieces = (sizes.cumsum(0) - sizes).int(), None
        if rows.device.type == "cuda":
            cuts = torch.arange(0, len(rows), _PIECE, dtype=torch.int32, device=rows.device)
            ends = torch.cat([self.starts, cuts]).unique()
            self.pieces = torch.arange(len(ends), device=rows.device), torch.searchsorted(ends, self.starts)
            self.starts = ends

    def __call__(self, table: Tensor) -> Tensor:
        """(points, B) weights as (lists, B) sums."""
        if self.shares is None and is_lone(table.shape[1], table.device):
            weights = table[:, 0].contiguous().numpy()
            if not weights.any():  # as where the data are not among the points
                return table.new_zeros(len(self.starts), 1)
            return torch.from_numpy(list_sums(weights, self.rows.numpy(), self.starts.numpy()))[:, None]
        sums = embedding_bag(self.rows, table, self.starts, mode="sum", per_sample_weights=self.shares)
        return (
            sums if self.pieces is None else embedding_bag(self.pieces[0], sums, self.pieces[1], mode="sum")
        )

"""Every product of two windows in every pair of axes."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from hepgof.numerics.device import block_elements, tensor
from hepgof.search.subspaces.entries import Entries, scaled
from hepgof.search.subspaces.windows import GROUPS, Windows
from hepgof.types import Array

NEVER = 1e30  # a cost that rules a window out
_LARGEST_START = 1 / 8  # of the events
_SMALL_START = (
    1 / 32
)  # the same; smaller ones gain no precedence, or the far tails' noise would take every place
_DEFICIT = 2 * np.log(4)  # its cost: an excess is taken to be four times as likely
_FLOOR = 0.2  # events, added to each variance, so that the faint edge of a window finds nothing


@dataclass(frozen=True, eq=False)
class Found:
    """K products of windows for each toy: their (B, K) scores, and their (B, K, depth) axes and windows."""

    score: Tensor
    axes: Tensor
    factors: Tensor

    def best(self) -> "Found":
        """Each toy's best one."""
        k = self.score.argmax(1, keepdim=True)
        toy = torch.arange(len(k), device=k.device)[:, None]
        return Found(self.score[toy, k], self.axes[toy, k], self.factors[toy, k])


class Pairs:
    """N points with these (N, axes) `bins`, sorted into the cells of each pair of axes.

    Args:
        aside: The rows of the set-aside events, which tell how much each window holds.
        features: How many of the first axes are plain features. Only those give starts.
    """

    def __init__(
        self, bins: Array, aside: Array, pairs: Array, features: int, windows: Windows, device: torch.device
    ) -> None:
        self.size, self.count = windows.table.shape
        self.bins, self.pairs = tensor(bins.T.copy(), device, torch.uint8), tensor(pairs, device, torch.int64)
        self.features, size, inside = features, self.size, (windows.table > 0).astype(np.float32)
        self.table, self.whole = (
            tensor(windows.table, device, torch.float32),
            int(inside.all(axis=0).argmax()),
        )
        self.cost = tensor(windows.cost[:, None] + windows.cost, device, torch.float32)
        self.ties = tensor(windows.ties, device, torch.float32)
        columns, numbers = bins.T.astype(np.int16, "C"), np.zeros((bins.shape[1],) * 2, np.int64)
        rows, sizes, held = np.empty((len(pairs), len(bins)), np.int32), [np.zeros(1, np.int64)], []
        for p, (a, b) in enumerate(pairs):
            cells = columns[a] * size + columns[b]
            rows[p], numbers[a, b] = cells.argsort(kind="stable"), p
            sizes.append(np.bincount(cells, minlength=size**2))
            held.append(np.bincount(cells[aside], minlength=size**2).reshape(size, size).T)
        self.numbers = tensor(numbers, device, torch.int64)
        self.rows = tensor(rows.ravel(), device, torch.int32)  # the points of each pair's cells in turn
        self.firsts = tensor(np.concatenate(sizes).cumsum(), device, torch.int32)
        share = inside.T @ np.array(held, np.float32) @ inside / len(aside)
        whole = inside.all(axis=0)
        barred = (share > _LARGEST_START) | whole | whole[:, None] | (pairs[:, 1:, None] >= features)
        # Following a start takes time in proportion to its content, so they go by likelihood over content.
        effort = 2 * np.log(share + _SMALL_START) + windows.ties[:, None] + windows.ties + NEVER * barred
        self.effort = tensor(effort, device, torch.float32)
        self.start_cost = self.effort - self.cost

    def search(self, terms: Tensor, extra: Entries | None, starts: int) -> tuple[Found, Found]:
        """Each toy's best window, and the `starts` that are most worth narrowing.

        Args:
            terms: (B, N): each point's data less prediction and its variance, as in `Entries`.
            extra: The toys' further data events.
        """
        histograms, toys, pairs = self._histograms(terms, extra), len(terms), len(self.pairs)
        room = max(1, block_elements(terms.device) // (2 * self.count**2))
        best, grouped = histograms.new_empty(toys, pairs), histograms.new_empty(toys, pairs, GROUPS**2)
        for b in range(0, toys, step := max(1, room // pairs)):
            for p in range(0, pairs, room):
                part = slice(b, b + step), slice(p, p + room)
                scores = _pair_scores(histograms[:, part[0], part[1]], self.table, self.table).sub_(self.cost)
                best[part] = scores.flatten(2).amax(2)
                scores = scores.sub_(self.start_cost[part[1]]).unflatten(2, (GROUPS, -1)).amax(3)
                grouped[part] = scores.unflatten(3, (GROUPS, -1)).amax(4).flatten(2)
        toy, pair = torch.arange(toys, device=best.device)[:, None], best.argmax(1, keepdim=True)
        score, k = (
            _pair_scores(histograms[:, toy, pair], self.table, self.table).sub_(self.cost).flatten(2).max(2)
        )
        found = Found(score, self.pairs[pair], torch.stack([k % self.count, k // self.count], 2))

        chosen, each = grouped.flatten(1).topk(max(starts, 1)).indices, self.count // GROUPS
        pair, own = chosen // GROUPS**2, torch.arange(each, device=best.device)
        first, second = ((g % GROUPS * each)[..., None] + own for g in (chosen, chosen // GROUPS))
        scores = _pair_scores(histograms[:, toy, pair], self.table.T[first].mT, self.table.T[second].mT)
        scores -= self.effort[pair[..., None, None], second[..., None], first[:, :, None]]
        score, k = scores.flatten(2).max(2)
        factors = torch.stack([first[..., 0] + k % each, second[..., 0] + k // each], 2)
        axes = self.pairs[
            pair * (score > -NEVER / 2)
        ]  # one that is ruled out holds nothing, on plain features
        return found, Found(score, axes, factors)

    def under(self, found: Found, terms: Tensor, extra: Entries | None) -> Entries:
        """The points and further events under each product, with the bins of the plain features."""
        axes, factors = found.axes.flatten(0, 1).T, found.factors.flatten(0, 1).T
        first, second = self.table.T[factors[:2]]
        heights = (first[:, :, None] * second[:, None]).flatten(1)
        owner, cell = (heights * (found.score > -NEVER / 2).reshape(-1, 1)).nonzero().T
        place = self.numbers[axes[0], axes[1]][owner] * self.size**2 + cell
        end = self.firsts[place + 1].long()
        run = torch.repeat_interleave(lengths := end - self.firsts[place])  # each cell is one run of `rows`
        shift = (end - lengths.cumsum(0)).index_select(0, run)
        rows = self.rows.index_select(0, shift.add_(torch.arange(len(run), device=run.device))).long()
        flat = (owner // found.axes.shape[1] * terms.shape[1]).index_select(0, run).add_(rows)
        weighted = scaled(terms.view(-1).index_select(0, flat), heights[owner, cell].index_select(0, run))
        entries = Entries(self.bins[: self.features], rows, owner.index_select(0, run), weighted)
        if extra is not None:
            entries = entries.joined(self._extra_under(found, extra))
        for axis, factor in zip(axes[2:], factors[2:], strict=True):
            entries = entries.narrowed(self.table.T[factor], axis)
        return entries

    def _extra_under(self, found: Found, extra: Entries) -> Entries:
        bins, toy = extra.bins.T.long(), extra.owner
        a, b = (self.table[bins.gather(1, found.axes[toy, :, k]), found.factors[toy, :, k]] for k in (0, 1))
        row, k = a.mul_(b).mul_(found.score[toy] > -NEVER / 2).nonzero().T
        weighted = scaled(extra.terms[row], a[row, k])
        return Entries(extra.bins[: self.features], row, toy[row] * a.shape[1] + k, weighted)

    def _histograms(self, terms: Tensor, extra: Entries | None) -> Tensor:
        """(2, B, pairs, bins, bins): the residual and the variance."""
        table = torch.view_as_real(terms.T.contiguous()).reshape(terms.shape[1], -1)
        sums = embedding_bag(self.rows, table, self.firsts, mode="sum", include_last_offset=True)
        sums = torch.view_as_complex(sums.unflatten(1, (-1, 2))).T.contiguous()
        if extra is not None:
            columns, first = extra.bins.long(), extra.owner * sums.shape[1]
            numbers = torch.arange(len(self.pairs), device=sums.device)
            for part in numbers.split(max(1, block_elements(sums.device) // max(len(first), 1))):
                a, b = columns[self.pairs[part].T]
                cells = a.add_(part[:, None] * self.size).mul_(self.size).add_(b).add_(first)
                sums.view(-1).scatter_add_(0, cells.reshape(-1), extra.terms.repeat(len(part)))
        return torch.stack([sums.real, sums.imag]).unflatten(2, (-1, self.size, self.size))


def scores_of(sums: Tensor, squares: Tensor) -> Tensor:
    """R² / V, less a deficit's cost. It overwrites its arguments."""
    ratio = torch.div(sums, squares.add_(_FLOOR), out=squares).mul_(sums)
    return ratio.add_(sums.clamp_(-1, 0), alpha=_DEFICIT)


def _pair_scores(histograms: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """(2, ..., bins, bins) histograms as scores, (..., the second axis's windows, the first's)."""
    sums = (histograms[0] @ second).mT.contiguous() @ first
    return scores_of(sums, (histograms[1] @ second**2).mT.contiguous() @ first**2)

"""The three sums over a toy's events that the published statistic needs, in two ways.

Any toy is a dense row of weights. But where the events have one weight and there are no nuisances, a toy
is the whole pool with a few events moved to the data, and a CPU does better to visit only those.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hepgof.model.views.points import PointBatch
from hepgof.numerics.compiled import compiled
from hepgof.numerics.device import tensor
from hepgof.search.columns import Columns
from hepgof.search.points import Toys
from hepgof.types import Array

_BLOCK = 256  # events whose columns stay in the cache while every toy visits them


class DenseSums:
    """Sums over toys of any kind, with the reference at their fitted nuisances."""

    def __init__(self, columns: Columns, toys: Toys) -> None:
        self.columns, self.data = columns, toys.weights.data
        self.yields, self.reference = toys.weights.yields, toys.weights.reference
        if toys.points.view.response.size:
            ratio = torch.exp(toys.powers(toys.nuisances.x) @ toys.points.response.T)
            self.yields, self.reference = self.yields * ratio, self.reference * ratio

    def excess(self) -> Tensor:
        """Σ_data Φ - Σ_reference w Φ."""
        return self.columns.excess(self.data, self.reference)

    def product(self, alpha: Tensor, toys: Any) -> Tensor:
        """Σ_data f Φ + Σ_reference m f Φ, for some toys."""
        total, single = torch.zeros_like(alpha), alpha.float()
        for rows, block in self.columns.blocks(len(alpha)):
            total += (single @ block.T).mul_(self.yields[toys, rows] + self.data[toys, rows]) @ block
        return total

    def integral(self, values: Tensor, rows: slice) -> Tensor:
        """Σ_reference m × values, over a block of events. It overwrites the values."""
        return values.mul_(self.yields[:, rows]).sum(1)


@dataclass(frozen=True, eq=False)
class Whole:
    """The pool's sums with the weights of events that stay in the reference."""

    weights: Tensor
    first: Tensor  # Σ w Φ
    second: Tensor  # Σ w Φ Φᵀ

    @classmethod
    def of(cls, columns: Columns, weights: Array) -> "Whole":
        """The sums for these weights."""
        row = tensor(weights, columns.device, torch.float32)[None]
        return cls(row[0], columns.excess(row, torch.zeros_like(row))[0], columns.gram(row[0]))


class SparseSums:
    """The same sums as those of the whole pool, corrected at each toy's pseudo-data."""

    def __init__(self, columns: Columns, whole: Whole, batch: PointBatch) -> None:
        self.columns, self.whole, self.scale = columns, whole, tensor(batch.scale, columns.device)[:, None]
        self.picks = batch.removed.values.copy()
        self.cuts = _cut(self.picks, batch.removed.offsets, columns.rows)

    def excess(self) -> Tensor:
        return (
            self._at_picks(self.cuts, self.scale, np.empty((0, 0), np.float32))
            - self.scale * self.whole.first
        )

    def product(self, alpha: Tensor, toys: Any) -> Tensor:
        cuts, scale = torch.from_numpy(self.cuts)[toys].numpy(), self.scale[toys]
        return scale * (alpha @ self.whole.second) + self._at_picks(cuts, -scale, alpha.float().numpy())

    def integral(self, values: Tensor, rows: slice) -> Tensor:
        _clear(values.numpy(), rows.start, self.picks, self.cuts)
        return self.scale[:, 0] * (values @ self.whole.weights[rows])

    def _at_picks(self, cuts: Array, scale: Tensor, alpha: Array) -> Tensor:
        """Σ_data (1 + scale × w) f Φ, on torch's number of threads. With no α, f is 1."""
        threads = torch.get_num_threads()
        arrays = self.columns.kept.numpy(), self.whole.weights.numpy(), self.picks, cuts
        ends = np.linspace(0, cuts.shape[1] - 1, threads + 1).astype(int)

        def part(k: int) -> Array:
            return _sum_rows(*arrays, scale[:, 0].float().numpy(), alpha, ends[k], ends[k + 1])

        with ThreadPoolExecutor(threads) as pool:
            return torch.from_numpy(np.sum(list(pool.map(part, range(threads))), axis=0))


@compiled
def _cut(picks: Array, offsets: Array, events: int) -> Array:
    """Put each toy's picks in order, and find where those of each block start."""
    cuts = np.empty((len(offsets) - 1, -(-events // _BLOCK) + 1), np.int64)
    for b in range(len(cuts)):
        own = picks[offsets[b] : offsets[b + 1]]
        if (own[1:] < own[:-1]).any():
            own.sort()
        cuts[b] = offsets[b] + np.searchsorted(own, np.arange(cuts.shape[1]) * _BLOCK)
    return cuts


@compiled
def _clear(values: Array, start: int, picks: Array, cuts: Array) -> None:
    """Zero each toy's values at its picks. The first column is the event `start`."""
    stop = start + values.shape[1]
    for b in range(len(values)):
        for k in range(cuts[b, start // _BLOCK], cuts[b, -(-stop // _BLOCK)]):
            if start <= picks[k] < stop:
                values[b, picks[k] - start] = 0


@compiled(fastmath={"reassoc", "contract"})
def _sum_rows(
    phi: Array, weights: Array, picks: Array, cuts: Array, scale: Array, alpha: Array, start: int, stop: int
) -> Array:
    """The sum over some blocks. Four events go together, so that they share the loads of α and the sum."""
    width, one, zero = phi.shape[1], np.float32(1), np.float32(0)
    out, part = np.zeros((len(cuts), width)), np.empty(width, np.float32)
    for block in range(start, stop):
        for b in range(len(cuts)):
            part[:] = 0
            last = cuts[b, block + 1] - 1
            for k in range(cuts[b, block], last + 1, 4):
                p, q = np.uint64(picks[k]), np.uint64(picks[min(k + 1, last)])
                r, s = np.uint64(picks[min(k + 2, last)]), np.uint64(picks[min(k + 3, last)])
                fp = fq = fr = fs = one
                if len(alpha):
                    fp = fq = fr = fs = zero
                    for j in range(width):
                        a = alpha[b, j]
                        fp, fq, fr, fs = (
                            fp + phi[p, j] * a,
                            fq + phi[q, j] * a,
                            fr + phi[r, j] * a,
                            fs + phi[s, j] * a,
                        )
                fp *= one + scale[b] * weights[p]
                fq *= one + scale[b] * weights[q] if k + 1 <= last else zero
                fr *= one + scale[b] * weights[r] if k + 2 <= last else zero
                fs *= one + scale[b] * weights[s] if k + 3 <= last else zero
                for j in range(width):
                    part[j] += fp * phi[p, j] + fq * phi[q, j] + fr * phi[r, j] + fs * phi[s, j]
            for j in range(width):
                out[b, j] += part[j]
    return out

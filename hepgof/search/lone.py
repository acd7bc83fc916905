"""Sums for a batch of one on a CPU, such as the data. torch's routines are made for many columns."""

from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hepgof.numerics.compiled import compiled
from hepgof.numerics.likelihood import Likelihood
from hepgof.numerics.threads import map_threads
from hepgof.numerics.tilting import tilted
from hepgof.types import Array

_RUN = 10  # 2¹⁰ points are summed in float32
_AT_ONCE = 16  # blocks, which may have to be computed and held


def is_lone(toys: int, device: torch.device) -> bool:
    """Whether these sums serve."""
    return toys == 1 and device.type == "cpu"


@dataclass(frozen=True, eq=False)
class LoneLikelihood(Likelihood):
    """The likelihood of one toy, which reads the columns once where two products would read them twice."""

    def integral(self, coefficients: Tensor, rows: Any) -> tuple[Tensor, Tensor]:
        value, slopes = 0.0, np.zeros(tuple(coefficients.shape))
        single, yields = coefficients.float().numpy(), self.yields[0].numpy()

        def block_sums(block: tuple[slice, Tensor]) -> tuple[float, Array]:
            points, columns = block
            runs = np.arange(len(columns)) >> _RUN
            return tilted(columns.contiguous().numpy(), runs, runs[-1] + 1, yields[points], single)

        for blocks in batched(self.blocks, _AT_ONCE):
            for part, sums in map_threads(block_sums, blocks, torch.get_num_threads()):
                value, slopes = value + part, slopes + sums.sum(axis=1, dtype=np.float64)
        return torch.tensor([value], dtype=torch.float64), torch.from_numpy(slopes)


@compiled(fastmath={"reassoc"})
def list_sums(weights: Array, rows: Array, starts: Array) -> Array:
    """The sum of the weights at each list of rows."""
    sums = np.zeros(len(starts), weights.dtype)
    for k in range(len(starts)):
        total = 0.0
        for i in range(np.uint64(starts[k]), np.uint64(starts[k + 1] if k + 1 < len(starts) else len(rows))):
            total += weights[np.uint32(rows[i])]
        sums[k] = total
    return sums

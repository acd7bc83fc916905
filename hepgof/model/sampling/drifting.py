"""The picks of drifting toys.

They have the law of `PseudoDataSampler`'s, and are hashes too. But a toy has many keys, which its draws take
in turn, so a new key redraws a few of its events and leaves the others. A toy's state is thus small, and its
cost grows with its events and not with the pool.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hepgof.lazy import DropsCaches
from hepgof.model.sampling import loops
from hepgof.numerics.drifting import Drifting
from hepgof.numerics.ragged import Ragged
from hepgof.types import Array

_MOST_KEYS = 4096  # so that the smallest step of a chain still redraws about one
_FARTHEST = 8  # standard deviations of a log rate, at which its doubt is cut off
_LARGEST_RISE = 3.0  # of a log rate; a plain toy's doubts at most double a rate


def keys_of(toys: Drifting, purpose: str, items: float) -> Array:
    """(toys, a power of 2): the keys of about so many items."""
    width = min(2 ** int(2 * items + 64).bit_length(), _MOST_KEYS)
    return toys.redrawn(purpose, lambda rng, n: rng.integers(2**32, size=n, dtype=np.uint32), width)


@dataclass(frozen=True, eq=False)
class DriftingSampler(DropsCaches):
    """Events that are data with the odds `rates` or, if `replace`, come up that often on average.

    A toy multiplies each rate by exp(z · doubts - |doubts|² / 2), with normal numbers z of its own. It draws
    at the highest rates that this allows, and passes over a share of its draws.
    """

    rates: Array  # (N,)
    doubts: Array  # (N, K), where K may be 0
    simulated: int  # the first so many rates add up to the expected count
    replace: bool

    def draw(self, toys: Drifting, size: int | None, normalised: bool) -> Ragged:
        """Each toy's rows: `size` of them, a Poisson number if `normalised`, or else each independently."""
        z, (total, slope) = toys.normal("doubts", (len(toys), self.doubts.shape[1])), self._expected
        table, mean_draws, events = self._table
        if size is None and not (normalised or self.replace):
            wanted = draws = toys.generator("draws").poisson(mean_draws, len(toys))
        else:
            means = total * np.exp(z @ slope - slope @ slope / 2)
            wanted = toys.generator("counts").poisson(means) if size is None else np.full(len(toys), size)
            draws = 1000 * (wanted + 10)
        wanted = wanted if self.replace else np.minimum(wanted, events - 1)
        picks, offsets = np.empty(wanted.sum(), np.int32), np.zeros(len(toys) + 1, np.int64)
        keys, thinning = keys_of(toys, "picks", total), (*self._thinning, self.doubts, z.astype(np.float32))
        loops.pick_by_keys(picks, offsets, keys, draws, wanted, table, self.replace, *thinning)
        return Ragged(picks[: offsets[-1]], offsets)

    @cached_property
    def _expected(self) -> tuple[float, Array]:
        """The count, and the slope of its logarithm in z."""
        rates = self.rates[: self.simulated]
        return float(rates.sum()), rates.astype(np.float32) @ self.doubts[: len(rates)] / rates.sum()

    @cached_property
    def _thinning(self) -> tuple[Array, Array, Array]:
        """The rates at z = 0, how often each event comes up on average, and the share that always counts."""
        variances = np.einsum("nk,nk->n", self.doubts, self.doubts).astype(np.float64)
        middle, reach = self.rates * np.exp(-variances / 2), _FARTHEST * np.sqrt(variances)
        highest = self.rates if self.replace else np.log1p(self.rates * np.exp(reach.clip(max=_LARGEST_RISE)))
        return middle, highest, np.log1p(middle * np.exp(-reach)) / highest.clip(1e-300)

    @cached_property
    def _table(self) -> tuple[Array, float, int]:
        """The alias table, the mean number of draws, and how many events can come up."""
        highest = self._thinning[1]
        return loops.alias_table(highest), float(highest.sum()), int(np.count_nonzero(highest))

"""Probabilities of regions under a law of several dimensions, at each toy's parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hepgof.distributions.distribution import Distribution
from hepgof.lazy import DropsCaches
from hepgof.numerics.randomness import fixed_stream
from hepgof.types import Array

_COARSE = 2**13  # points that are reweighted for each toy, so that they cost as much as a toy's own events
_FINE_PER_EVENT = 16  # so that even random points would add only 1/16 to the data's variance
_MOST_VALUES = 2**24  # coordinates of the fine points: 128 MB


@dataclass(frozen=True, eq=False)
class Quadrature(DropsCaches):
    """Many points give a probability at `center`. A few, reweighted, give its relative change from there."""

    law: Distribution
    center: Array  # (P,)
    events: float  # how many data events are expected

    @cached_property
    def fine(self) -> tuple[Array, Array]:
        """Points and their weights, enough that their error is small beside the data's."""
        wanted = np.clip(_FINE_PER_EVENT * self.events, 2**15, max(_MOST_VALUES / self.law.dimension, 2**15))
        return self.law.nodes(fixed_stream("fine nodes"), 2 ** round(np.log2(wanted)), self.center)

    @cached_property
    def coarse(self) -> tuple[Array, Array]:
        """Fewer points and their weights."""
        return self.law.nodes(fixed_stream("coarse nodes"), _COARSE, self.center)

    @np.errstate(all="ignore")
    def ratios(self, x: Array, p: Array) -> Array:
        """(B, n): the density of these (n, d) points at each row of `p`, over that at `center`."""
        logs = self.law.log_density(x[None], p) - self.law.log_density(x[None], self.center[None])
        return np.exp(np.nan_to_num(logs).clip(max=20))

    def change(self, p: Array, sums: Callable[[Array], Array]) -> Array | float:
        """The factor on regions' probabilities. `sums` takes (B, n) weights of `coarse` to (B, regions)."""
        if (p == self.center).all():
            return 1.0
        x, weights = self.coarse
        parts = []
        for start in range(0, len(p), 64):
            moved = weights * self.ratios(x, p[start : start + 64])
            parts.append(sums(moved / moved.sum(axis=1, keepdims=True)))
        before = sums(weights[None])
        return np.where(before > 0, np.vstack(parts) / np.where(before > 0, before, 1), 1)

    def bin_shares(self, edges: Mapping[int, Array], p: Array) -> Array:
        """(B or 1, bins): the probability of each bin of a grid, flow bins included."""
        shape = [len(ends) + 1 for ends in edges.values()]
        size, key = int(np.prod(shape)), tuple((j, np.asarray(ends).tobytes()) for j, ends in edges.items())
        if key not in self._grids:
            fine, coarse = (
                np.ravel_multi_index(
                    [np.searchsorted(ends, x[:, j], "right") for j, ends in edges.items()], shape
                )
                for x, _ in (self.fine, self.coarse)
            )
            self._grids[key] = np.bincount(fine, self.fine[1], size), coarse
        nominal, cell = self._grids[key]
        shares = nominal[None] * self.change(
            p, lambda rows: np.array([np.bincount(cell, w, size) for w in rows])
        )
        return shares / shares.sum(axis=1, keepdims=True)

    @cached_property
    def _grids(self) -> dict[object, tuple[Array, Array]]:
        return {}

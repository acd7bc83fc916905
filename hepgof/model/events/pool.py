"""The weighted events that toys are made from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hepgof.numerics.neighbourhoods import Neighbourhoods, effective_size
from hepgof.types import Array

_KNOWN_SIGN = 100  # effective events, which give a cell's mean sign to a tenth of itself
_OWN_SIGN = 4  # effective events, with which a process's yield is positive by 2σ


@dataclass(frozen=True, eq=False)
class Pool:
    """Weighted events.

    `yields` is the number of data events that each stands for: its weight or, where signs are mixed, its
    weight's size times the mean sign of its process around it.
    """

    x: Array
    weights: Array
    yields: Array
    process: Array
    sign_cell: Array | None = None  # the events that share a mean sign; None if no weight is negative

    @classmethod
    def of(cls, x: Array, weights: Array, process: Array | None = None) -> "Pool":
        """The pool of a simulation."""
        process = np.zeros(len(x), np.intp) if process is None else process
        if weights.min() >= 0:
            return cls(x, weights, weights, process)
        cell = _sign_cells(x, weights, process)
        return cls(x, weights, _yields(weights, cell), process, cell)

    def __len__(self) -> int:
        return len(self.x)

    def yields_of(self, weights: Array) -> Array:
        """What `yields` would be with other weights."""
        if self.sign_cell is None:
            return weights if weights.min() >= 0 else Pool.of(self.x, weights, self.process).yields
        return _yields(weights, self.sign_cell)

    @cached_property
    def positive(self) -> Array | None:
        """Each event's chance of a positive sign when signs are redrawn; None if none is negative."""
        if self.sign_cell is None:
            return None
        sizes = np.abs(self.weights)
        return (1 + self.yields / np.where(sizes > 0, sizes, 1)) / 2

    def joined(self, data: Array, donors: Array, factors: Array) -> "Pool":
        """This pool, then the data, each with its donor's process and `factors` times its weight."""
        rows, factors = np.append(np.arange(len(self)), donors), np.append(np.ones(len(self)), factors)
        cell = None if self.sign_cell is None else self.sign_cell[rows]
        weights, yields = self.weights[rows] * factors, self.yields[rows] * factors
        return Pool(np.concatenate([self.x, data]), weights, yields, self.process[rows], cell)


def _yields(weights: Array, cell: Array) -> Array:
    sizes = np.abs(weights)
    return sizes * (np.bincount(cell, weights).clip(0) / np.maximum(np.bincount(cell, sizes), 1e-300))[cell]


def _sign_cells(x: Array, weights: Array, process: Array) -> Array:
    """Cells within each process. One that subtracts from the others, as interference does, shares theirs."""
    sums, squares, sizes = (np.bincount(process, part) for part in (weights, weights**2, np.abs(weights)))
    doubtful = (sums < sizes) & (sums < np.sqrt(_OWN_SIGN * squares))
    group = np.arange(len(sums))
    for p in np.argsort(-sums) if doubtful.any() else ():
        doubtful[p] = True
        if effective_size(weights[doubtful[process]]) >= _OWN_SIGN:
            break
    if (sums[sizes > 0] < -np.sqrt(_OWN_SIGN * squares[sizes > 0])).any():
        doubtful[:] = True
    group[doubtful] = len(sums)
    cell = np.zeros(len(x), np.intp)
    for g in np.unique(group[sizes > 0]):
        rows = np.flatnonzero(group[process] == g)
        cell[rows] = cell.max() + 1
        if weights[rows].min() < 0:
            cell[rows] += Neighbourhoods.of(x[rows], weights[rows], _KNOWN_SIGN, depth=7)(x[rows])
    return cell

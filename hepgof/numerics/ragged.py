"""Lists of unequal length, one for each toy."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from hepgof.types import Array


@dataclass(frozen=True, eq=False)
class Ragged:
    """Rows of B toys, end to end: toy b has `values[offsets[b] : offsets[b + 1]]`."""

    values: Array
    offsets: Array

    @classmethod
    def single(cls, values: Array) -> "Ragged":
        """One toy."""
        return cls(values, np.array([0, len(values)]))

    @property
    def counts(self) -> Array:
        """How many rows each toy has."""
        return np.diff(self.offsets)

    def joined(self, other: "Ragged") -> "Ragged":
        """Each toy's rows here, then its rows there."""
        values = np.insert(self.values, np.repeat(self.offsets[1:], other.counts), other.values, axis=0)
        return Ragged(values, self.offsets + other.offsets)

    def __getitem__(self, toy: int) -> Array:
        return self.values[self.offsets[toy] : self.offsets[toy + 1]]


def real_rows(counts: Array, width: int) -> Array | Literal[True]:
    """Which entries of rows padded to `width` are real; True if all are."""
    return True if (counts == width).all() else np.arange(width) < counts[:, None]


def padded(rows: Ragged, filler: Any) -> Array:
    """Ragged rows as (B, n, ...), each toy followed by `filler`."""
    counts = rows.counts
    shape = (len(counts), int(counts.max()), *rows.values.shape[1:])
    if (mask := real_rows(counts, shape[1])) is True:
        return rows.values.reshape(shape)
    out = np.full(shape, filler, rows.values.dtype)
    out[mask] = rows.values
    return out

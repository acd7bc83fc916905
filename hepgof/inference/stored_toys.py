"""Toys that are kept, with what they were thrown for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inference.toys import Job, Table
from hepgof.types import Array

_SPOT_CHECK = 2  # toys at each end that are thrown again; a changed statistic changes nearly every toy
_ROUNDING = 1e-3  # what fits in single precision, or on two machines, differ by
_OF_WIDTH = 0.05  # of the toys' spread: a shift by this much moves Z by about 0.05
# Rounding can send a network's fit to another minimum, so only this share of its toys must agree. Two
# unrelated toys agree with a chance of 3%, and two pairs of four with one of 0.5%.
_AGREEING = 0.5


@dataclass(frozen=True, eq=False)
class StoredToys:
    """Toys from number `start` on, and what they were thrown for."""

    start: int
    table: Table
    at: Array  # the true parameter values
    data_digest: str  # a digest of the data that they were made from, if any

    def to_stored(self) -> dict[str, Any]:
        """What a file holds. The keys belong to the format, whatever the fields are called."""
        return {"start": self.start, "table": self.table.to_stored(), "at": self.at, "seen": self.data_digest}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "StoredToys":
        """The toys that `to_stored` described."""
        return cls(stored["start"], Table.from_stored(stored["table"]), stored["at"], stored["seen"])

    @property
    def stop(self) -> int:
        """The number of the next toy."""
        return self.start + len(self.table)

    def serves(self, at: Array, data_digest: str) -> bool:
        """Whether these are the toys of that null. Fits on two machines differ by rounding."""
        if data_digest != self.data_digest or np.shape(at) != np.shape(self.at):
            return False
        return bool(np.allclose(at, self.at, rtol=_ROUNDING, atol=_ROUNDING))

    def part(self, toys: range) -> Table:
        """Some of these toys, by their numbers."""
        rows = slice(toys.start - self.start, toys.stop - self.start)
        return Table.from_stored({key: column[rows] for key, column in self.table.to_stored().items()})

    def holds(self, other: "StoredToys") -> bool:
        """Whether each of the other's toys is among these, within rounding."""
        if other.start < self.start or other.stop > self.stop or not self.serves(other.at, other.data_digest):
            return False
        ours, theirs = self.part(range(other.start, other.stop)).standard, other.table.standard
        return ours.shape == theirs.shape and bool(self._close(ours, theirs).all())

    def reproduced_by(self, job: Job) -> bool:
        """Whether this code gives the first and last of these toys."""
        stored = self.table.standard
        strict = np.concatenate([np.full(len(s.channels), s.reproducible) for s in job.statistics])
        if len(strict) != stored.shape[1]:
            return False
        toys = range(self.start, self.stop)
        ends = [toys] if len(toys) <= 2 * _SPOT_CHECK else [toys[:_SPOT_CHECK], toys[-_SPOT_CHECK:]]
        again = np.vstack([job(end).standard for end in ends])
        agreeing = self._close(again, np.vstack([self.part(end).standard for end in ends])).mean(axis=0)
        return bool((agreeing >= np.where(strict, 1, _AGREEING)).all())

    def _close(self, a: Array, b: Array) -> Array:
        width = np.nan_to_num(self.table.standard[:1000], posinf=0, neginf=0).std(axis=0)
        return np.isclose(a, b, rtol=_ROUNDING, atol=_OF_WIDTH * width + 1e-9, equal_nan=True)

    @staticmethod
    def join(parts: Sequence["StoredToys"], toys: int) -> "StoredToys":
        """All `toys` toys, from parts in any order that hold each of them once."""
        parts = sorted(parts, key=lambda part: part.start)
        for stop, start in zip([0, *(p.stop for p in parts)], [*(p.start for p in parts), toys], strict=True):
            if start < stop:
                raise HepgofError(f"toy {start} is in two shards; give each shard once")
            if start > stop:
                raise HepgofError(f"toys {stop} to {start - 1} are missing; a shard has not been given")
        if not all(part.serves(parts[0].at, parts[0].data_digest) for part in parts):
            raise HepgofError("the shards were thrown for different data or nuisance values")
        return replace(parts[0], table=Table.join([part.table for part in parts]))

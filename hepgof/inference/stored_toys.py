"""Toys that are kept, with what they were thrown for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inference.toys import Job, Table
from hepgof.types import Array

_SPOT_CHECK = 2  # toys at each end that are thrown again before the others are trusted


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
        return data_digest == self.data_digest and bool(np.allclose(at, self.at, rtol=1e-3, atol=1e-3))

    def reproduced_by(self, job: Job) -> bool:
        """Whether this code gives the first and last of these toys."""
        stored = self.table.standard
        checked = np.concatenate([np.full(len(s.channels), s.reproducible) for s in job.statistics])
        if len(checked) != stored.shape[1]:
            return False
        if not checked.any():
            return True
        toys = range(self.start, self.stop)
        again = np.vstack([job(toys[:_SPOT_CHECK]).standard, job(toys[-_SPOT_CHECK:]).standard])
        before = np.vstack([stored[:_SPOT_CHECK], stored[-_SPOT_CHECK:]])
        width = np.nan_to_num(stored[:1000], posinf=0, neginf=0).std(axis=0)
        return bool(
            np.isclose(again, before, rtol=1e-3, atol=0.05 * width + 1e-9, equal_nan=True)[:, checked].all()
        )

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

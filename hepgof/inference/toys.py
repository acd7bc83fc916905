"""The toy loop."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from hepgof.inference.executors import map_blocks
from hepgof.method import Statistic, Values
from hepgof.model.base import Batch, Model
from hepgof.types import Array, Progress

_STORED = ("statistic", "standard", "delta", "converged")


@dataclass(frozen=True, eq=False)
class Table:
    """The statistics of some toys, each (toys, channels)."""

    statistic: Array
    standard: Array  # (statistic - offset) / scale, which is what is ranked; NaN for a failed toy
    delta: Array  # NaN for methods without one
    converged: Array

    @classmethod
    def of(cls, values: Sequence[Values]) -> "Table":
        """The channels of several methods, side by side."""

        def side_by_side(parts: list[Any]) -> Array:
            return np.hstack(
                [np.broadcast_to(p, v.statistic.shape) for p, v in zip(parts, values, strict=True)]
            )

        with np.errstate(invalid="ignore"):
            standard = [(v.statistic - v.offset) / v.scale for v in values]
        return cls(
            side_by_side([v.statistic for v in values]).astype(np.float64),
            side_by_side(standard).astype(np.float64),
            side_by_side([np.nan if v.delta is None else v.delta for v in values]).astype(np.float32),
            side_by_side([True if v.converged is None else v.converged for v in values]),
        )

    @classmethod
    def join(cls, tables: Sequence["Table"]) -> "Table":
        """Tables of successive toys, end to end."""
        return cls(*(np.concatenate([getattr(table, f.name) for table in tables]) for f in fields(cls)))

    def to_stored(self) -> dict[str, Array]:
        """What a file holds. The keys belong to the format, whatever the fields are called."""
        return dict(zip(_STORED, (self.statistic, self.standard, self.delta, self.converged), strict=True))

    @classmethod
    def from_stored(cls, stored: Mapping[str, Array]) -> "Table":
        """The table that `to_stored` described."""
        return cls(*(stored[key] for key in _STORED))

    def __len__(self) -> int:
        return len(self.statistic)


@dataclass(frozen=True, eq=False)
class Job:
    """Everything that turns toy numbers into statistics."""

    model: Any  # a `Model`, or anything else with its `draw` and `batch_size`
    statistics: Sequence[Statistic]
    at: Array
    injection: Callable[[Model, Batch], Batch] | None = None  # changes each batch's data

    @property
    def batch_size(self) -> int:
        """The most toys that the model and every method can hold at once."""
        return min([self.model.batch_size, *(s.batch_size for s in self.statistics if s.batch_size)])

    def __call__(self, toys: range) -> Table:
        """The statistics of these toys."""
        # Once glibc has freed a block this large, it keeps a batch's memory for the next and does not map
        # it anew, which would double the cost of a cheap toy. The block is never touched.
        np.empty(4_000_000)
        return Table.join(
            [self.measure(self.model.draw(part, self.at)) for part in split(toys, self.batch_size)]
        )

    def measure(self, batch: Batch) -> Table:
        """The statistics of one batch."""
        batch = self.injection(self.model, batch) if self.injection else batch
        return Table.of([statistic(batch) for statistic in self.statistics])


def throw(job: Job, toys: range, executor: Any = None, progress: Progress | None = None) -> Table:
    """The statistics of these toys, in order, here or on an executor's workers."""
    results: Iterator[tuple[int, Table]]
    if executor is None:
        blocks = split(toys, job.batch_size)
        results = ((k, job(block)) for k, block in enumerate(blocks))
    else:
        blocks = split(toys, max(min(job.batch_size, -(-len(toys) // 8)), -(-len(toys) // 256)))
        on_gpu = any(statistic.on_gpu for statistic in job.statistics)
        results = map_blocks(executor, job, blocks, on_gpu=on_gpu)
    tables, done = {}, 0
    for k, table in results:
        tables[k] = table
        done += len(table)
        if progress:
            progress(done, len(toys))
    return Table.join([tables[k] for k in range(len(blocks))])


def part_of_progress(progress: Progress | None, k: int, parts: int) -> Progress | None:
    """What reports step k of several equal steps to `progress`."""
    return (
        None
        if progress is None
        else lambda done, total: progress(1000 * k + 1000 * done // total, 1000 * parts)
    )


def split(toys: range, most: int) -> list[range]:
    """Nearly equal parts of at most `most` toys."""
    parts = -(-len(toys) // most)
    return [part_of(toys, k, parts) for k in range(parts)]


def part_of(toys: range, k: int, parts: int) -> range:
    """Part k of `parts`, counting from 0."""
    return toys[len(toys) * k // parts : len(toys) * (k + 1) // parts]

"""The toy loop."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inference.executors import map_blocks
from hepgof.inference.gpus import driving, room
from hepgof.lazy import DropsCaches
from hepgof.method import Statistic, Values
from hepgof.model.base import Batch, Model
from hepgof.numerics.precision import full_precision
from hepgof.numerics.threads import fair_share
from hepgof.types import Array, Progress

_STORED = ("statistic", "standard", "delta", "converged")


@dataclass(frozen=True, eq=False)
class Table:
    """The statistics of some toys, each (toys, channels)."""

    statistic: Array
    standard: Array  # (statistic - offset) / scale, which is what is ranked; NaN for a failed toy
    delta: Array  # NaN for methods without one
    converged: Array
    by_region: Array = field(default_factory=lambda: np.empty((0, 0)))  # which count in no global p-value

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
            np.hstack([v.statistic[:, :0] if v.by_region is None else v.by_region for v in values]),
        )

    @classmethod
    def join(cls, tables: Sequence["Table"]) -> "Table":
        """Tables of successive toys, end to end."""
        alike = len({table.by_region.shape[1] for table in tables}) == 1  # older files have no such columns
        names = [f.name for f in fields(cls)][: len(_STORED) + alike]
        return cls(*(np.concatenate([getattr(table, name) for table in tables]) for name in names))

    def to_stored(self) -> dict[str, Array]:
        """What a file holds. The keys belong to the format, whatever the fields are called."""
        stored = dict(zip(_STORED, (self.statistic, self.standard, self.delta, self.converged), strict=True))
        return stored | ({"regions": self.by_region} if self.by_region.size else {})

    @classmethod
    def from_stored(cls, stored: Mapping[str, Array]) -> "Table":
        """The table that `to_stored` described."""
        return cls(*(stored[key] for key in (*_STORED, "regions") if key in stored))

    def __len__(self) -> int:
        return len(self.statistic)


@dataclass(frozen=True, eq=False)
class Job(DropsCaches):
    """Everything that turns toy numbers into statistics."""

    model: Any  # a `Model`, or anything else with its `draw` and `batch_size`
    statistics: Sequence[Statistic]
    at: Array
    injection: Callable[[Model, Batch], Batch] | None = None  # changes each batch's data

    @cached_property
    def batch_size(self) -> int:
        """The most toys that the model and every method can hold at once on this machine."""
        rooms = [room(statistic.device) for statistic in self.statistics]
        sizes = [
            s.batch_size * times for s, times in zip(self.statistics, rooms, strict=True) if s.batch_size
        ]
        return min([self.model.batch_size * min(rooms), *sizes])

    @property
    def wants_gpu(self) -> bool:
        """Whether a method would use a GPU where there is one."""
        return any(statistic.wants_gpu for statistic in self.statistics)

    def __call__(self, toys: range) -> Table:
        """The statistics of these toys. Where memory runs out, batches become smaller."""
        # Once glibc has freed a block this large, it keeps a batch's memory for the next and does not map
        # it anew, which would double the cost of a cheap toy. The block is never touched.
        np.empty(4_000_000)
        tables = []
        while toys:
            part = part_of(toys, 0, -(-len(toys) // self.batch_size))
            try:
                tables.append(self.measure(self.model.draw(part, self.at)))
                toys = toys[len(part) :]
            except (MemoryError, RuntimeError) as error:
                if not isinstance(error, MemoryError) and type(error).__name__ != "OutOfMemoryError":
                    raise
                if len(part) == 1:
                    raise HepgofError("there is not enough memory for one toy; free some") from None
                vars(self)["batch_size"] = len(part) // 2
        return Table.join(tables)

    @full_precision()
    @fair_share()
    def measure(self, batch: Batch) -> Table:
        """The statistics of one batch."""
        batch = self.injection(self.model, batch) if self.injection else batch
        return Table.of([statistic(batch) for statistic in self.statistics])


def throw(job: Job, toys: range, executor: Any = None, progress: Progress | None = None) -> Table:
    """The statistics of these toys, in order, here or on an executor's workers."""
    with driving(executor, job.wants_gpu):
        return _throw(job, toys, executor, progress)


def _throw(job: Job, toys: range, executor: Any, progress: Progress | None) -> Table:
    results: Iterator[tuple[int, Table]]
    if executor is None:
        blocks = split(toys, job.batch_size)
        results = ((k, job(block)) for k, block in enumerate(blocks))
    else:
        blocks = split(toys, max(min(job.batch_size, -(-len(toys) // 8)), -(-len(toys) // 256)))
        results = map_blocks(executor, job, blocks, on_gpu=job.wants_gpu)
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

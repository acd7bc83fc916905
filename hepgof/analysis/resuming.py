"""An executor that keeps each finished block of toys, and throws no toy that the output folder has."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hepgof.analysis.keeping import Shelf, Stamp, stamps_of
from hepgof.errors import HepgofError
from hepgof.inference.executors import Delegate, map_blocks
from hepgof.inference.stored_toys import StoredToys
from hepgof.inference.toys import Job, Table
from hepgof.io import storage
from hepgof.types import Progress

_KIND = "block of toys"


@dataclass(frozen=True)
class Resuming(Delegate):
    """Toys come from calibrations and blocks of the same inputs, however those were split."""

    shelf: Shelf
    executor: Any = None
    progress: Progress | None = None  # counts only the toys that are missing

    def map_blocks(self, job: Any, blocks: Sequence[Any], on_gpu: bool) -> Iterator[tuple[int, Any]]:
        if type(job) is not Job or job.injection is not None:  # not the toys of a null
            yield from map_blocks(self.executor, job, blocks, on_gpu)
            return
        known = self._known(job, range(min(b.start for b in blocks), max(b.stop for b in blocks)))
        parts = [_cover(block, known) for block in blocks]
        gaps = [(k, toys) for k, block in enumerate(parts) for toys, table in block.items() if table is None]

        def finished(k: int) -> list[tuple[int, Table]]:
            tables = [table for table in parts[k].values() if table is not None]
            return [(k, Table.join(tables))] if len(tables) == len(parts[k]) else []

        for k in range(len(blocks)):
            yield from finished(k)
        if not gaps:
            return
        folder = self._folder(self.shelf.code)
        Stamp(self.shelf.inputs, code=self.shelf.code).write(folder / "stamp.json")
        null = {"at": job.at, "seen": job.model.data_digest}
        done, missing = 0, sum(len(toys) for _, toys in gaps)
        for j, table in map_blocks(self.executor, job, [toys for _, toys in gaps], on_gpu):
            k, toys = gaps[j]
            storage.save(
                folder / f"{_stem(job)}-{toys.start}-{toys.stop}.npz", _KIND, table.to_stored() | null
            )
            parts[k][toys], done = table, done + len(toys)
            if self.progress:
                self.progress(done, missing)
            yield from finished(k)

    def _folder(self, code: str) -> Path:
        return self.shelf.output / "toys" / storage.digest([self.shelf.inputs, code])[:16]

    def _known(self, job: Job, wanted: range) -> list[StoredToys]:
        """The stored toys that this job would throw. A few of each origin are thrown again to confirm it."""
        kept, ours = self.shelf.everything(), self.shelf.code
        stamps = [item.stamp for item in kept]
        stamps += stamps_of(self.shelf.output.glob("toys/*/stamp.json"), self.shelf.inputs).values()
        found = [("ours", run) for run in _runs(self._folder(ours), job, wanted)]
        found += [(f"calibration {item.stamp.code}", item.thrown) for item in kept if item.thrown is not None]
        for code in sorted({stamp.code for stamp in stamps} - {ours}):
            found += [(f"blocks {code}", run) for run in _runs(self._folder(code), job, wanted)]
        missing, confirmed, known = np.ones(len(wanted), bool), {"ours": True}, []
        for origin, toys in found:
            held = missing[max(toys.start - wanted.start, 0) : max(toys.stop - wanted.start, 0)]
            if held.any() and toys.serves(job.at, job.model.data_digest):
                if origin not in confirmed:
                    confirmed[origin] = toys.reproduced_by(job)
                if confirmed[origin]:
                    held[:] = False
                    known.append(toys)
        return sorted(known, key=lambda toys: toys.start)


def _stem(job: Job) -> str:
    return storage.digest([job.at, job.model.data_digest])[:16]


def _runs(folder: Path, job: Job, wanted: range) -> list[StoredToys]:
    """A folder's readable blocks of the job's null among the wanted toys, joined where they touch."""
    ending: dict[int, list[list[StoredToys]]] = defaultdict(list)  # the runs, by where they stop
    named, others = [], set()
    for path in folder.glob("[!.]*-*-*.npz"):
        with suppress(ValueError):
            stem, start, stop = path.stem.split("-")
            named.append((int(start), int(stop), stem, path))
    own = {"at": job.at, "seen": job.model.data_digest}  # version 0.1.0 told these only by the name
    for first, end, stem, path in sorted(named):
        if stem in others or first >= wanted.stop or end <= wanted.start:
            continue
        with suppress(HepgofError):
            state = (own if stem == _stem(job) else {"at": None, "seen": None}) | storage.load(path, _KIND)
            block = StoredToys(first, Table.from_stored(state), state["at"], state["seen"])
            if block.serves(job.at, job.model.data_digest):
                run = ending[first].pop() if ending[first] else []
                ending[block.stop].append([*run, block])
            else:
                others.add(stem)
    runs = [run for group in ending.values() for run in group]
    return [replace(run[0], table=Table.join([block.table for block in run])) for run in runs]


def _cover(block: range, known: Sequence[StoredToys]) -> dict[range, Table | None]:
    """The block's parts in order, each with its toys or, where `known` lacks them, with None."""
    parts: dict[range, Table | None] = {}
    reached = block.start
    for toys in known:
        if part := range(max(toys.start, reached), min(toys.stop, block.stop)):
            parts |= {range(reached, part.start): None, part: toys.part(part)}
            reached = part.stop
    parts[range(reached, block.stop)] = None
    return {part: table for part, table in parts.items() if part}

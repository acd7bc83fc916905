"""Toys on disk: finished calibrations with what they were made for, and blocks of unfinished ones."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from hepgof.errors import HepgofError
from hepgof.inference.calibration import Calibration
from hepgof.inference.executors import Delegate, map_blocks
from hepgof.inference.toys import Table
from hepgof.io import storage
from hepgof.io.atomic import write_json


@dataclass(frozen=True)
class Stamp:
    """What an output was made for. It lies beside the output, as JSON."""

    inputs: str  # a digest of everything that decides the output
    content: str = ""  # tells its toys from others for the same inputs
    data: str = ""  # a digest of the data, for toys at their fit
    code: str = ""  # a digest of the hepgof that threw them
    shard: tuple[int, int] = (0, 1)
    chunks: tuple[str, ...] = ()
    version: int = storage.FORMAT_VERSION

    def write(self, path: Path) -> None:
        """Write it atomically."""
        write_json(path, asdict(self))

    @classmethod
    def read(cls, path: Path) -> "Stamp":
        """Read what `write` wrote."""
        try:
            fields = json.loads(path.read_bytes())
            stamp = cls(**fields)
            stamp = replace(stamp, shard=(stamp.shard[0], stamp.shard[1]), chunks=tuple(stamp.chunks))
        except (OSError, ValueError, TypeError, IndexError) as error:
            raise HepgofError(f"cannot read {path} ({error}); repeat the step that writes it") from error
        if stamp.version != storage.FORMAT_VERSION:
            raise HepgofError(
                f"{path} was written by another version of hepgof; repeat the step that writes it"
            )
        return stamp


def save_calibration(calibration: Calibration, path: Path, stamp: Stamp) -> None:
    """Write `path`, which `Calibration.load` reads, and a stamp that fits no other file."""
    calibration.save(path)
    replace(stamp, content=_content(calibration)).write(path.with_suffix(".json"))


def load_calibration(path: Path, inputs: str) -> tuple[Calibration, Stamp]:
    """A stored calibration, which must have been made for these inputs."""
    stamp = Stamp.read(path.with_suffix(".json"))
    if stamp.inputs == inputs:
        calibration = Calibration.load(path)
        if _content(calibration) == stamp.content:
            return calibration, stamp
    raise HepgofError(
        f"{path} was made for other inputs (files, cuts, nuisances, methods or seed); run hepgof "
        "calibrate again"
    )


def _content(calibration: Calibration) -> str:
    """Enough to tell whether the file and its stamp were written together."""
    thrown = calibration.thrown
    toys = None if thrown is None else [thrown.start, thrown.table.statistic[:100]]
    return storage.digest([calibration.fingerprint if thrown is None else toys, calibration.toys])


@dataclass(frozen=True)
class Resuming(Delegate):
    """An executor that keeps each finished block of toys in a folder, and never throws it again."""

    folder: Path  # named for everything but the parameter values and the data that the toys depend on
    executor: Any = None

    def map_blocks(self, job: Any, blocks: Sequence[range], on_gpu: bool) -> Iterator[tuple[int, Table]]:
        stem = storage.digest([job.at, job.model.data_digest])[:16]
        paths = [self.folder / f"{stem}-{block.start}-{block.stop}.npz" for block in blocks]
        waiting = []
        for k, path in enumerate(paths):
            try:
                table = Table.from_stored(storage.load(path, "block of toys"))
            except HepgofError:
                waiting.append(k)
            else:
                yield k, table
        if waiting:
            for j, table in map_blocks(self.executor, job, [blocks[k] for k in waiting], on_gpu):
                storage.save(paths[waiting[j]], "block of toys", table.to_stored())
                yield waiting[j], table

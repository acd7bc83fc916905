"""The outputs of grid jobs, brought together."""

import filecmp
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from hepgof.analysis.keeping import WHOLE, Kept, Shelf, Stamp
from hepgof.errors import HepgofError
from hepgof.inference.calibration import Calibration
from hepgof.io.atomic import atomic


def shard_path(output: Path, step: str, shard: tuple[int, int]) -> Path:
    """Where a shard's stamp lies."""
    return output / "shards" / f"{step}-{shard[0]}-of-{shard[1]}.json"


def find_shards(folders: Sequence[Path], step: str) -> list[Path]:
    """The stamps of a step's shards in some output folders."""
    return [path for folder in folders for path in sorted((folder / "shards").glob(f"{step}-*.json"))]


def merge_chunks(shards: Sequence[Path], is_ours: Callable[[str], bool], store: Path) -> None:
    """Bring the shards' chunks into the store."""
    for path, stamp in zip(shards, _whole_set(shards, is_ours), strict=True):
        for name in (Path(chunk).name for chunk in stamp.chunks):
            source = path.parents[1] / store.name / name
            if (store / name).exists() and (not source.exists() or filecmp.cmp(source, store / name)):
                continue
            if not source.exists():
                raise HepgofError(f"{source} is missing; bring back each job's whole output folder")
            with atomic(store / name) as temporary:
                shutil.copyfile(source, temporary)


def merge_toys(shards: Sequence[Path], shelf: Shelf) -> None:
    """Keep the whole calibration, holding one shard's reference at a time."""
    stamps = _whole_set(shards, shelf.inputs.__eq__)
    merged = Calibration.merge(Calibration.load(Kept.read(path.with_suffix(".npz")).path) for path in shards)
    shelf.keep(merged, replace(stamps[0], shard=WHOLE))


def _whole_set(paths: Sequence[Path], is_ours: Callable[[str], bool]) -> list[Stamp]:
    """The stamps, which must be those of this analysis's shards 0 to n - 1, once each."""
    stamps = [Stamp.read(path) for path in paths]
    seen: dict[int, Path] = {}
    count = stamps[0].shard[1]
    for path, stamp in zip(paths, stamps, strict=True):
        if not is_ours(stamp.inputs):
            raise HepgofError(f"{path} is a shard of another analysis, or of an earlier config; remove it")
        if (stamp.inputs, stamp.shard[1]) != (stamps[0].inputs, count):
            raise HepgofError(f"{paths[0]} and {path} belong to different sets of shards; remove one set")
        if stamp.code != stamps[0].code:
            raise HepgofError(
                f"{paths[0]} and {path} were written by different versions of hepgof; "
                "repeat the older one's command, which keeps the toys that have not changed"
            )
        if stamp.shard[0] in seen:
            raise HepgofError(
                f"shard {stamp.shard[0]}/{count} is there twice, as {seen[stamp.shard[0]]} and {path}"
            )
        seen[stamp.shard[0]] = path
    if missing := [f"{k}/{count}" for k in range(count) if k not in seen]:
        step = paths[0].name.partition("-")[0]
        raise HepgofError(f"{len(missing)} of {count} {step} shards are missing: {', '.join(missing[:20])}")
    return stamps

"""Calibrations on disk, with what they were made for. None is lost to a newer one."""

import json
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from hepgof.errors import HepgofError
from hepgof.inference.calibration import Calibration
from hepgof.inference.stored_toys import StoredToys
from hepgof.inputs.reference import Reference
from hepgof.io import storage
from hepgof.io.atomic import write_json

WHOLE = (0, 1)  # the one shard of one


@dataclass(frozen=True)
class Stamp:
    """What an output was made for. It lies beside the output, as JSON."""

    inputs: str  # a digest of everything that decides the output
    content: str = ""  # tells its toys from others for the same inputs
    data: str = ""  # a digest of the data, for toys at their fit
    code: str = ""  # a digest of the hepgof that threw them
    shard: tuple[int, int] = WHOLE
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
        if stamp.version > storage.FORMAT_VERSION:
            raise HepgofError(f"{path} was written by a newer hepgof; upgrade hepgof")
        return stamp


def stamps_of(paths: Iterable[Path], inputs: str) -> dict[Path, Stamp]:
    """The stamps among these files that can be read and are for these inputs."""
    found = {}
    for path in paths:
        with suppress(HepgofError):
            if (stamp := Stamp.read(path)).inputs == inputs:
                found[path] = stamp
    return found


@dataclass(frozen=True, eq=False)
class Kept:
    """A calibration's file and its toys, without its reference, which may be large."""

    path: Path
    stamp: Stamp
    toys: int
    thrown: StoredToys | None

    @classmethod
    def read(cls, path: Path) -> "Kept":
        """The file, which must have been written together with the stamp beside it."""
        stamp = Stamp.read(path.with_suffix(".json"))
        state = storage.load(path, "calibration", keys=("toys", "thrown"))
        thrown = StoredToys.from_stored(state["thrown"]) if "thrown" in state else None
        content = _content(Calibration.load(path)) if thrown is None else _digest(thrown, state["toys"])
        if content != stamp.content:
            raise HepgofError(f"{path} does not belong to the stamp beside it; run hepgof calibrate again")
        return cls(path, stamp, state["toys"], thrown)

    @property
    def rank(self) -> tuple[int, bool]:
        """More toys are better, and of equally many those at the data's fit."""
        return self.toys, bool(self.stamp.data)

    def holds(self, other: "Kept") -> bool:
        """Whether nothing would be lost with the other."""
        if (self.stamp.inputs, self.stamp.shard) != (other.stamp.inputs, other.stamp.shard):
            return False
        if self.toys < other.toys or other.thrown is None:
            return self.toys >= other.toys
        return self.thrown is not None and self.thrown.holds(other.thrown)


@dataclass(frozen=True)
class Shelf:
    """The calibrations of an output folder: `calibration.npz`, `shards/`, and `earlier/` for the others."""

    output: Path
    inputs: str
    code: str

    @property
    def path(self) -> Path:
        """Where the calibration that `evaluate` uses lies."""
        return self.output / "calibration.npz"

    def everything(self) -> list[Kept]:
        """The calibrations and shards that were made for these inputs."""
        patterns = ("calibration.json", "earlier/[!.]*.json", "shards/calibrate-*.json")
        paths = [path for pattern in patterns for path in sorted(self.output.glob(pattern))]
        found = []
        for path in stamps_of(paths, self.inputs):
            with suppress(HepgofError):
                found.append(Kept.read(path.with_suffix(".npz")))
        return found

    def whole(self) -> list[Kept]:
        """Those that are no shards, the best first."""
        shards = self.output / "shards"
        found = [
            kept for kept in self.everything() if kept.stamp.shard == WHOLE and kept.path.parent != shards
        ]
        return sorted(found, key=lambda kept: kept.rank, reverse=True)

    def recall(self, reference: Reference) -> None:
        """Give the reference of these inputs what an earlier calibration or shard has learned from it."""
        for kept in self.everything() if reference.nuisances else ():
            if stored := storage.load(kept.path, "calibration", keys=("learned",)):
                reference.learned.update(stored["learned"] | reference.learned)
                return

    def best(self) -> Kept:
        """The calibration to evaluate."""
        if found := self.whole():
            return found[0]
        if not self.path.exists():
            raise HepgofError(f"there is no {self.path}; run hepgof calibrate first, and merge after shards")
        Kept.read(self.path)  # says so if it is damaged
        raise HepgofError(
            f"{self.path} was made for other inputs (files, cuts, nuisances, methods or seed); run hepgof "
            "calibrate again"
        )

    def keep(self, calibration: Calibration, stamp: Stamp, shard: Path | None = None) -> Calibration:
        """Store a calibration or, at its path, a shard. Returns it, or the stored one that extends it."""
        stamp = replace(stamp, content=_content(calibration))
        new = Kept(shard or self.path, stamp, calibration.toys, calibration.thrown)
        best = None if shard else next(iter(self.whole()), None)
        if best is not None and best.path == self.path and best.rank > new.rank:
            if best.holds(new):
                return Calibration.load(best.path)
            new = replace(new, path=self._earlier(storage.digest(asdict(stamp))))
        else:
            self._set_aside(new.path)
        calibration.save(new.path)
        stamp.write(new.path.with_suffix(".json"))
        for old in self.everything():
            if old.path.parent == self.output / "earlier" and old.path != new.path and new.holds(old):
                old.path.unlink(missing_ok=True)
                old.path.with_suffix(".json").unlink(missing_ok=True)
        return calibration

    def _earlier(self, digest: str) -> Path:
        return self.output / "earlier" / f"calibration-{digest[:16]}.npz"

    def _set_aside(self, path: Path) -> None:
        """Move a file to `earlier/` with its stamp, also where neither can be read."""
        target = self._earlier(uuid.uuid4().hex)
        try:
            for suffix in (".npz", ".json") if path.exists() else ():
                target.parent.mkdir(exist_ok=True)
                with suppress(FileNotFoundError):
                    path.with_suffix(suffix).replace(target.with_suffix(suffix))
        except OSError as error:
            raise HepgofError(f"cannot move {path} to {target.parent}: {error.strerror}") from error


def _content(calibration: Calibration) -> str:
    """Enough to tell whether the file and its stamp were written together."""
    if calibration.thrown is None:
        return storage.digest([calibration.fingerprint, calibration.toys])
    return _digest(calibration.thrown, calibration.toys)


def _digest(thrown: StoredToys, toys: int) -> str:
    return storage.digest([[thrown.start, thrown.table.statistic[:100]], toys])

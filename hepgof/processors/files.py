"""Input files: finding them, and what they hold."""

import glob
import hashlib
import os
import re
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hepgof.errors import HepgofError, suggest
from hepgof.io import locations
from hepgof.io.opening import choose_object, readable, require_whole
from hepgof.io.tables import is_table_only

_NTUPLE = re.compile(r"(.*\.(?:root|parquet|pq)(?:\.\d+)?)(?::(.+))?", re.IGNORECASE)
_END = 2**20  # bytes at each end of a remote file without a UUID; a parquet file's index is seldom longer


@dataclass(frozen=True)
class Request:
    """A file to look into. `sums` names where it records its generator weights."""

    path: str
    tree: str | None = None
    sums: tuple[str, str | int] | None = None  # a tree and its branch, or a histogram and its bin
    entries: int | None = None  # as a fileset states them


@dataclass(frozen=True)
class File:
    """One tree of one file."""

    path: str
    tree: str
    uuid: str
    size: int
    entries: int
    generated: float | None = None
    version: str | None = ""  # changes with an edit that keeps the identity; None if that cannot be known

    @property
    def identity(self) -> tuple[str, str, int, int]:
        """What a copy shares with its original, and another file does not."""
        return self.uuid, self.tree, self.size, self.entries


def is_parquet(path: str) -> bool:
    """Whether the file is parquet, by its name. All others are taken as ROOT."""
    return any(part.lower().endswith((".parquet", ".pq")) for part in locations.split_query(path))


def expand(pattern: str, folder: Path) -> list[tuple[str, str | None]]:
    """The files, each with its tree if named, for a path, glob or URL with an optional `:tree`."""
    path, query = locations.query_apart(os.path.expandvars(pattern), _NTUPLE)
    tree = None
    if match := _NTUPLE.fullmatch(path):
        path, tree = match.groups()
    if locations.is_url(path):
        return [(url, tree) for url in locations.matches(path + query)]
    local = folder / Path(path).expanduser()
    if local.exists() or not glob.has_magic(path):
        return [(str(local), tree)]
    pattern = str(Path(path).expanduser())
    matches = sorted(glob.glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207
    if not matches:
        raise HepgofError(f"no file matches {local}")
    return [(str(folder / match), tree) for match in matches]


def inspect(request: Request) -> File | HepgofError:
    """Open a file and describe it. An error is returned, so that one bad file does not end the others."""
    path, parquet = request.path, is_parquet(request.path)
    if is_table_only(locations.split_query(path)[0]):
        return HepgofError(f"a config reads ROOT and parquet; convert {path}, or give it to hepgof test")
    try:
        with readable(path, "parquet" if parquet else "ROOT"):
            if not locations.sends_parts(path):
                raise HepgofError(f"the server of {path} sends no byte ranges; download the file first")
            return _inspect_parquet(request) if parquet else _inspect_root(request)
    except HepgofError as error:
        return error


def _inspect_root(request: Request) -> File:
    import uproot

    path = request.path
    version = locations.version_of(path)  # first, so that an edit from now on shows
    with uproot.open({path: None}) as root:
        require_whole(root, root.file.source.num_bytes, path)
        tree = choose_object(root, request.tree, path)
        generated = None if request.sums is None else _recorded_sum(root, path, *request.sums)
        own = root.file.uuid if root.file.uuid.int else _digest(path)  # it is 0 in reproducible files
        return File(path, tree, str(own), root.file.fEND, int(root[tree].num_entries), generated, version)


def _recorded_sum(root: Any, path: str, name: str, part: str | int) -> float:
    if name not in root:
        raise HepgofError(
            f"{path} has no {name!r} for the sum of weights; {suggest(name, root.keys(cycle=False))}"
        )
    holder = root[name]
    if isinstance(part, int):
        if not hasattr(holder, "to_hist") or not part <= len(holder.values()) or holder.values().ndim != 1:
            raise HepgofError(f"{name!r} in {path} is not a 1D histogram with a bin {part}")
        return float(holder.values()[part - 1])
    known = list(holder.keys()) if hasattr(holder, "num_entries") else []
    if part not in known:
        raise HepgofError(f"the tree {name!r} of {path} has no branch {part!r}; {suggest(part, known)}")
    return float(holder.arrays([part])[part].to_numpy().sum(dtype=float))


def _inspect_parquet(request: Request) -> File:
    import pyarrow.parquet

    if request.sums is not None:
        raise HepgofError(
            f"{request.path} is parquet and has no {request.sums[0]!r}; state the sum of weights"
        )
    version = (
        locations.version_of(request.path) if locations.is_url(request.path) else ""
    )  # else its UUID tells
    with locations.open_file(request.path) as file:
        entries = pyarrow.parquet.ParquetFile(file).metadata.num_rows
        size = file.seek(0, os.SEEK_END)
    return File(request.path, "", str(_digest(request.path)), size, entries, version=version)


def _digest(path: str) -> uuid.UUID:
    """What stands in for a UUID: all of a local file, and both ends of a remote one, with its index."""
    with locations.open_file(path) as file:
        if not locations.is_url(path):
            return uuid.UUID(bytes=hashlib.file_digest(file, "sha256").digest()[:16])
        head = file.read(_END)
        file.seek(max(file.seek(0, os.SEEK_END) - _END, len(head)))
        return uuid.UUID(bytes=hashlib.sha256(head + file.read()).digest()[:16])


def distinct(files: list[File]) -> tuple[list[File], list[str]]:
    """Each file once, with a note for each that was listed again, under its own name or as a copy."""
    seen: dict[tuple[str, str], File] = {}
    notes = []
    for file in files:
        first = seen.setdefault((file.uuid, file.tree), file)
        if first.identity != file.identity:
            raise HepgofError(f"{file.path} and {first.path} are two versions of one file; list only one")
        if first is not file:
            again = "is listed twice" if first.path == file.path else f"is a copy of {first.path}"
            notes.append(f"{file.path} {again}, and was read once.")
    return list(seen.values()), notes

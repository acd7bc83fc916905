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
from hepgof.io.opening import choose_object, readable, require_whole
from hepgof.io.tables import is_table_only

_WITH_TREE = re.compile(r"(.*\.(?:root|parquet|pq)(?:\.\d+)?):(.+)", re.IGNORECASE)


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

    @property
    def identity(self) -> tuple[str, str, int, int]:
        """What a copy shares with its original, and a changed file does not."""
        return self.uuid, self.tree, self.size, self.entries


def is_parquet(path: str) -> bool:
    """Whether the file is parquet, by its name. All others are taken as ROOT."""
    return path.lower().endswith((".parquet", ".pq"))


def expand(pattern: str, folder: Path) -> list[tuple[str, str | None]]:
    """The files, each with its tree if named, for a path, glob or URL with an optional `:tree`."""
    path, tree = os.path.expandvars(pattern), None
    if match := _WITH_TREE.fullmatch(path):
        path, tree = match.groups()
    if "://" in path:
        return [(url, tree) for url in (_remote_matches(path) if "*" in path else [path])]
    local = folder / Path(path).expanduser()
    if local.exists() or not glob.has_magic(path):
        return [(str(local), tree)]
    pattern = str(Path(path).expanduser())
    matches = sorted(glob.glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207
    if not matches:
        raise HepgofError(f"no file matches {local}")
    return [(str(folder / match), tree) for match in matches]


def _remote_matches(pattern: str) -> list[str]:
    import fsspec

    try:
        system, path = fsspec.core.url_to_fs(pattern)
        matches = sorted(system.glob(path))
    except (OSError, ImportError, ValueError) as error:
        raise HepgofError(f"cannot list {pattern}: {error}") from error
    if not matches:
        raise HepgofError(f"no file matches {pattern}")
    host = pattern.removesuffix(path) if pattern.endswith(path) else ""
    return [host + match if host else system.unstrip_protocol(match) for match in matches]


def inspect(request: Request) -> File | HepgofError:
    """Open a file and describe it. An error is returned, so that one bad file does not end the others."""
    path, parquet = request.path, is_parquet(request.path)
    if is_table_only(path):
        return HepgofError(f"a config reads ROOT and parquet; convert {path}, or give it to hepgof test")
    try:
        with readable(path, "parquet" if parquet else "ROOT"):
            return _inspect_parquet(request) if parquet else _inspect_root(request)
    except HepgofError as error:
        return error


def _inspect_root(request: Request) -> File:
    import uproot

    path = request.path
    with uproot.open({path: None}) as root:
        require_whole(root, root.file.source.num_bytes, path)
        tree = choose_object(root, request.tree, path)
        generated = None if request.sums is None else _recorded_sum(root, path, *request.sums)
        own = root.file.uuid if root.file.uuid.int else _digest(path)  # it is 0 in reproducible files
        return File(path, tree, str(own), root.file.fEND, int(root[tree].num_entries), generated)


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
    import fsspec
    import pyarrow.parquet

    if request.sums is not None:
        raise HepgofError(
            f"{request.path} is parquet and has no {request.sums[0]!r}; state the sum of weights"
        )
    with fsspec.open(request.path) as file:
        entries = pyarrow.parquet.ParquetFile(file).metadata.num_rows
        size = file.seek(0, os.SEEK_END)
    return File(request.path, "", str(_digest(request.path)), size, entries)


def _digest(path: str) -> uuid.UUID:
    """What stands in for a UUID: all of a local file, and both ends of a remote one, with its index."""
    import fsspec

    with fsspec.open(path) as file:
        if "://" not in path:
            return uuid.UUID(bytes=hashlib.file_digest(file, "sha256").digest()[:16])
        head = file.read(2**20)
        file.seek(max(file.seek(0, os.SEEK_END) - 2**20, len(head)))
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

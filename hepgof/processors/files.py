"""Input files: finding them, and what they hold."""

import glob
import hashlib
import os
import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hepgof.errors import HepgofError, suggest
from hepgof.io.formats import is_tree

_WITH_TREE = re.compile(r"(.*\.(?:root|parquet|pq)(?:\.\d+)?):(.+)", re.IGNORECASE)


class UnreadableError(HepgofError):
    """A file that is missing or damaged, as opposed to one that the config describes wrongly."""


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
    path = request.path
    try:
        return _inspect_parquet(request) if is_parquet(path) else _inspect_root(request)
    except HepgofError as error:
        return error
    except ImportError as error:
        return HepgofError(f"cannot open {path}: {error}")
    except FileNotFoundError:
        return UnreadableError(f"the file {path} does not exist")
    except Exception as error:  # a damaged file fails in any of the readers' layers
        kind = "parquet" if is_parquet(path) else "ROOT"
        return UnreadableError(f"cannot read {path} as a {kind} file: {' '.join(str(error).split())[:200]}")


def _inspect_root(request: Request) -> File:
    import uproot

    path = request.path
    with uproot.open({path: None}) as root:
        size, length = root.file.fEND, root.file.source.num_bytes
        if length < size:
            raise UnreadableError(f"{path} is truncated: it has {length:,} of its {size:,} bytes")
        tree = _choose_tree(root, request)
        generated = None if request.sums is None else _recorded_sum(root, path, *request.sums)
        own = (
            root.file.uuid if root.file.uuid.int else uuid.uuid5(uuid.NAMESPACE_URL, path)
        )  # 0 in reproducible files
        return File(path, tree, str(own), size, int(root[tree].num_entries), generated)


def _choose_tree(root: Any, request: Request) -> str:
    kinds: Mapping[str, str] = root.classnames(cycle=False)
    trees = [name for name, kind in kinds.items() if is_tree(kind)]
    if request.tree is not None:
        tree = request.tree.strip("/")
        if tree.partition(";")[0] not in trees or tree not in root:
            raise HepgofError(f"{request.path} has no tree {tree!r}; {suggest(tree, trees)}")
        return tree
    if not trees:
        raise HepgofError(f"{request.path} has no TTree or RNTuple; for stored histograms use hepgof test")
    if len(trees) > 1 and "Events" not in trees:
        raise HepgofError(f"{request.path} has {len(trees)} trees {trees[:12]}; name one, as file.root:tree")
    return "Events" if "Events" in trees else trees[0]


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
        summary = hashlib.sha256()  # parquet has no UUID; its footer has each column's size and range
        for start in (0, max(size - 2**20, 0)):
            file.seek(start)
            summary.update(file.read(2**20))
    return File(request.path, "", str(uuid.UUID(bytes=summary.digest()[:16])), size, entries)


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

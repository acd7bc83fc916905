"""What a processor's output may depend on, found by reading its source."""

import ast
import glob
import hashlib
import importlib.metadata
import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from hepgof.io import locations

HASHED = 200_000_000  # bytes, or a fraction of a second; a larger file is known by its size and time
_DEPTH = 2  # of folders that are named one by one; each level costs a look at every name
_FILE_NAME = re.compile(r"\S*\.(?!html?$)[a-z]\w*", re.IGNORECASE)  # a page is a reference, not an input


def digest_of_files(paths: Iterable[Path]) -> str:
    """A fingerprint of the files' contents, wherever they lie."""
    summaries = [path.name + hashlib.sha256(path.read_bytes()).hexdigest() for path in paths]
    return hashlib.sha256("\0".join(sorted(summaries)).encode(errors="replace")).hexdigest()


@dataclass
class Dependencies:
    """Follows imports, also those within functions, and each text that names a file, URL or variable."""

    folders: Sequence[Path]  # where relative paths may start
    home: Path | None = None  # the folder of a processor's file, from which it can import
    sources: set[Path] = field(default_factory=set)  # the analyst's own code
    packages: dict[str, list[Path]] = field(default_factory=dict)  # the same, by the name that imports it
    beside: set[str] = field(default_factory=set)  # the names that are imported from `home`
    versions: set[tuple[str, str | None]] = field(default_factory=set)  # of all else; None if unknown
    _options: set[str] = field(default_factory=set)

    def add_source(self, path: Path) -> None:
        """A file of code, and all that it refers to."""
        if path in self.sources:
            return
        self.sources.add(path)
        try:
            nodes = list(ast.walk(ast.parse(text := path.read_bytes())))
        except (SyntaxError, ValueError):  # importing it will say so
            return
        texts = {
            node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)
        }
        folders = _below([path.parent, *self.folders], texts | self._options)
        for value in texts:
            self._add_text(value, folders)
            if re.search(rb"environ|getenv", text) and value in os.environ:
                self.versions.add((value, os.environ[value]))
                self._add_text(os.environ[value], self.folders)
            if re.search(rb"import_module|__import__", text) and value.partition(".")[0].isidentifier():
                self.add_module(value)
        for node in nodes:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self.add_module(alias.name)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                self.add_module(node.module or "")
            elif isinstance(node, ast.ImportFrom):
                for name in [node.module] if node.module else [alias.name for alias in node.names]:
                    for source in _code_at(path.joinpath(*[".."] * node.level).resolve(), name):
                        self.add_source(source)
            elif isinstance(node, ast.JoinedStr):
                self._add_pattern(node, folders)

    def add_module(self, name: str) -> None:
        """A library by its version, and any other package as a whole."""
        top = name.partition(".")[0]
        if top in self.packages or top in sys.stdlib_module_names or top in ("hepgof", "__main__"):
            return
        self.packages[top] = []
        places, regular = _places_of(top)
        own = _code_at(self.home, top) if self.home else []
        if own and (not regular or places[0].parent.resolve() == self.home):
            self.beside.add(top)
        elif places and (releases := _releases(top, places[0])):
            self.versions.add((top, releases))
            return
        else:
            own = [source for place in places for source in _code_at(place.parent, top)]
        self.packages[top] = own
        for source in own:
            self.add_source(source)

    def add_named(self, value: Any) -> None:
        """The files and URLs that the texts in nested options name. Add them before the sources."""
        if isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                self.add_named(item)
        elif isinstance(value, str):
            self._options.add(value)
            self._add_text(value, self.folders)

    def _add_text(self, text: str, folders: Iterable[Path]) -> None:
        address = locations.split_query(text)[0]
        if not locations.is_url(text):
            for folder in folders:
                self._add_file(folder, text)
        elif _FILE_NAME.fullmatch(address) and address.count("/") > 2:
            self.versions.add((address, _version_if_any(text)))

    def _add_pattern(self, text: ast.JoinedStr, folders: Iterable[Path]) -> None:
        """Every file that an f-string could name. Compiled libraries open theirs unseen."""
        parts = [glob.escape(str(p.value)) if isinstance(p, ast.Constant) else "*" for p in text.values]
        pattern = re.sub(r"\*+", "*", "".join(parts))
        if _FILE_NAME.fullmatch(pattern) and locations.is_url(pattern):
            self.versions.add((pattern, None))
        elif _FILE_NAME.fullmatch(pattern):
            for folder in folders:
                for ending in {pattern, pattern.removeprefix("*/")}:
                    for match in glob.glob(ending, root_dir=folder):  # noqa: PTH207
                        self._add_file(folder, match)

    def _add_file(self, folder: Path, name: str) -> None:
        with suppress(OSError, ValueError, RuntimeError):  # a text that cannot be a path
            if (path := folder / Path(name).expanduser()).is_file():
                self.versions.add((name, locations.version_of(str(path), HASHED)))


def _below(folders: Sequence[Path], names: set[str]) -> set[Path]:
    """The folders, and those within them that the names make up, as in `here / "models" / "2018"`."""
    found = level = set(folders)
    names = {name for name in names if name.strip("./")} | {".."} & names
    for _ in range(_DEPTH):
        level = {folder / name for folder in level for name in names if os.path.isdir(folder / name)}  # noqa: PTH112
        found = found | level
    return found


def _code_at(folder: Path, name: str) -> list[Path]:
    """The source of the module of that name in a folder, or all sources of the package."""
    place = folder / name.partition(".")[0]
    if (module := place.with_suffix(".py")).is_file() and not (place / "__init__.py").is_file():
        return [module]
    return sorted(path for path in place.rglob("*.py") if path.is_file()) if place.is_dir() else []


def _places_of(name: str) -> tuple[list[Path], bool]:
    """The file or folders that Python would import, and whether that is more than a bare folder."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        spec = None
    if spec is None:
        return [], False
    places = [Path(place) for place in spec.submodule_search_locations or filter(None, [spec.origin])]
    return places, bool(places and spec.origin)


def _releases(name: str, place: Path) -> str:
    """The versions of a package that came from an index. Any other can change and keep its number."""
    if not any(part.endswith("-packages") for part in place.parts):
        return ""
    try:
        found = [importlib.metadata.distribution(name)]
    except importlib.metadata.PackageNotFoundError:
        found = [importlib.metadata.distribution(owner) for owner in _owners().get(name, ())]
    # conda records where it built each package as that package's origin
    local = [
        d for d in found if d.read_text("direct_url.json") and "conda" not in (d.read_text("INSTALLER") or "")
    ]
    return "" if local else " ".join(d.version for d in found)


_owners = cache(importlib.metadata.packages_distributions)


def _version_if_any(url: str) -> str | None:
    try:
        return locations.version_of(url, HASHED)
    except Exception:  # whatever the protocol raises; the processor itself reports a file that it needs
        return None

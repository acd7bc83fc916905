"""The modules beside a processor's file. They travel with it, and can be imported only while it runs."""

import importlib.abc
import importlib.util
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

PACKAGE = "_hepgof_own"  # the processor's folder as a package, so that `from . import helpers` works


@dataclass
class _Turn:
    """Whose modules are in `sys.modules`. Two analyses may each have a `helpers`, so they take turns."""

    changed: threading.Condition = field(default_factory=threading.Condition)
    owner: Any = None
    threads: int = 0
    undo: ExitStack = field(default_factory=ExitStack)


_turn = _Turn()


@dataclass(frozen=True)
class _Source(importlib.abc.SourceLoader):
    """A module's text as it was read. No compiled copy can hide an edit."""

    file: str
    text: bytes

    def get_filename(self, name: str | None = None) -> str:
        return self.file

    def get_data(self, path: str) -> bytes:
        return self.text if path == self.file else Path(path).read_bytes()


@dataclass(frozen=True)
class OwnModules(importlib.abc.MetaPathFinder):
    """Finds those modules in their texts, so that a worker needs no access to the folder."""

    home: Path | None
    sources: dict[str, _Source]  # by their names within `PACKAGE`
    names: frozenset[str]  # those that a plain `import helpers` finds too

    @classmethod
    def read(cls, home: Path | None, paths: Iterable[Path], names: Iterable[str]) -> "OwnModules":
        """Those of the source files that lie in the folder."""
        sources: dict[str, _Source] = {}
        for path in paths:
            if home is None or not path.is_relative_to(home):
                continue
            parts = path.relative_to(home).with_suffix("").parts
            for depth in range(len(parts)):  # a folder is a package, with or without an __init__.py
                package = _Source(str(home.joinpath(*parts[:depth], "__init__.py")), b"")
                sources.setdefault(".".join([PACKAGE, *parts[:depth]]), package)
            name = ".".join([PACKAGE, *parts]).removesuffix(".__init__")
            if name != PACKAGE:
                sources[name] = _Source(str(path), path.read_bytes())
        return cls(home, sources, frozenset(names))

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        source = self.sources.get(f"{PACKAGE}.{name}" if name.partition(".")[0] in self.names else name)
        return importlib.util.spec_from_file_location(name, source.file, loader=source) if source else None

    @contextmanager
    def importable(self) -> Iterator[None]:
        """Outside this block the modules are not in `sys.modules`, so cloudpickle sends them by value."""
        with _turn.changed:
            _turn.changed.wait_for(lambda: not _turn.threads or _turn.owner == self)
            if not _turn.threads:
                _turn.owner = self
                _turn.undo.enter_context(self._installed())
            _turn.threads += 1
        try:
            yield
        finally:
            with _turn.changed:
                _turn.threads -= 1
                if not _turn.threads:
                    _turn.undo.close()
                    _turn.changed.notify_all()

    @contextmanager
    def _installed(self) -> Iterator[None]:
        tops = {PACKAGE, *self.names}
        hidden = {key: sys.modules.pop(key) for key in list(sys.modules) if key.partition(".")[0] in tops}
        loaded, writing, folders = (
            set(sys.modules),
            sys.dont_write_bytecode,
            [str(self.home)] if self.home else [],
        )
        sys.dont_write_bytecode = True
        sys.meta_path.insert(0, self)
        sys.path += folders  # for a module whose name is pieced together
        try:
            yield
        finally:
            sys.dont_write_bytecode = writing
            sys.meta_path.remove(self)
            for folder in folders:
                del sys.path[len(sys.path) - 1 - sys.path[::-1].index(folder)]
            for key in set(sys.modules) - loaded:
                top = key.partition(".")[0]
                if top in tops or (top not in loaded and self._lies_beside(top, sys.modules[key])):
                    del sys.modules[key]
            sys.modules.update(hidden)

    def _lies_beside(self, top: str, module: ModuleType) -> bool:
        if self.home is None:
            return False
        file = Path(getattr(module, "__file__", None) or "")
        return file == self.home / f"{top}.py" or file.is_relative_to(self.home / top)

"""The analyst's own processor, from `file.py:Class` or `module:Class`."""

import importlib
import random
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import psutil

from hepgof.errors import HepgofError, suggest
from hepgof.processors.dependencies import Dependencies, digest_of_files
from hepgof.processors.importing import PACKAGE, OwnModules
from hepgof.processors.watching import States, watching

# What each processor has opened in this process. It may keep a table that it read for an earlier chunk.
_opened: dict[tuple[Path, str], States] = {}


@dataclass(frozen=True, eq=False)
class OwnProcessor:
    """Runs the analyst's processor, in any process, with its own modules, and notes what it reads."""

    processor: Any
    modules: OwnModules
    folder: Path
    code: str  # a digest of the analyst's source files
    versions: frozenset[tuple[str, str | None]]  # of the files, libraries and variables that those name
    loading: States  # what was opened to build it

    def __call__(self, events: Any) -> Any:
        with self.modules.importable(), watching(self._running, self.folder):
            return getattr(self.processor, "process", self.processor)(events)

    @property
    def opened(self) -> States:
        """The files that its output so far may depend on."""
        return self._running | self.loading

    @property
    def _running(self) -> States:
        return _opened.setdefault((self.folder, self.code), {})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"processor": cloudpickle.dumps(self.processor)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        with state["modules"].importable():
            vars(self).update(state, processor=cloudpickle.loads(state["processor"]))


def load_processor(name: str, options: Mapping[str, Any], folder: Path) -> OwnProcessor:
    """The processor as its files are now, whatever this process has imported before."""
    where, _, attribute = name.rpartition(":")
    if not where:
        raise HepgofError(f"a processor is named as file.py:Class or module:Class, not {name!r}")
    importlib.invalidate_caches()
    path = (folder / where).resolve() if where.endswith(".py") else None
    needs = Dependencies([folder, Path()], path.parent if path else None)
    needs.add_named(dict(options))
    if path is None:
        needs.add_module(module := where)
    elif path.is_file():
        needs.add_source(path)
        module = f"{PACKAGE}.{path.stem}"
    else:
        raise HepgofError(f"the processor's file {path} does not exist")
    _forget_edited({top: files for top, files in needs.packages.items() if top not in needs.beside})
    modules = OwnModules.read(needs.home, needs.sources, needs.beside)
    loading: States = {}
    try:
        with modules.importable(), watching(loading, folder):
            processor = _built(importlib.import_module(module), where, attribute, options)
    except HepgofError:
        raise
    except Exception as error:
        raise HepgofError(f"cannot load the processor {name}: {describe(error)}") from error
    code = digest_of_files(needs.sources)
    return OwnProcessor(processor, modules, folder, code, frozenset(needs.versions), loading)


def _built(module: Any, where: str, attribute: str, options: Mapping[str, Any]) -> Any:
    if not hasattr(module, attribute):
        public = [key for key, value in vars(module).items() if callable(value)]
        raise HepgofError(f"{where} has no {attribute!r}; {suggest(attribute, public)}")
    found = getattr(module, attribute)
    processor = found(**options) if isinstance(found, type) or options else found
    for key, value in getattr(processor, "__dict__", {}).items():
        if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            raise HepgofError(
                f"the processor keeps the random generator {key!r}, which would give every chunk the same "
                "numbers; seed one in process() from the fileuuid and entrystart in events.metadata"
            )
    return processor


def _forget_edited(packages: Mapping[str, list[Path]]) -> None:
    """Have Python import again the analyst's packages that were edited since this process began."""
    began = psutil.Process().create_time()
    for top, files in packages.items():
        if any(file.stat().st_mtime > began for file in files):
            for key in [key for key in sys.modules if key.partition(".")[0] == top]:
                del sys.modules[key]


def describe(error: BaseException) -> str:
    """An exception in one line, with the innermost place in code that is not a library's."""
    libraries = (str(Path(__file__).parents[1]), sys.base_prefix, "<frozen")
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        file = frame.f_globals.get("__file__", "<frozen")  # code that was sent by value has no co_filename
        if "-packages" not in file and not file.startswith(libraries):
            place = f" (line {line} of {Path(file).name})"
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}{place}"

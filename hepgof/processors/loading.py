"""The analyst's own processor, from `file.py:Class` or `module:Class`."""

import hashlib
import importlib
import random
import sys
import traceback
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.processors.dependencies import dependencies, digest_of_files


def load_processor(name: str, options: Mapping[str, Any], folder: Path) -> tuple[Any, str]:
    """The processor, and a digest of its code and of the files that it names."""
    where, _, attribute = name.rpartition(":")
    if not where:
        raise HepgofError(f"a processor is named as file.py:Class or module:Class, not {name!r}")
    try:
        module = _from_file(folder / where) if where.endswith(".py") else importlib.import_module(where)
        if not hasattr(module, attribute):
            public = [key for key, value in vars(module).items() if callable(value)]
            raise HepgofError(f"{where} has no {attribute!r}; {suggest(attribute, public)}")
        found = getattr(module, attribute)
        processor = found(**options) if isinstance(found, type) or options else found
    except HepgofError:
        raise
    except Exception as error:
        raise HepgofError(f"cannot load the processor {name}: {describe(error)}") from error
    for key, value in getattr(processor, "__dict__", {}).items():
        if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            raise HepgofError(
                f"the processor keeps the random generator {key!r}, which would give every chunk the same "
                "numbers; seed one in process() from the fileuuid and entrystart in events.metadata"
            )
    package = module.__name__.partition(".")[0]
    files = [
        getattr(m, "__file__", None) for key, m in sorted(sys.modules.items()) if key.split(".")[0] == package
    ]
    sources = [Path(file) for file in files if file]
    return processor, digest_of_files(dependencies(sources, dict(options), [folder, Path()]))


def describe(error: BaseException) -> str:
    """An exception in one line, with the innermost place in code that is not a library's."""
    libraries = (str(Path(__file__).parents[1]), sys.base_prefix, "<frozen")
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        file = frame.f_globals.get("__file__", "<frozen")  # code that was sent by value has no co_filename
        if "-packages" not in file and not file.startswith(libraries):
            place = f" (line {line} of {Path(file).name})"
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}{place}"


def _from_file(path: Path) -> types.ModuleType:
    """Import a file within a private package for its folder, so that `from . import helpers` works.

    A plain `import helpers` works too. That module then leaves `sys.modules`, so that it, like the package,
    travels to workers by value.
    """
    path = path.resolve()
    if not path.is_file():
        raise HepgofError(f"the processor's file {path} does not exist")
    sources = digest_of_files(dependencies([path], {}, [Path()]))
    name = "_hepgof_" + hashlib.sha256(f"{path}{sources}".encode()).hexdigest()[:16]
    if name not in sys.modules:
        package = sys.modules[name] = types.ModuleType(name)
        package.__path__ = [str(path.parent)]
        cloudpickle.register_pickle_by_value(package)
    importlib.invalidate_caches()
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True  # a cached file can hide a quick edit
    loaded = set(sys.modules)
    sys.path.append(str(path.parent))
    try:
        return importlib.import_module(f"{name}.{path.stem}")
    finally:
        sys.dont_write_bytecode = before
        sys.path.remove(str(path.parent))
        for key in set(sys.modules) - loaded:
            file, top = Path(getattr(sys.modules[key], "__file__", None) or ""), key.partition(".")[0]
            beside = file == path.parent / f"{top}.py" or file.is_relative_to(path.parent / top)
            if beside and top not in loaded:
                del sys.modules[key]

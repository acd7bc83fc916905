"""The files that a processor opens as it runs, however it pieces their paths together."""

import hashlib
import importlib.util
import os
import sys
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from hepgof.io.locations import version_of
from hepgof.processors.dependencies import HASHED

States = dict[str, str | None]  # by path; None for what cannot be compared
_NETWORK = "://"  # stands for anything that was downloaded
_watched = threading.local()


def state_of(path: Path) -> str:
    """What changes with a file's content, with a folder's list of names, or when either appears."""
    try:
        if path.is_dir():
            names = sorted(os.fsencode(item.name) for item in path.iterdir() if item.name != "__pycache__")
            return hashlib.sha256(b"/".join(names)).hexdigest()
        return (version_of(str(path), HASHED) or "") if path.is_file() else "absent"
    except OSError:
        return "unreadable"


@contextmanager
def watching(states: States, folder: Path) -> Iterator[None]:
    """Add what this thread reads within the block. Paths in `folder` are relative, so that it can move."""
    _listen()
    _watched.paths = paths = set[str]()
    try:
        yield
    finally:
        _watched.paths = None
    for name in paths:
        if name == _NETWORK:
            states[name] = None
        elif path := _input_at(name):
            states[str(path.relative_to(folder) if path.is_relative_to(folder) else path)] = state_of(path)


@cache
def _listen() -> None:
    sys.addaudithook(_note)


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if (paths := getattr(_watched, "paths", None)) is None:
        return
    if event == "http.client.connect":
        paths.add(_NETWORK)
    elif event == "open":
        if not isinstance(arguments[0], int) and not arguments[2] & (os.O_WRONLY | os.O_CREAT):
            paths.add(os.fsdecode(arguments[0]))
    elif event in ("os.listdir", "os.scandir") and not isinstance(arguments[0], int):
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if "importlib" not in caller:  # it lists all of sys.path
            paths.add(os.fsdecode(arguments[0] or "."))


def _input_at(name: str) -> Path | None:
    """The analyst's file that was meant, or None for those of Python, its libraries and the system."""
    with suppress(ValueError):
        name = importlib.util.source_from_cache(name) if name.endswith(".pyc") else name
    path = Path(os.path.abspath(name))  # noqa: PTH100
    skipped = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]), "/proc", "/sys", "/dev/urandom")
    installed = any(part.endswith("-packages") or part == "__pycache__" for part in path.parts)
    return None if installed or any(map(path.is_relative_to, skipped)) else path

"""The files that a processor's output may depend on, found by reading its source."""

import ast
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

_LARGEST = 200_000_000  # bytes; a larger file is known by its size


def digest_of_files(paths: Iterable[Path]) -> str:
    """A fingerprint of the files' contents, wherever they lie."""
    summaries = []
    for path in paths:
        size = path.stat().st_size
        content = path.read_bytes() if size <= _LARGEST else b"%d" % size
        summaries.append(path.name + hashlib.sha256(content).hexdigest())
    return hashlib.sha256("\0".join(sorted(summaries)).encode(errors="replace")).hexdigest()


def dependencies(sources: Iterable[Path], options: Any, folders: Sequence[Path]) -> set[Path]:
    """The sources, the modules beside them that they import, and the files that they or the options name."""
    found: set[Path] = set()
    waiting = [*sources, *_existing(_texts(options), folders)]
    while waiting:
        if (path := waiting.pop().resolve()) in found:
            continue
        found.add(path)
        with suppress(SyntaxError, ValueError):
            for node in ast.walk(ast.parse(path.read_bytes())) if path.suffix == ".py" else ():
                if isinstance(node, ast.Constant):
                    waiting += _existing(_texts(node.value), [path.parent, *folders])
                elif isinstance(node, ast.Import | ast.ImportFrom):
                    waiting += _existing(_modules(node), [path.parent])
    return found


def _modules(node: ast.Import | ast.ImportFrom) -> Iterator[str]:
    for alias in node.names:
        parts = f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").split(".")
        for count in range(1, len(parts) + 1):
            yield from ("/".join(parts[:count]) + ending for ending in (".py", "/__init__.py"))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _existing(names: Iterable[str], folders: Sequence[Path]) -> Iterator[Path]:
    for name in names:
        for folder in folders:
            with suppress(OSError):  # a text too long for a path
                if (folder / name).is_file():
                    yield folder / name

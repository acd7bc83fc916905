"""Opening input, for the config and for `hepgof test` alike: its errors, and which ROOT object is meant."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

from hepgof.errors import HepgofError, suggest
from hepgof.io.locations import is_url

_HISTOGRAM = re.compile(r"TH[123][CSIFDL]")


class UnreadableError(HepgofError):
    """A file that is missing or damaged, as opposed to one that is described wrongly."""


@contextmanager
def readable(path: str, kind: str) -> Iterator[None]:
    """Make whatever a reader raises one line about the file."""
    try:
        yield
    except HepgofError:
        raise
    except ImportError as error:  # a URL whose protocol needs another package
        raise HepgofError(f"cannot open {path}: {error}") from error
    except FileNotFoundError as error:
        if (status := getattr(error.__cause__, "status", None)) not in (None, HTTPStatus.NOT_FOUND):
            raise UnreadableError(f"the server of {path} answers with the error {status}") from error
        if isinstance(error.__cause__, OSError) and is_url(path):
            raise UnreadableError(f"cannot reach {path}: {error.__cause__}") from error
        raise UnreadableError(f"the file {path} does not exist") from None
    except RecursionError:
        raise UnreadableError(f"cannot read {path} as a {kind} file: it is nested too deeply") from None
    except Exception as error:  # a damaged file fails in any of the readers' layers
        empty = Path(path).is_file() and not Path(path).stat().st_size
        cause = "it is empty" if empty else " ".join(str(error).split())[:200] or type(error).__name__
        raise UnreadableError(f"cannot read {path} as a {kind} file: {cause}") from error


def require_whole(root: Any, length: int, path: str) -> None:
    """Refuse an open ROOT file that is shorter than its header says."""
    if length < root.file.fEND:
        raise UnreadableError(f"{path} is truncated: it has {length:,} of its {root.file.fEND:,} bytes")


def choose_object(root: Any, name: str | None, path: str, histograms: bool = False) -> str:
    """The key of a ROOT file's tree or, if allowed, histogram. By default `Events`, or the only one."""
    kinds = root.classnames(cycle=False)
    trees = [
        key for key, kind in kinds.items() if kind in ("TTree", "TNtuple", "TNtupleD") or "RNTuple" in kind
    ]
    binned = [key for key, kind in kinds.items() if _HISTOGRAM.fullmatch(kind)]
    usable, what = (trees + binned, "tree or histogram") if histograms else (trees, "tree")
    if not usable:
        raise HepgofError(f"{path} has no {what}" + "; for stored histograms use hepgof test" * bool(binned))
    if name is None:
        return (
            "Events" if "Events" in trees else only(trees or usable, path, "trees" if trees else "histograms")
        )
    name = name.strip("/")
    key = name.partition(";")[0]
    if key not in usable or name not in root:
        other = f" (that is a {kinds[key]})" if key in kinds and key not in usable else ""
        raise HepgofError(f"{path} has no {what} {name!r}{other}; {suggest(key, usable)}")
    return name


def only(names: list[str], path: str, what: str) -> str:
    """The one name that a file has, where the user gave none."""
    if not names:
        raise HepgofError(f"{path} has no {what}")
    if len(names) > 1:
        listing = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
        raise HepgofError(f"{path} has {len(names)} {what} ({listing}); name one, as in {path}:{names[0]}")
    return names[0]

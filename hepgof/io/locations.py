"""Paths and URLs: opening them, listing them, and telling whether their content has changed."""

import glob
import hashlib
import io
import re
import time
from email.utils import parsedate_to_datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any

from hepgof.errors import HepgofError

SMALL = 4_000_000  # bytes that are hashed in a few milliseconds, about the time that opening a ntuple takes
_TICK = 1.0  # seconds; HTTP and xrootd give no finer times
# What fsspec's file systems call a file's checksum or time: HTTP, S3, Google's storage, xrootd and others.
_MARKS = ("ETag", "Content-MD5", "Digest", "Last-Modified", "LastModified", "etag", "generation", "mtime")
_QUERY = re.compile(r"\?[^/?]*=.*|(?<=\.root)\?.*|(?<=\.parquet)\?.*", re.IGNORECASE)
_AFTER_QUERY = re.compile(r"(.*)(:[A-Za-z_][\w/;]*)")


def is_url(location: str) -> bool:
    """Whether it names a protocol."""
    return "://" in location


def split_query(location: str) -> tuple[str, str]:
    """A URL's address and its `?key=value`. Any other question mark is a glob's, or part of a name."""
    found = _QUERY.search(location) if is_url(location) else None
    return (location[: found.start()], location[found.start() :]) if found else (location, "")


def query_apart(spec: str, known: re.Pattern[str]) -> tuple[str, str]:
    """`address:name` and the query, wherever the name stood, if the former is of a `known` form."""
    address, query = split_query(spec)
    if not known.fullmatch(address):
        return spec, ""  # the query may name the file
    named = _AFTER_QUERY.fullmatch(query)
    return (address + named[2], named[1]) if named else (address, query)


def open_file(location: str, in_order: bool = False) -> Any:
    """A binary file. Of a remote one only what is asked for travels, unless it is read `in_order`."""
    if not is_url(location):
        return Path(location).open("rb")
    system, path = _system(location)
    if in_order:
        return system.open(path)
    return (
        system.open(path, cache_type="none") if sends_parts(location) else io.BytesIO(system.cat_file(path))
    )


def sends_parts(location: str) -> bool:
    """Whether a part of the file can be had. A plain web server sends the whole file, whatever is asked."""
    if not location.startswith(("http://", "https://")):
        return True
    system, path = _system(location)
    with system.open(path, cache_type="none") as file:
        try:
            file.seek(1)
            file.read(1)
        except ValueError:
            return False
    return True


def matches(pattern: str) -> list[str]:
    """The URLs that a glob stands for, each with its query. Any other URL stands for itself."""
    address, query = split_query(pattern)
    if not glob.has_magic(_after_host(address)):
        return [pattern]
    wider = re.sub(r"[*?]*\?[*?]*", "*", address)  # HTTP and xrootd take a question mark for a query
    try:
        system, path = _system(wider)
        names = sorted(system.glob(path))
    except Exception as error:  # each protocol has errors of its own
        raise HepgofError(f"cannot list {address}: {error}") from error
    host = wider.removesuffix(path) if wider.endswith(path) else None
    urls = [system.unstrip_protocol(name) if host is None else host + name for name in names]
    found = [
        url + query for url in urls if wider == address or fnmatchcase(_after_host(url), _after_host(address))
    ]
    if not found:
        raise HepgofError(f"no file matches {address}")
    return found


def _after_host(url: str) -> str:
    return url.partition("://")[2].partition("/")[2].lstrip("/")


def version_of(location: str, hashed: int = SMALL) -> str | None:
    """What changes whenever the file does, or None where its server gives nothing of the kind.

    A local file of up to `hashed` bytes is known by its content, so that a copy has the same version.
    """
    if is_url(location) and not location.startswith("file://"):
        return _remote_version(location)
    path = Path(location.removeprefix("file://"))
    about = path.stat()
    if about.st_size > hashed:
        return f"{about.st_size} bytes at {about.st_mtime_ns}"
    times = about.st_mtime_ns, about.st_ctime_ns
    return _hash(path) if about.st_size <= SMALL else _known_hash(path.absolute(), about.st_size, times)


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@lru_cache
def _known_hash(path: Path, size: int, times: tuple[int, int]) -> str:
    return _hash(path)


def _remote_version(url: str, wait: bool = True) -> str | None:
    system, path = _system(url)
    about = system.info(path)
    changed = about.get("mtime")
    if "Last-Modified" in about:
        changed = parsedate_to_datetime(about["Last-Modified"]).timestamp()
    if wait and isinstance(changed, int | float) and abs(age := time.time() - changed) < _TICK:
        time.sleep(_TICK - age)  # an edit within the same second would get the same time
        return _remote_version(url, wait=False)
    marks = [str(about[key]) for key in _MARKS if about.get(key)]
    return " ".join([str(about.get("size")), *marks]) if marks else None


def _system(url: str) -> tuple[Any, str]:
    import fsspec

    system, path = fsspec.core.url_to_fs(url)
    system.invalidate_cache()  # an earlier listing may be outdated
    return system, path

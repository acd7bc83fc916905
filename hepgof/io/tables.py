"""Files as people have them: `file.root:name`, parquet, HDF5, npy, npz, CSV and TSV, gzipped or not."""

import gzip
import io
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from hepgof.errors import HepgofError
from hepgof.io import formats
from hepgof.io.columns import MAX_VALUES, Table, require_size
from hepgof.model.sample import MAX_COLUMNS, Sample


def _read_text(file: IO[bytes], label: str, name: str | None) -> Table:
    from hepgof.io.delimited import read_delimited

    return read_delimited(file, label)


_Reader = Callable[[IO[bytes], str, str | None], Any]
_READERS: dict[str, _Reader] = {
    "root": formats.read_root,
    **dict.fromkeys(("parquet", "pq"), formats.read_parquet),
    **dict.fromkeys(("h5", "hdf5", "hdf"), formats.read_hdf5),
    **dict.fromkeys(("npy", "npz"), formats.read_numpy),
    **dict.fromkeys(("csv", "tsv", "tab", "txt", "dat"), _read_text),
    "json": formats.read_workspace,
}
_HOLDERS = ("root", "h5", "hdf5", "hdf", "npz")  # formats with several named objects
_SPEC = re.compile(rf"(.*\.({'|'.join(_READERS)})(?:\.\d+)?(\.gz)?)(?::(.*))?", re.IGNORECASE | re.DOTALL)


def read(
    spec: str | os.PathLike[str], columns: Sequence[str] | None = None, *, weight: str | None = None
) -> Any:
    """A file's events as a `Sample`, or its histogram as a hist, or its pyhf workspace as a dict.

    Args:
        spec: A path, with `:name` after it to pick a tree, histogram, group or array.
        columns: Their names, in any letter case; a file without names gives its columns in this order. By
            default, all that have one number for each event and are no event numbers or weights.
        weight: The column of weights.
    """
    with opened(spec) as table:
        if not isinstance(table, Table):
            return table
        if not table.named and columns is not None and len(columns) == len(table.kinds):
            table = table.renamed(columns)
        named = table.named or columns is not None
        names = list(
            columns or (name for name in table.having("feature") if name != table.match(weight or ""))
        )
        if not names:
            raise HepgofError(f"{table.label} has no column with one number for each event; name the columns")
        if len(names) > MAX_COLUMNS:
            raise HepgofError(f"{table.label} has {len(names):,} columns of numbers; name those to read")
        require_size(table.size * len(names), table.label)
        values = {name: table.numbers(name) for name in names}
        weights = None if weight is None else table.numbers(weight)
    try:
        sample = Sample(values, weights)
    except HepgofError as error:
        raise HepgofError(f"in {table.label}, {error}") from None
    return sample if named else Sample(sample.values, weights)


@contextmanager
def opened(spec: str | os.PathLike[str]) -> Iterator[Any]:
    """A file's `Table`, whose columns can be read until the block ends; or its histogram or workspace."""
    label = os.fspath(spec)
    if "://" in label:
        raise HepgofError(f"{label} is remote; copy it here, or list it in an analysis.yaml")
    if not (match := _SPEC.fullmatch(label)) or Path(label).is_dir():
        cause = "is a folder" if Path(label).is_dir() else "has no known ending"
        raise HepgofError(
            f"{label} {cause}; give a file that ends in .{', .'.join(_READERS)}, with or without .gz"
        )
    path, ending, name = Path(match[1]).expanduser(), match[2].lower(), (match[4] or "").strip("/") or None
    if name and ending not in _HOLDERS:
        raise HepgofError(f"{path} holds one table, so leave out :{name}")
    with ExitStack() as files:
        with _readable(path, ending):
            file: Any = files.enter_context(path.open("rb"))
            file = gzip.GzipFile(fileobj=file) if match[3] else file
            if match[3] and _READERS[ending] is not _read_text:  # the others jump about in the file
                file = io.BytesIO(file.read(8 * MAX_VALUES))
            item = _READERS[ending](file, label, name)

        def fetch(column: str) -> Any:
            with _readable(path, ending):
                return item.fetch(column)

        yield replace(item, fetch=fetch) if isinstance(item, Table) else item


@contextmanager
def _readable(path: Path, ending: str) -> Iterator[None]:
    try:
        yield
    except HepgofError:
        raise
    except FileNotFoundError:
        raise HepgofError(f"the file {path} does not exist") from None
    except Exception as error:  # a damaged file fails in any of the readers' layers
        empty = path.is_file() and not path.stat().st_size
        cause = "it is empty" if empty else " ".join(str(error).split())[:200] or type(error).__name__
        raise HepgofError(f"cannot read {path} as a .{ending} file: {cause}") from error

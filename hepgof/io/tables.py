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
from hepgof.inputs.arrays import MAX_COLUMNS
from hepgof.inputs.roles import likely_weights
from hepgof.inputs.sample import Sample
from hepgof.io import formats, locations
from hepgof.io.columns import MAX_VALUES, Table, require_size
from hepgof.io.opening import readable
from hepgof.types import Array


def _read_text(file: IO[bytes], label: str, name: str | None) -> Any:
    from hepgof.io.delimited import read_delimited

    return read_delimited(file, label, name)


_Reader = Callable[[IO[bytes], str, str | None], Any]
_READERS: dict[str, _Reader] = {
    "root": formats.read_root,
    **dict.fromkeys(("parquet", "pq"), formats.read_parquet),
    **dict.fromkeys(("h5", "hdf5", "hdf"), formats.read_hdf5),
    **dict.fromkeys(("npy", "npz"), formats.read_numpy),
    **dict.fromkeys(("csv", "tsv", "tab", "txt", "dat"), _read_text),
    "json": formats.read_workspace,
}
_SINGLE = ("parquet", "pq", "npy", "json")  # formats without several named objects
_SPEC = re.compile(rf"(.*\.({'|'.join(_READERS)})(?:\.\d+)?(\.gz)?)(?::(.*))?", re.IGNORECASE | re.DOTALL)


def is_table_only(path: str) -> bool:
    """Whether its ending is that of a format which `read` takes and a config does not."""
    match = _SPEC.fullmatch(path)
    return bool(match and (match[3] or match[2].lower() not in ("root", "parquet", "pq")))


def read(
    spec: str | os.PathLike[str], columns: Sequence[str] | None = None, *, weight: str | None = None
) -> Any:
    """A file's events as a `Sample`, its histogram, or its pyhf workspace as a dict.

    A ROOT histogram is a hist, unless that would misplace its labels. Any other is a `Histogram`.

    Args:
        spec: A path or URL, with `:name` after it to pick a tree, histogram, group or array.
        columns: Their names, in any letter case; a file without names gives its columns in this order. By
            default, all that have one number for each event and are no event numbers or weights.
        weight: The column of weights, or "1" for none. By default the column `weight`, or the only one that
            looks like weights, as in `hepgof test`. With several, events that serve as a prediction need it.
    """
    with opened(spec) as table:
        if not isinstance(table, Table):
            return formats.as_hist(table)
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
        spare = [name for name in table.having("weight") if name not in map(table.match, names)]
        choices = [weight] if weight else likely_weights(spare)
        weights = table.numbers(choices[0]) if len(choices) == 1 and weight != "1" else None
        undecided = len(choices) > 1 and any(_varies(table.numbers(name)) for name in choices)
    try:
        sample = Sample(values, weights, names=list(values))
    except HepgofError as error:
        raise HepgofError(f"in {table.label}, {error}") from None
    sample.names, sample.implied = sample.names if named else None, weight is None and weights is not None
    sample.undecided = tuple(choices) if undecided else ()
    return sample


def _varies(column: Array) -> bool:
    return bool((column != column[:1]).any())


@contextmanager
def opened(spec: str | os.PathLike[str]) -> Iterator[Any]:
    """A file's `Table`, whose columns can be read until the block ends; or its histogram or workspace."""
    label = os.fspath(spec)
    address, query = locations.query_apart(label, _SPEC)
    if not (match := _SPEC.fullmatch(address)) or Path(label).is_dir():
        cause = "is a folder" if Path(label).is_dir() else "has no known ending"
        raise HepgofError(
            f"{label} {cause}; give a file that ends in .{', .'.join(_READERS)}, with or without .gz"
        )
    path = match[1] + query if "://" in label else str(Path(match[1]).expanduser())
    ending, name = match[2].lower(), (match[4] or "").strip("/") or None
    if name and ending in _SINGLE:
        raise HepgofError(f"{path} holds one table, so leave out :{name}")
    with ExitStack() as files:
        with readable(path, f".{ending}"):
            file: Any = files.enter_context(
                locations.open_file(path, bool(match[3]) or _READERS[ending] is _read_text)
            )
            file = gzip.GzipFile(fileobj=file) if match[3] else file
            if match[3] and _READERS[ending] is not _read_text:  # the others jump about in the file
                file = io.BytesIO(file.read(8 * MAX_VALUES))
            item = _READERS[ending](file, label, name)

        def fetch(column: str) -> Any:
            with readable(path, f".{ending}"):
                return item.fetch(column)

        yield replace(item, fetch=fetch) if isinstance(item, Table) else item

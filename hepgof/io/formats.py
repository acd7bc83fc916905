"""A reader for each binary format. Each takes an open file, its label, and the name of an object in it."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache, reduce
from operator import getitem
from typing import IO, Any

import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.inputs.histogram import Histogram
from hepgof.io.columns import Kind, Table, require_size, require_width
from hepgof.io.opening import choose_object, only, require_whole

MAX_WORKSPACE = 200_000_000  # bytes
_ROOT_NUMBER = re.compile(
    r"(std::optional<)?(bool|float|double|Float16_t|Double32_t|(std::)?u?int\d+_t)>?|ROOT::.*Cardinality<.*"
)
_ROOT_TEXT = ("char*", "std::string", "TString")
_Leaf = tuple[tuple[str, ...], Kind]  # a column, the fields that lead into it, and what is there


def read_root(file: IO[bytes], label: str, name: str | None) -> Any:
    """A TTree or RNTuple as a Table, or a TH1, TH2 or TH3 as uproot gives it."""
    import uproot

    length, path = file.seek(0, 2), label.removesuffix(f":{name}")
    root = uproot.open(file, array_cache=None)
    require_whole(root, length, path)
    item = root[choose_object(root, name, path, histograms=True)]
    if hasattr(item, "to_hist"):
        return item
    if hasattr(item, "field_records"):
        return _of_leaves(label, int(item.num_entries), _rntuple_leaves(item), lambda key: item[key].array())
    leaves: list[_Leaf] = []
    for branch, kind in item.typenames().items():
        if kind.startswith("struct {"):  # a list of leaves
            layout = item[branch].interpretation
            dtype, listed = getattr(layout, "content", layout).to_dtype, hasattr(layout, "content")
            leaves += _dtype_leaves((branch,), dtype, listed)
        else:
            leaves.append(((branch,), _root_kind(kind)))
    return _of_leaves(label, int(item.num_entries), leaves, lambda key: item[key].array())


def as_hist(item: Any) -> Any:
    """A ROOT histogram as a hist, which takes labels in their stored order, or else as a `Histogram`."""
    if not hasattr(item, "to_hist"):
        return item
    histogram = Histogram.of(item)
    stored = [axis.member("fLabels", none_if_missing=True) for axis in item.axes]
    same = tuple(None if labels is None else tuple(map(str, labels)) for labels in stored)
    return (
        item.to_hist()
        if not any(histogram.bin_labels) and same == histogram.description["bin_labels"]
        else histogram
    )


def _root_kind(name: str) -> Kind:
    return "number" if _ROOT_NUMBER.fullmatch(name) else "text" if name in _ROOT_TEXT else "list"


def _rntuple_leaves(item: Any) -> list[_Leaf]:
    """From its records of fields, as typenames() takes seconds for NanoAOD. Parents precede their fields."""
    leaves: dict[tuple[str, ...], Kind] = {}
    places: dict[int, tuple[tuple[str, ...], bool]] = {}  # each field's path, and whether it is in a list
    records = item.field_records
    for k, field in enumerate(records):
        parent, name = field.parent_field_id, field.field_name
        path, listed = ((), False) if parent == k else places[parent]
        if path and name.startswith(":"):  # a base class, whose fields are the record's own
            places[k] = path, listed
            continue
        if path and name == "_0":  # the item of a list
            places[k] = path, listed or not records[parent].type_name.startswith("std::optional")
            continue
        places[k] = (*path, name), listed
        if not path or not any(part.startswith("_") for part in (*path, name)):
            leaves.pop(path, None)
            leaves[*path, name] = "list" if listed else _root_kind(field.type_name)
    return list(leaves.items())


def read_parquet(file: IO[bytes], label: str, name: str | None) -> Table:
    """A parquet file's columns."""
    from pyarrow import parquet

    from hepgof.io import arrow

    reader = parquet.ParquetFile(file)
    leaves = [leaf for field in reader.schema_arrow for leaf in arrow.leaves((field.name,), field.type)]
    return _of_leaves(
        label, reader.metadata.num_rows, leaves, lambda key: arrow.to_awkward(reader.read([key])[key])
    )


def _of_leaves(label: str, size: int, leaves: Iterable[_Leaf], read: Callable[[str], Any]) -> Table:
    """A table in which each field of a column of records is a column, such as `met.pt`."""
    columns = {".".join(path): (path, kind) for path, kind in leaves}
    records = lru_cache(1)(read)

    def fetch(name: str) -> Any:
        outer, *inner = columns[name][0]
        return reduce(getitem, inner, records(outer)) if inner else read(outer)

    return Table(label, size, {name: kind for name, (_, kind) in columns.items()}, fetch)


def _dtype_leaves(path: tuple[str, ...], dtype: Any, listed: bool = False) -> list[_Leaf]:
    listed = listed or bool(dtype.shape)
    if not dtype.base.names:
        return [(path, "list" if listed else _kind(dtype, ()))]
    return [
        leaf for name in dtype.base.names for leaf in _dtype_leaves((*path, name), dtype.base[name], listed)
    ]


def read_numpy(file: IO[bytes], label: str, name: str | None) -> Table:
    """An npy array, or an npz archive of columns or of arrays to choose from."""
    if file.read(6) == np.lib.format.MAGIC_PREFIX:
        file.seek(0)
        return _of_array(_Stored(lambda: file, label), label)
    import zipfile

    archive = zipfile.ZipFile(file)
    arrays = {
        member.removesuffix(".npy"): _Stored(lambda member=member: archive.open(member), label)
        for member in archive.namelist()
    }
    if name is not None and name not in arrays:
        raise HepgofError(f"{label} is not in the file; {suggest(name, arrays)}")
    return _of_arrays(arrays if name is None else {name: arrays[name]}, label)


def read_hdf5(file: IO[bytes], label: str, name: str | None) -> Table:
    """A dataset, a group of datasets as columns, or a pandas frame."""
    import h5py

    item = h5py.File(file)
    if name is not None and name not in item:
        paths: list[str] = []
        item.visit(paths.append)
        raise HepgofError(f"{label} is not in the file; {suggest(name, paths)}")
    item = item[name or "/"]
    if isinstance(item, h5py.Dataset):
        return _of_arrays({item.name.rpartition("/")[2]: item}, label)
    if item and not any(isinstance(part, h5py.Dataset) for part in item.values()) and name is None:
        item = item[only(list(item), label, "groups")]
    if "pandas_type" in item.attrs:
        return _of_frame(item, label)
    return _of_arrays({key: part for key, part in item.items() if isinstance(part, h5py.Dataset)}, label)


def read_workspace(file: IO[bytes], label: str, name: str | None) -> dict[str, Any]:
    """A pyhf workspace."""
    if len(content := file.read(MAX_WORKSPACE + 1)) > MAX_WORKSPACE:
        raise HepgofError(f"{label} is larger than {MAX_WORKSPACE:,} bytes, the limit for a workspace")
    workspace = json.loads(content)
    if not (isinstance(workspace, dict) and {"channels", "measurements"} <= set(workspace)):
        raise HepgofError(f"{label} is JSON but no pyhf workspace; give events as CSV, parquet or ROOT")
    return workspace


def _of_frame(group: Any, label: str) -> Table:
    """What `DataFrame.to_hdf` writes by default. pandas' own reader would run code that is pickled in it."""
    from h5py import h5s

    if not {"axis0", "axis1"} <= set(group) or group["axis0"].compression not in (None, "gzip"):
        raise HepgofError(
            f"{label} is from pandas, and no plain frame in its fixed format; save it with to_parquet, "
            "or with to_hdf's defaults"
        )

    def names(key: str) -> list[str]:  # unnamed columns are numbered
        return [item.decode() if isinstance(item, bytes) else f"x{item}" for item in group[key][()]]

    places = {
        name: (group[f"block{k}_values"], j)
        for k in range(group.attrs["nblocks"])
        for j, name in enumerate(names(f"block{k}_items"))
    }

    @cache
    def whole(block: Any) -> Any:
        require_size(block.size, label)
        values = np.empty(block.shape, block.dtype)
        block.id.read(h5s.ALL, h5s.ALL, values, block.id.get_type())  # h5py cannot convert PyTables' bools
        return values

    kinds: dict[str, Kind] = {
        name: "text" if "value_type" in places[name][0].attrs else _kind(places[name][0].dtype, ())
        for name in names("axis0")
    }

    def fetch(name: str) -> Any:
        if kinds[name] == "text":
            raise HepgofError(
                f"column {name!r} of {label} holds dates or pickled objects, which are not read"
            )
        return whole(places[name][0])[:, places[name][1]]

    size = 0 if "shape" in group["axis1"].attrs else len(group["axis1"])  # that marks an empty frame
    return Table(label, size, kinds, fetch, group["axis0"].dtype.kind == "S")


class _Stored:
    """An array in npy format, which tells its shape and type before it is read."""

    def __init__(self, opener: Any, label: str) -> None:
        self.opener, npy = opener, np.lib.format
        file = opener()
        header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        self.shape, _, self.dtype = header(file)
        if self.dtype.hasobject:
            raise HepgofError(f"{label} holds pickled Python objects, which are not read; save plain numbers")

    def __getitem__(self, everything: Any) -> Any:
        file = self.opener()
        file.seek(0)
        return np.lib.format.read_array(file)


def _of_arrays(arrays: Mapping[str, Any], label: str) -> Table:
    """Stored arrays: the columns of a table, or else one array that is the table."""
    arrays = {name: array for name, array in arrays.items() if array.shape}
    tables = [name for name, array in arrays.items() if len(array.shape) > 1 or array.dtype.names]
    if len(tables) == len(arrays) or list(arrays) == ["arr_0"]:
        return _of_array(arrays[only(list(arrays), label, "arrays")], label)
    lengths = {name: array.shape[0] for name, array in arrays.items()}
    size = Counter(lengths.values()).most_common(1)[0][0]
    if odd := next((name for name, length in lengths.items() if length != size), None):
        raise HepgofError(
            f"{odd!r} in {label} has {lengths[odd]:,} rows, and other arrays have {size:,}; "
            f"name the array to read, as in {label}:{(tables or [odd])[0]}"
        )
    leaves = [
        leaf
        for name, array in arrays.items()
        for leaf in _dtype_leaves((name,), array.dtype, len(array.shape) > 1)
    ]
    return _of_leaves(label, size, leaves, lambda name: _loaded(arrays[name], label))


def _of_array(array: Any, label: str) -> Table:
    shape, fields = array.shape, array.dtype.names
    if len(shape) not in ((1,) if fields else (1, 2)):
        raise HepgofError(f"{label} has shape {shape}; events must be (n,) or (n, d)")
    whole = cache(lambda: _loaded(array, label))
    if fields:
        return _of_leaves(
            label, shape[0], _dtype_leaves((), array.dtype), lambda name: _native(whole()[name])
        )
    require_width(width := shape[1] if len(shape) == 2 else 1, label)
    kinds = {f"x{j}": _kind(array.dtype, ()) for j in range(width)}
    return Table(label, shape[0], kinds, lambda name: whole().reshape(-1, width)[:, int(name[1:])], False)


def _loaded(array: Any, label: str) -> Any:
    require_size(int(np.prod(array.shape, dtype=float)) * len(array.dtype.names or "1"), label)
    return _native(array[()])


def _native(array: Any) -> Any:
    """In this machine's byte order, and with text as str."""
    if array.dtype.kind == "S" or (
        array.dtype.kind == "O" and array.size and isinstance(array.flat[0], bytes)
    ):
        return np.char.decode(array.astype(bytes), "utf-8", "replace")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _kind(dtype: Any, shape: tuple[int, ...]) -> Kind:
    return "list" if shape or dtype.names else "number" if dtype.kind in "biuf" else "text"

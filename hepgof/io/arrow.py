"""Parquet's columns of any type, as the kinds of value that hepgof knows."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import awkward as ak
import pyarrow as pa
from pyarrow import types

from hepgof.io.columns import Kind


def bare(of: Any) -> Any:
    """A type without the wrapping that awkward or a dictionary gives it."""
    of = getattr(of, "storage_type", of)
    return bare(of.value_type) if types.is_dictionary(of) else of


def is_number(of: Any) -> bool:
    """Whether numpy has this type, as real numbers."""
    return types.is_integer(of) or types.is_floating(of) or types.is_boolean(of)


def leaves(path: tuple[str, ...], of: Any, listed: bool = False) -> Iterator[tuple[tuple[str, ...], Kind]]:
    """A column's path and kind or, for records and lists of them, those of each field."""
    of = bare(of)
    if types.is_struct(of) and of.num_fields:
        for field in of:
            yield from leaves((*path, field.name), field.type, listed)
    elif hasattr(of, "value_type") and not types.is_map(of):
        yield from leaves(path, of.value_type, True)
    elif listed or types.is_nested(of):
        yield path, "list"
    else:
        yield path, "number" if is_number(of) or types.is_decimal(of) else "text"


def to_awkward(column: Any) -> ak.Array:
    """A column, with decimals as floats, and dates and bytes as text."""
    column = column.combine_chunks()
    column = getattr(column, "storage", column) if not types.is_nested(bare(column.type)) else column
    column = column.dictionary_decode() if types.is_dictionary(column.type) else column
    if types.is_decimal(column.type):
        column = column.cast(pa.float64())
    elif not (is_number(column.type) or types.is_nested(bare(column.type))):
        with suppress(pa.ArrowException):  # bytes that are no text stay bytes
            column = column.cast(pa.large_string())
    return ak.from_arrow(column)

"""Parquet files as events. coffea reads the columns of numbers on use, and fails on any other."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from coffea import nanoevents
from pyarrow import parquet, types

from hepgof.io import arrow


def parquet_events(
    file: Any,
    entries: range,
    schema: type,
    metadata: Mapping[str, Any] | None = None,
    wanted: Callable[[str], bool] = bool,
) -> Any:
    """Some entries of an open file, with those of its text, dates and records that are `wanted`."""
    reader = _Numbers(file)
    factory = nanoevents.NanoEventsFactory.from_parquet(
        reader,
        schemaclass=schema,
        metadata=metadata,
        mode="virtual",
        entry_start=entries.start,
        entry_stop=entries.stop,
    )
    events = factory.events()
    names = [name for name in reader.others if wanted(name)]
    ends = np.cumsum([0, *(reader.metadata.row_group(k).num_rows for k in range(reader.num_row_groups))])
    groups = np.flatnonzero((ends[1:] > entries.start) & (ends[:-1] < entries.stop)).tolist()
    table = reader.read_row_groups(groups, names, use_threads=False)
    for name in names:
        column = table[name].slice(entries.start - ends[groups[0]] if groups else 0, len(entries))
        with suppress(NotImplementedError):  # a type that awkward lacks, such as a map, is no branch
            events[name] = arrow.to_awkward(column)
    return events


class _Numbers(parquet.ParquetFile):
    """The file as coffea sees it: only numbers, and lists of them."""

    @cached_property
    def others(self) -> list[str]:
        """The columns that coffea cannot read."""
        return [field.name for field in super().schema_arrow if not self._is_plain(field)]

    @cached_property
    def schema_arrow(self) -> Any:
        whole, others = super().schema_arrow, set(self.others)
        return pa.schema([field for field in whole if field.name not in others], whole.metadata)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {self.schema.column(j).path: j for j in range(self.metadata.num_columns)}

    def _is_plain(self, field: Any) -> bool:
        kind = getattr(field.type, "storage_type", field.type)
        if types.is_list(kind) or types.is_large_list(kind):
            return arrow.is_number(getattr(kind.value_type, "storage_type", kind.value_type))
        if not arrow.is_number(kind) or types.is_floating(kind) or not field.nullable:
            return arrow.is_number(kind)
        # coffea would take the bits of NaN for a missing integer.
        groups = map(self.metadata.row_group, range(self.num_row_groups))
        counts = [group.column(self._places[field.name]).statistics for group in groups]
        return all(count is not None and count.null_count == 0 for count in counts)

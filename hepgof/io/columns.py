"""A file's events as columns that are read on demand, whatever the format."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.inputs.roles import role_of
from hepgof.types import Array

MAX_FILE_COLUMNS = 20_000
MAX_VALUES = 1_000_000_000  # that are held in memory from one file
Kind = Literal["number", "text", "list"]


@dataclass(frozen=True, eq=False)
class Table:
    """The columns of one file.

    Attributes:
        label: The file, as messages name it.
        kinds: What each column holds for an event: one "number", "text", or a "list" or other structure.
        fetch: Reads a column by its exact name, as a numpy or awkward array.
        named: False for bare rows of numbers, whose columns are called x0, x1, ...
    """

    label: str
    size: int
    kinds: Mapping[str, Kind]
    fetch: Callable[[str], Any]
    named: bool = True

    def __post_init__(self) -> None:
        require_width(len(self.kinds), self.label)

    def match(self, name: str) -> str | None:
        """The column of this name, or else the only one that differs in case, spacing or `.` for `_`."""
        if name in self.kinds:
            return name
        return self._folded.get(_folded(name))

    @cached_property
    def _folded(self) -> dict[str, str | None]:
        columns: dict[str, str | None] = {}
        for name in self.kinds:
            key = _folded(name)
            columns[key] = None if key in columns else name
        return columns

    def renamed(self, names: Sequence[str]) -> "Table":
        """The same columns, in their order, under these names. Its own names keep their meaning."""
        if set(names) == set(self.kinds):
            return self
        old = dict(zip(names, self.kinds, strict=True))
        kinds = {name: self.kinds[column] for name, column in old.items()}
        return Table(self.label, self.size, kinds, lambda name: self.fetch(old[name]))

    def numbers(self, name: str) -> Array:
        """One number for each event, NaN where there is none."""
        if (column := self.match(name)) is None:
            fields = [key for key in self.kinds if key.startswith(f"{name}.")]
            if fields:
                raise HepgofError(
                    f"column {name!r} of {self.label} holds records; name a field, as in {fields[0]}"
                )
            raise HepgofError(f"{self.label} has no column {name!r}; {suggest(name, self.kinds)}")
        if self.kinds[column] == "text":
            raise HepgofError(f"column {column!r} of {self.label} is text, not numbers")
        if self.kinds[column] == "list":
            raise HepgofError(
                f"column {column!r} of {self.label} has several values for each event; "
                f"take one, as in {column}[0]"
            )
        values = self.fetch(column)
        values = values.to_numpy() if hasattr(values, "to_numpy") else values
        return np.ma.filled(values.astype(float), np.nan) if np.ma.is_masked(values) else np.asarray(values)

    def role(self, name: str) -> str:
        """What a column is by its type and name: "feature", "identity", "weight", "text" or "list"."""
        return role_of(name) if self.kinds[name] == "number" else self.kinds[name]

    def having(self, role: str) -> list[str]:
        """The columns with one role."""
        return [name for name in self.kinds if self.role(name) == role]


def require_width(columns: int, label: str) -> None:
    """Refuse a file with too many columns."""
    if columns > MAX_FILE_COLUMNS:
        raise HepgofError(
            f"{label} has {columns:,} columns, and the limit is {MAX_FILE_COLUMNS:,}; is it transposed?"
        )


def require_size(values: int, label: str) -> None:
    """Refuse to hold too many numbers."""
    if values > MAX_VALUES:
        raise HepgofError(
            f"{label} has more than {MAX_VALUES:,} values to read; take fewer events or columns"
        )


def _folded(name: str) -> str:
    return "".join(name.casefold().split()).replace(".", "_")

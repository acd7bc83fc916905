"""What one chunk of one file gives."""

import hashlib
from dataclasses import asdict, dataclass, field
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from hepgof.io.locations import split_query
from hepgof.types import Array

SEARCH = ""  # the search region's name
NOMINAL = ""  # the name of no variation; the others end in Up or Down
ALL_EVENTS = "all events"  # the first line of a cut flow
PART = "(region)"  # the column that numbers the regions which share the search's selection
FACTOR = "(factor)"  # the last column of a sideband


@dataclass(frozen=True)
class Chunk:
    """A range of a tree's entries."""

    dataset: str
    filename: str
    uuid: str
    tree: str
    start: int
    stop: int

    @classmethod
    def of(cls, events: Any) -> "Chunk":
        """The chunk that coffea's Runner passed to a processor."""
        about = events.metadata
        tree = (about["treename"] or "").strip("/")
        uuid = about["fileuuid"] if about["fileuuid"].strip("0-") else about["filename"]
        return cls(about["dataset"], about["filename"], uuid, tree, about["entrystart"], about["entrystop"])

    @property
    def order(self) -> tuple[str, str, str, int]:
        """Its place among a dataset's chunks, wherever the files lie and however they were listed."""
        return PurePosixPath(split_query(self.filename)[0]).name, self.uuid, self.tree, self.start

    def ids(self, entries: Array) -> Array:
        """Numbers that tell these entries from all others, in any file."""
        return first_id(self.uuid, self.tree) + self.start + entries.astype(np.int64)


def first_id(uuid: str, tree: str) -> int:
    """The id of a tree's first entry. The others follow it."""
    return int.from_bytes(hashlib.sha256(f"{uuid}:{tree}".encode()).digest()[:8]) >> 2


class Rows(NamedTuple):
    """Selected events. Where `entries` is None they are the nominal's events, with other weights."""

    weights: Array | None
    entries: Array | None = None  # counted from the chunk's start
    values: Array | None = None  # (events, columns), NaN where missing; a control region has one column


@dataclass(frozen=True, eq=False)
class Piece:
    """A chunk's selected events, by region and variation."""

    chunk: Chunk
    names: tuple[str, ...]
    rows: dict[tuple[str, str], Rows]
    numbers: dict[str, Array] = field(default_factory=dict)  # run, lumi and event of the search region
    cutflow: dict[str, tuple[int, float]] = field(default_factory=dict)
    generated: float | None = None  # the sum of the generator weights before any cut
    total: int | None = None  # the whole tree's entries, where they are known
    opened: dict[str, str | None] = field(default_factory=dict)  # the files that the processor has read

    def to_stored(self) -> dict[str, Any]:
        """Plain values for `storage.save`."""
        return vars(self) | {"chunk": asdict(self.chunk)}

    @classmethod
    def from_stored(cls, state: dict[str, Any]) -> "Piece":
        """The inverse of `to_stored`."""
        rows = {key: Rows(*fields) for key, fields in state["rows"].items()}
        fields: dict[str, Any] = state | {"chunk": Chunk(**state["chunk"]), "rows": rows}
        return cls(**{key: value for key, value in fields.items() if key in cls.__dataclass_fields__})


def same(a: Array | None, b: Array | None) -> bool:
    """Whether two parts of `Rows` are equal, missing values included."""
    return a is b if a is None or b is None else np.array_equal(a, b, equal_nan=True)


def gather(columns: list[Array], entries: Array) -> Array:
    """Some entries of each column, as one table."""
    values = np.empty((len(entries), len(columns)))
    for j, column in enumerate(columns):
        values[:, j] = column if len(column) == len(entries) else column.take(entries)
    return values


def apply_cuts(
    cuts: dict[str, Array], mask: Array, weights: Array | None, flow: dict[str, tuple[int, float]] | None
) -> Array:
    """The events that pass each cut in turn. `flow` gets how many are left after each."""
    if flow is not None and weights is not None and not np.isfinite(weights).all():
        weights = np.nan_to_num(weights, posinf=0, neginf=0)  # those of selected events are refused later
    for name, passed in cuts.items():
        mask = mask & passed
        if flow is not None:
            count = int(np.count_nonzero(mask))
            flow[name] = count, float(count if weights is None else np.einsum("i,i", weights, mask))
    return mask

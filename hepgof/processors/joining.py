"""A dataset's pieces, joined once and in order, in the memory of the result."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.sample import Sample
from hepgof.io.invalid import Policy, Screen
from hepgof.processors import condensing
from hepgof.processors.condensing import Bins, Condensed, Sums
from hepgof.processors.pieces import FACTOR, NOMINAL, SEARCH, Piece
from hepgof.types import Array


@dataclass(eq=False)
class Dataset:
    """The selected events of one sample."""

    samples: dict[tuple[str, str], Sample]  # by region and variation
    numbers: dict[
        str, Array
    ]  # of the search region's nominal events: run, lumi and event; spectators as floats
    cutflow: dict[str, tuple[int, float]]
    generated: float | None
    notes: list[str] = field(default_factory=list)

    @property
    def weighted(self) -> bool:
        """Whether the search region's nominal events came with weights."""
        events = self.samples[SEARCH, NOMINAL]
        return events.had_weights if isinstance(events, Condensed) else events.weights is not None

    def variations(self, region: str = SEARCH) -> dict[str, Sample]:
        """A region's varied events, by the variation's name."""
        return {name: events for (where, name), events in self.samples.items() if where == region and name}


class _Growing:
    """An array that grows in place, so that no second copy of it is ever held."""

    def __init__(self, dtype: Any, *shape: int) -> None:
        self.array = np.empty((0, *shape), dtype)

    def add(self, rows: Array) -> None:
        count = len(self.array)
        self.array.resize((count + len(rows), *self.array.shape[1:]), refcheck=False)
        self.array[count:] = rows


class _Table:
    """One region and variation. It holds no events of its own until they differ from the nominal's."""

    def __init__(self, names: tuple[str, ...], policy: Policy) -> None:
        self.names, width = names, len(names)
        self.values, self.ids, self.weights = _Growing(float, width), _Growing(np.int64), _Growing(float)
        self.own, self.weighted, self.count = False, False, 0
        self.screen = Screen(names, policy)
        self.sums: Sums | None = None

    def condense(self, nominal: "_Table", bins: Bins) -> None:
        """Move the rows into sums. The nominal's must follow those of its variations."""
        self.sums, values = self.sums or Sums(bins, self.names), (self if self.own else nominal).values.array
        self.sums.add(values[: self.count], self.weights.array if self.weighted else np.ones(self.count))
        self.values, self.ids = _Growing(float, len(self.names)), _Growing(np.int64)
        self.weights, self.count = _Growing(float), 0

    def add_weights(self, weights: Array | None, count: int) -> None:
        if weights is not None and not self.weighted:
            self.weighted = True
            self.weights.add(np.ones(self.count))
        if self.weighted:
            self.weights.add(np.ones(count) if weights is None else weights)
        self.count += count


def join(pieces: Iterable[Piece], what: str, policy: Policy, bins: Bins | None = None) -> Dataset:
    """The pieces' events end to end, under a policy for invalid values. `what` names them in messages.

    Args:
        bins: All that the search region is needed for. Where it has many events, they are `Condensed`.
    """
    tables: dict[tuple[str, str], _Table] = {}
    numbers: dict[str, _Growing] = {}
    cutflow: dict[str, tuple[int, float]] = {}
    generated: float | None = 0.0
    names: tuple[str, ...] = ()
    filled: Counter[tuple[str, str]] = Counter()  # in how many chunks with nominal events each was present
    for piece in pieces:
        names = names or piece.names
        if piece.names != names:
            raise HepgofError(
                f"the columns of {what} differ: {piece.chunk.filename} gave {piece.names}, and others {names}"
            )
        kept = _add(piece, tables, policy)
        filled.update(key for key in piece.rows if len(piece.rows[key[0], NOMINAL].values))  # type: ignore[arg-type]
        if bins and ((nominal := tables[SEARCH, NOMINAL]).sums or nominal.count > condensing.MOST_HELD):
            for key in sorted((key for key in tables if key[0] == SEARCH), reverse=True):
                tables[key].condense(nominal, bins)
        for name, column in () if bins else piece.numbers.items():
            numbers.setdefault(name, _Growing(float if column.dtype.kind == "f" else np.int64)).add(
                column[kept]
            )
        for cut, (count, weight) in piece.cutflow.items():
            before = cutflow.get(cut, (0, 0.0))
            cutflow[cut] = before[0] + count, before[1] + weight
        generated = None if generated is None or piece.generated is None else generated + piece.generated
    dataset = Dataset({}, {name: column.array for name, column in numbers.items()}, cutflow, generated)
    for (region, variation), table in sorted(tables.items()):
        where = what + (f" in {region!r}" if region else "") + (f" under {variation}" if variation else "")
        if filled[region, variation] != filled[region, NOMINAL]:
            raise HepgofError(f"{where} is missing from some chunks; collect every variation in every chunk")
        dataset.notes += table.screen.report(where)[: not variation]
        weights = table.weights.array if table.weighted else None
        if weights is not None and (
            bad := table.sums.invalid if table.sums else (~np.isfinite(weights)).sum()
        ):
            raise HepgofError(
                f"{where} has {bad:,} NaN, None or infinite weights; repair them or cut those events"
            )
        sample: Sample
        if table.sums:
            sample = table.sums.sample(table.weighted)
        elif table.own:
            sample = Sample(table.values.array, weights, names=table.names)
            sample.ids = table.ids.array
        else:
            sample = Sample(dataset.samples[region, NOMINAL], weights)
            sample.ids = dataset.samples[region, NOMINAL].ids
        dataset.samples[region, variation] = sample.released()
    return dataset


def _add(piece: Piece, tables: dict[tuple[str, str], _Table], policy: Policy) -> Any:
    """Add a piece to the tables, and return which of the search region's nominal events were kept."""
    nominal: dict[str, tuple[Array, Array, Any]] = {}
    for (region, variation), rows in sorted(piece.rows.items()):
        sideband = region and piece.rows[region, NOMINAL].values.shape[1] > 1  # type: ignore[union-attr]
        names = (*piece.names, FACTOR) if sideband else (region,) if region else piece.names
        table = tables.setdefault((region, variation), _Table(names, policy))
        if rows.values is None or rows.entries is None:
            values, ids, kept = nominal[region]
        else:
            values, kept = table.screen(rows.values)
            ids = piece.chunk.ids(rows.entries[kept])
            nominal.setdefault(region, (values, ids, kept))
            if not table.own and variation:
                table.values.add(tables[region, NOMINAL].values.array[: table.count])
                table.ids.add(tables[region, NOMINAL].ids.array[: table.count])
            table.own = True
        if table.own:
            table.values.add(values)
            table.ids.add(ids)
        table.add_weights(None if rows.weights is None else rows.weights[kept], len(values))
    return nominal[SEARCH][2] if SEARCH in nominal else slice(0)

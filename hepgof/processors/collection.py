"""hepgof inside your own coffea processor."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, Literal

import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.io.invalid import Policy
from hepgof.model.nuisance import Nuisance
from hepgof.model.reference import Reference
from hepgof.model.sample import Sample
from hepgof.processors.expressions.values import Lists, from_awkward, number, passes
from hepgof.processors.joining import Dataset, join
from hepgof.processors.pieces import ALL_EVENTS, NOMINAL, SEARCH, Chunk, Piece, Rows, apply_cuts, gather, same
from hepgof.processors.prediction import scaled_process, shape_nuisances, shapes_of, split_variation
from hepgof.types import Array

EVENT_NUMBERS = ("run", "luminosityBlock", "event")


def collect(
    events: Any,
    columns: Mapping[str, Any],
    *,
    selection: Any = None,
    cuts: Sequence[str] | None = None,
    weights: Any = None,
    generator_weights: Any = None,
    variation: str | None = None,
) -> "Collected":
    """A chunk's selected events, to return from `process()` alone or in a dict.

    Args:
        events: The whole chunk, as `process()` got it.
        columns: Features and spectators. Each has one number for every event, or for every selected event.
        selection: A `PackedSelection`, a mapping of cut names to masks, or one mask. None in a mask fails.
        cuts: Which of the selection's cuts to apply, in order; all by default.
        weights: A `Weights`, whose variations become nuisances, or an array. Leave it out for data.
        generator_weights: Summed over all events for the cross section's scaling, and not multiplied in.
        variation: The name of the shift that these events have, such as "jesUp". Add the outcome to the
            nominal's with `+`.
    """
    try:
        chunk = Chunk.of(events)
    except (AttributeError, KeyError, TypeError):
        raise HepgofError("collect needs the events that coffea's Runner passes to process()") from None
    count = chunk.stop - chunk.start
    if len(events) != count:
        raise HepgofError(
            f"collect got {len(events)} of the chunk's {count} events; pass the cuts as selection="
        )
    if not columns:
        raise HepgofError("collect needs at least one column")
    if variation:
        split_variation(variation)
    masks = {
        name: passes(_flat(mask, f"cut {name!r}", count)) for name, mask in _cuts(selection, cuts).items()
    }
    everything = np.ones(count, bool)
    entries = np.flatnonzero(apply_cuts(masks, everything, None, None)).astype(np.int32)

    def full(values: Any, what: str) -> Array:
        values = _flat(values, what, count, len(entries))
        if len(values) == count:
            return values
        spread = np.zeros(count, values.dtype)
        spread[entries] = values
        return spread

    varied = {
        name: full(array, "the weight").astype(float) for name, array in _weights(weights, variation).items()
    }
    nominal = varied.pop(NOMINAL, None)
    values = gather([full(column, f"column {name!r}") for name, column in columns.items()], entries)
    rows = {
        (SEARCH, variation or NOMINAL): Rows(None if nominal is None else nominal[entries], entries, values)
    }
    rows |= {(SEARCH, name): Rows(array[entries]) for name, array in varied.items()}
    piece = Piece(chunk, tuple(columns), rows)
    if not variation:
        apply_cuts({ALL_EVENTS: everything} | masks, everything, nominal, piece.cutflow)
        generated = float(count) if weights is None else None
        if generator_weights is not None:
            generated = float(_flat(generator_weights, "the generator weight", count).sum())
        numbers = {
            name: _flat(events[name], name, count)[entries] for name in EVENT_NUMBERS if name in events.fields
        }
        piece = replace(piece, numbers=numbers, generated=generated, total=_entries_of_tree(events, chunk))
    return Collected([piece])


class Collected:
    """Events from `collect`. They add up in any order, and a chunk that comes twice counts once."""

    def __init__(self, pieces: Sequence[Piece] = ()) -> None:
        self._pieces: dict[Chunk, Piece] = {}
        for piece in pieces:
            self._insert(piece)

    def __add__(self, other: "Collected") -> "Collected":
        return Collected([*self.pieces(), *other.pieces()])

    def __iadd__(self, other: "Collected") -> "Collected":
        for piece in other._pieces.values():
            self._insert(piece)
        return self

    def __repr__(self) -> str:
        return f"<Collected: {len(self._pieces)} chunks of {', '.join(self.datasets)}>"

    @property
    def datasets(self) -> list[str]:
        """The datasets' names."""
        return sorted({chunk.dataset for chunk in self._pieces})

    def pieces(self) -> list[Piece]:
        """Each chunk's events, in their fixed order."""
        return sorted(self._pieces.values(), key=lambda piece: (piece.chunk.dataset, piece.chunk.order))

    def dataset(
        self,
        name: str,
        *,
        invalid_values: Literal["refuse", "drop", "fill"] = "refuse",
        fill_value: Any = None,
    ) -> Dataset:
        """One dataset's events, variations, event numbers and cut flow, with its weights as collected."""
        if name not in self.datasets:
            raise HepgofError(f"there is no dataset {name!r}; {suggest(name, self.datasets)}")
        if invalid_values not in ("refuse", "drop", "fill"):
            raise HepgofError(f"invalid_values is refuse, drop or fill, not {invalid_values!r}")
        pieces = [piece for piece in self.pieces() if piece.chunk.dataset == name]
        return join(_complete(pieces), f"dataset {name!r}", Policy(invalid_values, fill_value))

    def data(self, *datasets: str, **policy: Any) -> Sample:
        """The events of these datasets, as the data of a test."""
        from hepgof.model.sample import join as end_to_end

        self._require_distinct(datasets or self.datasets)
        names = sorted(set(datasets or self.datasets))
        return end_to_end([self.dataset(name, **policy).samples[SEARCH, NOMINAL] for name in names])

    def reference(
        self,
        datasets: Mapping[str, float] | Sequence[str] | str,
        *,
        luminosity: float | None = None,
        sums_of_weights: Mapping[str, float] | None = None,
        nuisances: Sequence[Nuisance] = (),
        invalid_values: Literal["refuse", "drop", "fill"] = "refuse",
        fill_value: Any = None,
        **settings: Any,
    ) -> Reference:
        """A Reference with a process for each dataset and a nuisance for each collected variation.

        Args:
            datasets: Names, where the weights give the yield already, or a mapping to cross sections.
            luminosity: In the inverse of the cross sections' unit.
            sums_of_weights: By dataset, before any cut. By default the sum of the collected
                `generator_weights`, which is right only for files that were not skimmed.
            nuisances: More of them, such as the luminosity's.
            settings: Passed to `Reference`: `expected`, `size`, `features`, `auxiliary`.
        """
        names = [datasets] if isinstance(datasets, str) else list(datasets)
        self._require_distinct(names)
        joined = {
            name: self.dataset(name, invalid_values=invalid_values, fill_value=fill_value) for name in names
        }
        processes = []
        for name, dataset in joined.items():
            events, scale = dataset.samples[SEARCH, NOMINAL], 1.0
            if isinstance(datasets, Mapping):
                total = (sums_of_weights or {}).get(name, dataset.generated)
                if luminosity is None or not total:
                    raise HepgofError(
                        f"the cross section of {name!r} needs luminosity=, and either generator_weights= in "
                        "collect or sums_of_weights= here"
                    )
                scale = datasets[name] * luminosity / total
            elif events.weights is None and (len(names) > 1 or not {"expected", "size"} & set(settings)):
                raise HepgofError(
                    f"dataset {name!r} has no weights, so it needs a cross section or expected="
                )
            processes.append(scaled_process(name, events, scale))
        shapes = shapes_of({name: dataset.variations() for name, dataset in joined.items()})
        collected = [nuisance for name, sides in shapes.items() for nuisance in shape_nuisances(name, sides)]
        return Reference(processes, nuisances=[*nuisances, *collected], **settings)

    def _insert(self, piece: Piece) -> None:
        key = replace(piece.chunk, filename="")
        if (held := self._pieces.get(key)) is None:
            self._pieces[key] = piece
            return
        if held.names != piece.names:
            raise HepgofError(f"one chunk was collected with the columns {held.names} and with {piece.names}")
        for name in held.rows.keys() & piece.rows.keys():
            if not all(map(same, held.rows[name], piece.rows[name])):
                raise HepgofError(
                    f"{name[1] or 'the nominal'} was collected twice, with different events, from "
                    "one chunk of "
                    f"{piece.chunk.filename}; return each selection under its own key"
                )
        main = min(held, piece, key=lambda part: ((SEARCH, NOMINAL) not in part.rows, part.chunk.order))
        self._pieces[key] = replace(main, rows=held.rows | piece.rows)

    def _require_distinct(self, names: Sequence[str]) -> None:
        owners: dict[tuple[str, str], str] = {}
        for piece in self._pieces.values():
            chunk = piece.chunk
            if (
                chunk.dataset in names
                and owners.setdefault((chunk.uuid, chunk.tree), chunk.dataset) != chunk.dataset
            ):
                raise HepgofError(
                    f"{chunk.filename} is in both {owners[chunk.uuid, chunk.tree]!r} and {chunk.dataset!r}; "
                    "its events would count twice"
                )


def _complete(pieces: Sequence[Piece]) -> Iterator[Piece]:
    """The pieces, which must hold each entry of their files once."""
    by_file = sorted(pieces, key=lambda piece: piece.chunk.order[1:])
    for _, group in groupby(by_file, lambda piece: piece.chunk.order[1:3]):
        parts = list(group)
        stops = [0, *(part.chunk.stop for part in parts)]
        starts = [*(part.chunk.start for part in parts), parts[-1].total or stops[-1]]
        for stop, start in zip(stops, starts, strict=True):
            if start != stop:
                fault = "are missing (skipbadfiles, maxchunks or a stale metadata cache?)"
                raise HepgofError(
                    f"entries {min(start, stop)} to {max(start, stop) - 1} of {parts[0].chunk.filename} "
                    f"{fault if start > stop else 'were collected twice'}, so the yield would be wrong"
                )
    for piece in pieces:
        if (SEARCH, NOMINAL) not in piece.rows:
            raise HepgofError(f"a chunk of {piece.chunk.filename} has variations and no nominal events")
        yield piece


def _flat(values: Any, what: str, *lengths: int) -> Array:
    array = from_awkward(values, what)
    if isinstance(array, Lists):
        raise HepgofError(f"{what} has a list for each event; reduce it, as with ak.firsts or ak.sum")
    if len(array) not in lengths:
        raise HepgofError(f"{what} has {len(array)} values, and the chunk has {lengths[0]} events")
    return number(array)


def _cuts(selection: Any, cuts: Sequence[str] | None) -> dict[str, Any]:
    if selection is None:
        return {}
    if hasattr(selection, "require"):
        selection = {name: selection.all(name) for name in selection.names}
    elif not isinstance(selection, Mapping):
        return {"selection": selection}
    for name in cuts or ():
        if name not in selection:
            raise HepgofError(f"the selection has no cut {name!r}; {suggest(name, selection)}")
    return {name: selection[name] for name in (selection if cuts is None else cuts)}


def _weights(weights: Any, variation: str | None) -> dict[str, Any]:
    if not hasattr(weights, "variations"):
        return {} if weights is None else {NOMINAL: weights}
    # `variations` also lists a Down that was never given, as 1 / Up, which is infinite where Up is 0.
    given = () if variation else sorted(getattr(weights, "_modifiers", weights.variations))
    return {NOMINAL: weights.weight()} | {name: weights.weight(name) for name in given}


def _entries_of_tree(events: Any, chunk: Chunk) -> int | None:
    file = getattr(events.attrs.get("@events_factory"), "file_handle", None)
    if hasattr(file, "classnames"):
        return int(file[chunk.tree].num_entries)  # type: ignore[index]
    return getattr(getattr(file, "metadata", None), "num_rows", None)

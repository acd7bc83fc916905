"""hepgof inside your own coffea processor."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.processors.collected import Collected
from hepgof.processors.expressions.values import Lists, from_awkward, number, passes
from hepgof.processors.pieces import ALL_EVENTS, NOMINAL, SEARCH, Chunk, Piece, Rows, apply_cuts, gather
from hepgof.processors.prediction import split_variation
from hepgof.types import Array

EVENT_NUMBERS = ("run", "luminosityBlock", "event", "runNumber", "lumiBlock", "eventNumber")  # CMS, ATLAS


def collect(
    events: Any,
    columns: Mapping[str, Any],
    *,
    selection: Any = None,
    cuts: Sequence[str] | None = None,
    weights: Any = None,
    generator_weights: Any = None,
    variation: str | None = None,
) -> Collected:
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
            name: _flat(events[name], name, count)[entries].astype(np.int64)
            for name in EVENT_NUMBERS
            if name in events.fields
        }
        piece = replace(piece, numbers=numbers, generated=generated, total=_entries_of_tree(events, chunk))
    return Collected([piece])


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

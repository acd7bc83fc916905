"""The coffea processor that a config describes."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import awkward as ak
import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.processors.collected import Collected
from hepgof.processors.collection import EVENT_NUMBERS
from hepgof.processors.expressions.scope import Branches, Scope, canonical
from hepgof.processors.expressions.syntax import parse
from hepgof.processors.expressions.values import to_awkward
from hepgof.processors.loading import OwnProcessor
from hepgof.processors.pieces import (
    ALL_EVENTS,
    NOMINAL,
    PART,
    SEARCH,
    Chunk,
    Piece,
    Rows,
    apply_cuts,
    gather,
    same,
)
from hepgof.types import Array

RECIPE = "hepgof_recipe"  # the metadata key that names a chunk's recipe, where its dataset does not


@dataclass(frozen=True)
class Change:
    """How a variation differs: another weight, a factor on it, or other values for some names."""

    weight: str | None = None
    factor: str | None = None
    shift: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Part:
    """One of several regions that divide the search's selection, and each sideband, among them."""

    cuts: Mapping[str, str]
    columns: Mapping[str, str]  # its events have 0 in the other parts' columns
    sidebands: tuple[str, ...] = ()  # those that it has


@dataclass(frozen=True)
class Recipe:
    """What to take from one dataset, as expressions."""

    columns: Mapping[str, str]
    regions: Mapping[str, Mapping[str, str]]  # each region's cuts, the search region's included
    keep: tuple[str, ...] = (SEARCH,)  # the regions whose events are wanted
    binned: Mapping[str, str] = field(default_factory=dict)  # the one column of each control region
    definitions: Mapping[str, str] = field(default_factory=dict)
    weight: str | None = None
    changes: Mapping[str, Change] = field(default_factory=dict)
    generator_weight: str | None = None
    numbers: tuple[str, ...] | None = None  # by default the usual ones, where the file has them
    recorded: Mapping[str, str] = field(default_factory=dict)  # the data's own spectators, kept beside those
    varies: bool = True  # whether to keep the variations that the analyst's processor gives
    parts: Mapping[str, Part] = field(default_factory=dict)
    factors: Mapping[str, str | None] = field(default_factory=dict)  # of sidebands; None where only counted

    def names(self) -> set[str]:
        """Every name in its expressions."""
        groups = [self.columns, self.binned, self.recorded, self.definitions, *self.regions.values()]
        groups += [group for part in self.parts.values() for group in (part.cuts, part.columns)]
        texts = [
            *self.factors.values(),
            self.weight,
            self.generator_weight,
            *(EVENT_NUMBERS if self.numbers is None else self.numbers),
        ]
        for change in self.changes.values():
            groups.append(change.shift)
            texts += [change.weight, change.factor]
        texts += [text for group in groups for text in group.values()]
        return {canonical(name) for text in filter(None, texts) for name in parse(text).names()}


@dataclass(frozen=True, eq=False)
class _View:
    """The chunk under one variation: what its names mean, and what the analyst's processor made of it."""

    scope: Scope
    mask: Array
    weights: Array | None


@dataclass(frozen=True)
class Extractor:
    """Applies each dataset's recipe, after the analyst's processor if there is one.

    That processor's columns are names in the recipe's expressions, and are all kept.
    """

    recipes: Mapping[str, Recipe]
    processor: OwnProcessor | None = None

    def __call__(self, events: Any) -> Collected:
        """The events of one chunk, in every region and variation."""
        chunk = Chunk.of(events)
        recipe = self.recipes[events.metadata.get(RECIPE, chunk.dataset)]
        if len(events) != chunk.stop - chunk.start:
            raise HepgofError(
                f"entries {chunk.start} to {chunk.stop} gave {len(events)} events; has it changed?"
            )
        named = {name: text for name, text in recipe.columns.items() if name.isidentifier()}
        bare = Scope(Branches(events, chunk.start), recipe.definitions, named)
        everything = np.ones(len(events), bool)
        own = None if self.processor is None else self._process(_copy_of(events))
        nominal = _View(bare, everything, None) if own is None else _view(bare, own, NOMINAL)
        columns = {name: f"`{name}`" for name in (own.names if own else ())} | dict(recipe.columns)
        if recipe.parts:  # the columns without an expression here are those that differ between the parts
            listed = [*recipe.columns, *(name for part in recipe.parts.values() for name in part.columns)]
            columns |= dict.fromkeys([*listed, PART], "")
        flow = dict(own.cutflow) if own else {}
        rows = _select(recipe, columns, nominal, Change(), NOMINAL, {}, flow)
        for _, variation in own.rows if own and recipe.varies else ():
            if variation in recipe.changes:
                raise HepgofError(f"both the processor and the config give the variation {variation}")
            if variation:
                rows |= _select(recipe, columns, _view(bare, own, variation), Change(), variation, rows)  # type: ignore[arg-type]
        for variation, change in recipe.changes.items():
            view = self._shifted(events, bare, nominal, change.shift, variation)
            rows |= _select(recipe, columns, view, change, variation, rows)
        numbers = {}
        if SEARCH in recipe.keep:
            usual = [name for name in EVENT_NUMBERS if name in events.fields]
            names, entries = (
                usual if recipe.numbers is None else recipe.numbers,
                rows[SEARCH, NOMINAL].entries,
            )
            numbers = {
                name: nominal.scope.numbers(text)[entries] * 1.0 for name, text in recipe.recorded.items()
            }
            numbers |= {name: nominal.scope.numbers(name)[entries].astype(np.int64) for name in names}
        generated = recipe.generator_weight and float(bare.numbers(recipe.generator_weight).sum())
        opened = {} if self.processor is None else self.processor.opened
        return Collected([Piece(chunk, tuple(columns), rows, numbers, flow, generated, opened=opened)])  # type: ignore[arg-type]

    def _process(self, events: Any) -> Piece:
        assert self.processor is not None
        found = list(_collected_in(self.processor(events)))
        if len(found) != 1:
            raise HepgofError(
                f"the processor returned {len(found)} results of hepgof.processors.collect(...); it must "
                "return one, alone or in a dict, for empty chunks too"
            )
        piece = found[0].pieces()[0]
        if (SEARCH, NOMINAL) not in piece.rows:
            raise HepgofError("the processor collected variations and no nominal events")
        return piece

    def _shifted(
        self, events: Any, bare: Scope, nominal: _View, shift: Mapping[str, str], variation: str
    ) -> _View:
        """The chunk with some names given other values, before any cut."""
        paths = {}
        for name in map(canonical, shift):
            if self.processor is not None and name in bare.branches.paths and name not in bare.definitions:
                paths[name] = bare.branches.paths[name]
            elif not nominal.scope.uses(name):
                known = {*bare.branches.paths, *bare.definitions, *bare.results, *nominal.scope.columns}
                hint = "" if name in known else f"; {suggest(name, sorted(known))}"
                raise HepgofError(f"{variation} shifts {name!r}, which no cut, column or weight reads{hint}")
        values = {canonical(name): nominal.scope.value(text) for name, text in shift.items()}
        if not paths:
            return _View(nominal.scope.varied(values), nominal.mask, nominal.weights)
        shifted = _copy_of(events)
        for name, path in paths.items():
            for twin in bare.branches.paths.values():  # Delphes' schema has Muon.PT as Muon.pt too
                if twin == path or (
                    len(path) > 1 and (*twin[:-1], twin[-1].lower()) == (*path[:-1], path[-1].lower())
                ):
                    shifted[twin] = to_awkward(values[name])
        view = _view(bare, self._process(shifted), NOMINAL)
        others = {
            name: value
            for name, value in values.items()
            if name not in paths or name not in view.scope.columns
        }
        return _View(view.scope.varied(others), view.mask, view.weights)


def _select(
    recipe: Recipe,
    columns: Mapping[str, str],
    view: _View,
    change: Change,
    variation: str,
    nominal: Mapping[tuple[str, str], Rows],
    flow: dict[str, tuple[int, float]] | None = None,
) -> dict[tuple[str, str], Rows]:
    """Each region's events under one variation."""
    scope, weights = view.scope, view.weights
    for text in filter(None, (change.weight or recipe.weight, change.factor)):
        weights = scope.numbers(text).astype(float, copy=False) * (1.0 if weights is None else weights)
    masks, everything = {}, np.ones(len(view.mask), bool)
    parts = {
        name: apply_cuts({key: scope.mask(text) for key, text in part.cuts.items()}, everything, None, None)
        for name, part in recipe.parts.items()
    }
    for region, cuts in recipe.regions.items():
        passed = {name: scope.mask(text) for name, text in cuts.items()}
        if parts and (not region or region in recipe.factors):
            own = [
                mask for name, mask in parts.items() if not region or region in recipe.parts[name].sidebands
            ]
            passed["in a region"] = np.logical_or.reduce(own)
        counted = flow if region == SEARCH and SEARCH in recipe.keep else None
        masks[region] = apply_cuts(
            passed if flow else {ALL_EVENTS: view.mask} | passed, view.mask, weights, counted
        )
    if not variation:
        divided = np.logical_or.reduce([masks[region] for region in (SEARCH, *recipe.factors)])
        _require_disjoint({_title(recipe, region): mask for region, mask in masks.items()})
        _require_disjoint({f"the region {name!r}": mask & divided for name, mask in parts.items()})
    rows, found = {}, dict[str, Array]()
    for region in recipe.keep:
        if region in recipe.binned:
            arrays = [scope.numbers(recipe.binned[region])]
        else:
            found = found or {
                name: _column(recipe, scope, parts, name, text) for name, text in columns.items()
            }
            arrays = list(found.values())
        if region in recipe.factors:
            arrays.append(scope.numbers(recipe.factors[region] or "1"))
            if recipe.factors[region] is None:  # its features may well be invalid
                arrays[:-1] = [own if name == PART else arrays[-1] for name, own in found.items()]
        entries = np.flatnonzero(masks[region])
        kept = Rows(
            None if weights is None else weights[entries], entries.astype(np.int32), gather(arrays, entries)
        )
        before = nominal.get((region, NOMINAL))
        unchanged = before and same(kept.entries, before.entries) and same(kept.values, before.values)
        rows[region, variation] = Rows(kept.weights) if unchanged else kept
    return rows


def _column(recipe: Recipe, scope: Scope, parts: Mapping[str, Array], name: str, text: str) -> Array:
    """One that all parts share has its `text`."""
    if text:
        return scope.numbers(text)
    values = np.zeros(len(next(iter(parts.values()))))
    for k, (part, mask) in enumerate(zip(recipe.parts.values(), parts.values(), strict=True)):
        if name == PART or name in part.columns:
            values[mask] = k if name == PART else scope.numbers(part.columns[name])[mask]
    return values


def _title(recipe: Recipe, region: str) -> str:
    return f"the control region {region!r}" if region in recipe.binned else region or "the search region"


def _require_disjoint(masks: Mapping[str, Array]) -> None:
    taken = np.zeros(1, bool)
    for second, mask in masks.items():
        if (both := taken & mask).any():
            first = next(name for name, other in masks.items() if (other & both).any())
            raise HepgofError(f"some events are in both {first} and {second}; make their cuts exclusive")
        taken = taken | mask


def _view(bare: Scope, piece: Piece, variation: str) -> _View:
    """What the analyst's processor collected, spread out over the whole chunk."""
    rows = piece.rows[SEARCH, variation]
    _, entries, values = piece.rows[SEARCH, NOMINAL] if rows.entries is None else rows
    count = piece.chunk.stop - piece.chunk.start

    def spread(selected: Any, blank: Any) -> Array:
        whole = np.full(count, blank)
        whole[entries] = selected
        return whole

    scope = bare.varied({name: spread(values[:, j], np.nan) for j, name in enumerate(piece.names)})  # type: ignore[index]
    return _View(scope, spread(True, False), None if rows.weights is None else spread(rows.weights, 0.0))


def _copy_of(events: Any) -> Any:
    """Events that a processor may overwrite, as `Weights.add` does. Branches are copied as they are read."""
    fresh = ak.Array(copy.deepcopy(events.layout), behavior=events.behavior, attrs=dict(events.attrs))
    fresh.attrs["@original_array"] = fresh  # where cross-references between collections look
    return fresh


def _collected_in(output: Any) -> Any:
    if isinstance(output, Collected):
        yield output
    elif isinstance(output, Mapping):
        for value in output.values():
            yield from _collected_in(value)

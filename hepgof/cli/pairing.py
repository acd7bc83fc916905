"""Two files' columns, matched by name and made into the data and the reference of a test."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.roles import listing, weight_among
from hepgof.inputs.sample import Sample
from hepgof.io.columns import Table, require_size
from hepgof.io.invalid import Policy, Screen
from hepgof.types import Array

MAX_UNCHOSEN = 100  # columns that are tested without being named
_MOST_RECORDED = 20  # columns of the data alone that are read without being named
_FEWEST_TO_COUNT = 50  # events, before distinct whole numbers are taken as numbering them
_REASONS = {
    "text": "text",
    "list": "several values an event",
    "identity": "they number the events",
    "weight": "weights",
}


@dataclass(frozen=True)
class Choice:
    """What the user asked for. Each text is a column or an expression."""

    features: Sequence[str] = ()
    spectators: Sequence[str] = ()
    data_cuts: Sequence[str] = ()
    reference_cuts: Sequence[str] = ()
    weight: str | None = None
    policy: Policy = field(default_factory=Policy)


@dataclass(frozen=True, eq=False)
class Pair:
    """The events of both sides, and what became of the rest of the files."""

    data: Sample
    reference: Sample
    features: tuple[str, ...]
    identities: dict[str, Array]
    recorded: dict[str, Array]  # the spectators that only the data have
    notes: tuple[str, ...]


def pair(data: Table, reference: Table, choice: Choice) -> Pair:
    """Select the events and columns of both files."""
    notes: list[str] = []
    for table in (data, reference):
        if not table.size:
            raise HepgofError(f"{table.label} has no events")
    if not (data.named and reference.named):
        data, reference = _by_position(data, reference, notes)
    sides = _Side(data, choice.data_cuts), _Side(reference, choice.reference_cuts)
    weight = choice.weight or _find_weight(reference, choice)
    own = [
        text
        for text in choice.spectators
        if len(sides[0].sources(text)) > len(sides[1].sources(text, strict=False))
    ]
    choice = replace(choice, spectators=[text for text in choice.spectators if text not in own])
    features = choice.features or _find_features(*sides, [*choice.spectators, weight or ""], notes)
    names = list(dict.fromkeys(reference.match(name) or name for name in (*features, *choice.spectators)))
    samples = [side.sample(names, choice.policy, notes) for side in sides]
    if weight is not None:
        samples[1] = Sample(samples[1], _weights(*sides, weight, notes))
    if choice.weight is None and (weight := _find_weight(data, choice)) and not reference.match(weight):
        _require_unweighted(sides[0], weight)
    identities = {name: sides[0].values(name) for name in data.having("identity")[:4]}
    identities["row"] = sides[0].rows
    tested = tuple(dict.fromkeys(reference.match(name) or name for name in features))
    own = own or [name for name in data.having("feature") if not reference.match(name)][:_MOST_RECORDED]
    recorded = {text: sides[0].values(text).astype(float) for text in own}
    return Pair(samples[0], samples[1].released(), tested, identities, recorded, tuple(notes))


def split(text: str | None) -> tuple[str, ...]:
    """The items of a list whose commas are outside brackets."""
    items, depth = [""], 0
    for character in text or "":
        depth += (character in "([") - (character in ")]")
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    return tuple(item.strip() for item in items if item.strip())


class _Side:
    """The rows of one file that are still selected."""

    def __init__(self, table: Table, cuts: Sequence[str]) -> None:
        self.table, self.cuts, self.rows = table, cuts, np.arange(table.size)
        for cut in cuts:
            self.rows = self.rows[np.abs(self.values(cut).astype(float)) > 0]
            if not len(self.rows):
                raise HepgofError(f"none of the {table.size:,} events of {table.label} pass the cut {cut!r}")

    def values(self, text: str) -> Array:
        """A column or an expression, on the selected rows."""
        table = self.table
        if table.match(text) or re.fullmatch(r"(?!\d)\w+", text):
            return table.numbers(text)[self.rows]
        import awkward as ak

        from hepgof.processors.expressions.scope import Branches, Scope, canonical

        columns = {"": np.zeros(table.size, bool)} | {
            name: table.fetch(column) for name, column in self.sources(text).items()
        }
        try:
            return Scope(Branches(ak.Array({canonical(k): v for k, v in columns.items()}))).numbers(text)[
                self.rows
            ]
        except HepgofError as error:
            raise HepgofError(f"{table.label}: {error}") from None

    def sources(self, text: str, strict: bool = True) -> dict[str, str]:
        """The columns that an expression reads, by the name that it gives them."""
        table, found = self.table, {}
        if column := table.match(text):
            return {text: column}
        from hepgof.processors.expressions.scope import canonical
        from hepgof.processors.expressions.syntax import parse

        known = {canonical(column): column for column in table.kinds}
        for name in sorted(parse(text).names() - {"Entry$"}):
            if column := table.match(name) or known.get(canonical(name)):
                found[name] = column
            elif strict:
                table.numbers(name)  # it refuses, and suggests a spelling
        return found

    def sample(self, names: Sequence[str], policy: Policy, notes: list[str]) -> Sample:
        """These columns, under the policy. Events that it drops leave the selection."""
        require_size(len(self.rows) * len(names), self.table.label)
        values, screen = np.empty((len(self.rows), len(names))), Screen(names, policy)
        for j, name in enumerate(names):
            values[:, j] = self.values(name)
        values, kept = screen(values)
        notes += screen.report(self.table.label, "--invalid-values")
        if not len(values):
            raise HepgofError(f"no events are left: {notes[-1]}")
        self.rows = self.rows[kept]
        return Sample(values, names=names)


def _by_position(data: Table, reference: Table, notes: list[str]) -> tuple[Table, Table]:
    if len(data.kinds) != len(reference.kinds):
        raise HepgofError(
            f"{(reference if data.named else data).label} has no column names, so columns match by position, "
            f"but the data have {len(data.kinds)} and the reference has {len(reference.kinds)}"
        )
    if data.named or reference.named:
        names = list((data if data.named else reference).kinds)
        notes.append(f"One file has no column names, so its columns were taken as {listing(names)}.")
        return data.renamed(names), reference.renamed(names)
    return replace(data, named=True), replace(reference, named=True)


def _find_features(data: _Side, reference: _Side, taken: Sequence[str], notes: list[str]) -> list[str]:
    """The columns of both files that describe an event, with a note on all the others."""
    ours, theirs = data.table, reference.table
    used = {column for text in taken if text for column in reference.sources(text, strict=False).values()}
    labels = {  # the sides differ in these by construction
        theirs.match(column)
        for side, other in ((data, reference), (reference, data))
        for cut in set(side.cuts) - set(other.cuts)
        for column in side.sources(cut).values()
    }
    left_out: dict[str, list[str]] = {}
    shared = []
    for name in (name for name in theirs.kinds if name not in used):
        if (twin := ours.match(name)) is None:
            left_out.setdefault("only in the reference", []).append(name)
        elif "feature" not in (roles := (theirs.role(name), ours.role(twin))):
            left_out.setdefault(_REASONS[roles[0]], []).append(name)
        elif name in labels:
            left_out.setdefault("in a cut on one side", []).append(name)
        else:
            shared.append(name)
    left_out["only in the data"] = [name for name in ours.kinds if theirs.match(name) is None]
    if len(shared) > MAX_UNCHOSEN:
        raise HepgofError(
            f"the files share {len(shared):,} columns of numbers, and at most {MAX_UNCHOSEN} are tested "
            "unasked; choose some with --features"
        )
    features = []
    for name in shared:
        columns = data.values(name), reference.values(name)
        if all((column == columns[0][0]).all() for column in columns):
            left_out.setdefault("the same in every event", []).append(name)
        elif all(map(_numbers_events, columns)):
            left_out.setdefault(_REASONS["identity"], []).append(name)
        else:
            features.append(name)
    reasons = "; ".join(f"{listing(names)} ({why})" for why, names in left_out.items() if names)
    if not features:
        lists = left_out.get(_REASONS["list"])
        example = f", as in --features '{lists[0]}[0]'" if lists else ""
        raise HepgofError(
            f"no column is left to test: {reasons or 'all are taken'}. Name the features{example}"
        )
    notes += [f"Not tested: {reasons}."] if reasons else []
    return features


def _numbers_events(column: Array) -> bool:
    """Whether these are whole numbers that rise with every row."""
    return len(column) >= _FEWEST_TO_COUNT and bool(
        ((column % 1 == 0).all()) and (column[1:] > column[:-1]).all()
    )


def _find_weight(table: Table, choice: Choice) -> str | None:
    chosen = {table.match(text) for text in (*choice.features, *choice.spectators)}
    names = (name for name in table.having("weight") if name not in chosen)
    return weight_among(names, table.label, "choose with --weight, or give --weight 1 for none")


def _weights(data: _Side, reference: _Side, text: str, notes: list[str]) -> Array:
    weights = reference.values(text).astype(float)
    if bad := int((~np.isfinite(weights)).sum()):
        raise HepgofError(
            f"{reference.table.label} has {bad:,} NaN, None or infinite weights in {text!r}; "
            "repair them or cut those events"
        )
    if sources := reference.sources(text):
        notes.append(f"The reference is weighted by {text}.")
        if len(data.sources(text, strict=False)) == len(sources):
            _require_unweighted(data, text)
    return weights


def _require_unweighted(data: _Side, text: str) -> None:
    weights = data.values(text)
    if len(np.unique(weights[np.isfinite(weights)])) > 1:
        raise HepgofError(
            f"the data in {data.table.label} have unequal weights in {text!r}, and only the reference can be "
            "weighted; give the data first, or --weight 1 to ignore the weights on both sides"
        )

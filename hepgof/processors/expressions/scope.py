"""Expressions evaluated on a chunk of events."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import awkward as ak
import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.processors.expressions.functions import CALLS, INFIX
from hepgof.processors.expressions.syntax import Node, parse, shortened
from hepgof.processors.expressions.values import Lists, from_awkward, number, passes
from hepgof.types import Array

# Of an expression together with the definitions that it uses: a quarter of Python's limit on recursion.
MAX_DEPTH = 250


def canonical(name: str) -> str:
    """`Muon.pt` and `Muon_pt` are one name, so that an expression serves every schema."""
    return name.rpartition("/")[2].replace(".", "_")


class Branches:
    """The fields of a record array, by name."""

    def __init__(self, events: Any, first_entry: int = 0) -> None:
        self.events, self.first_entry = events, first_entry

    @cached_property
    def paths(self) -> dict[str, tuple[str, ...]]:
        """Where each name lies in the records. Outer fields come first."""
        paths: dict[str, tuple[str, ...]] = {}
        queue = [((), self.events.layout.form)]
        for outer, form in queue:
            while form.is_list or form.is_option or form.is_indexed:
                form = form.content
            for name, content in zip(form.fields, form.contents, strict=True) if form.is_record else ():
                paths.setdefault("_".join(map(canonical, (*outer, name))), (*outer, name))
                queue.append(((*outer, name), content))  # type: ignore[arg-type]
        return paths

    def read(self, name: str) -> Any:
        """A branch's value, or None if there is no such branch."""
        if name == "Entry$":
            return self.first_entry + np.arange(len(self.events))
        if name in self.paths:
            return from_awkward(reduce(lambda array, key: array[key], self.paths[name], self.events), name)
        if name.startswith("n") and name[1:] in self.events.fields and self.events[name[1:]].ndim > 1:
            return ak.to_numpy(ak.num(self.events[name[1:]]))  # schemas fold nMuon into Muon
        return None


@dataclass(eq=False)
class Scope:
    """What names mean: given columns, then definitions, then branches, then other expressions' results.

    Within its own definition, a name is the branch.
    """

    branches: Branches
    definitions: Mapping[str, str] = field(default_factory=dict)
    results: Mapping[str, str] = field(default_factory=dict)
    columns: Mapping[str, Any] = field(default_factory=dict)
    nominal: "Scope | None" = None  # where to find whatever `columns` do not affect

    def __post_init__(self) -> None:
        self.definitions, self.results, self.columns = (
            {canonical(name): value for name, value in names.items()}
            for names in (self.definitions, self.results, self.columns)
        )
        self._known: dict[str, tuple[Any, frozenset[str]]] = {}
        self._read: dict[str, Any] = {} if self.nominal is None else self.nominal._read
        self._open: list[str] = []

    def varied(self, columns: Mapping[str, Any]) -> "Scope":
        """This scope with some names replaced. Only what depends on them is computed again."""
        return replace(self, columns={**self.columns, **columns}, nominal=self)

    def value(self, text: str) -> Any:
        """An expression's value: one number for each event, or a list for each."""
        try:
            with np.errstate(all="ignore"):
                value, _ = self._expression(text, 0)
        except HepgofError as error:
            self._open.clear()
            raise HepgofError(f"in {shortened(text)!r}: {error}") from None
        return value if isinstance(value, Lists) else np.broadcast_to(value, len(self.branches.events))

    def numbers(self, text: str) -> Array:
        """One number for each event, NaN where it is missing."""
        value = self._single(text)
        return value if value.dtype == bool else number(value)

    def _single(self, text: str) -> Array:
        value = self.value(text)
        if isinstance(value, Lists):
            raise HepgofError(
                f"{shortened(text)!r} gives a list for each event; take one item, as in x[0], "
                "or reduce it with sum, max, any or all"
            )
        if value.dtype.kind in "US":
            raise HepgofError(f"{shortened(text)!r} is text, not a number; compare it with == instead")
        return value

    def mask(self, text: str) -> Array:
        """The events that pass a cut. Those for which it is unknown fail, and fail its inverse too."""
        return passes(self._single(text))

    def uses(self, name: str) -> bool:
        """Whether anything evaluated so far has read this name."""
        return any(canonical(name) in reads for _, reads in self._known.values())

    def _expression(self, text: str, depth: int) -> tuple[Any, frozenset[str]]:
        key = f"{self._open[-1] if self._open else ''}={text}"
        if key not in self._known:
            before = None if self.nominal is None else self.nominal._known.get(key)
            if before is not None and before[1].isdisjoint(self.columns):
                self._known[key] = before
            else:
                reads: set[str] = set()
                self._known[key] = self._node(parse(text), reads, depth), frozenset(reads)
        return self._known[key]

    def _node(self, node: Node, reads: set[str], depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise HepgofError(f"with its definitions it nests more than {MAX_DEPTH} deep")
        if node.kind == "constant":
            return np.asarray(node.value)
        if node.kind == "name":
            return self._name(node.value, reads, depth)
        if node.kind == "call":
            return CALLS[node.value].apply(*[self._node(part, reads, depth + 1) for part in node.operands])
        left, total = self._node(node.operands[0], reads, depth + 1), None
        for sign, operand in zip(node.value, node.operands[1:], strict=True):
            right = self._node(operand, reads, depth + 1)
            step = INFIX[sign](left, right)
            if node.kind == "range":
                left, total = right, step if total is None else INFIX["&&"](total, step)
            else:
                left = total = step
        return total

    def _name(self, written: str, reads: set[str], depth: int) -> Any:
        name = canonical(written)
        reads.add(name)
        if name in self.columns:
            return self.columns[name]
        itself = self._open[-1:] == [name]
        if itself or name not in self.definitions:
            if name not in self._read:
                self._read[name] = self.branches.read(name)
            if self._read[name] is not None:
                return self._read[name]
            if itself or name not in self.results:
                known = {*self.branches.paths, *self.definitions, *self.results, *self.columns} - {name}
                raise HepgofError(f"there is no branch {written!r}; {suggest(written, sorted(known))}")
        if name in self._open:
            raise HepgofError(f"the definitions form a circle: {' uses '.join([*self._open, name])}")
        self._open.append(name)
        value, inner = self._expression(self.definitions.get(name) or self.results[name], depth + 1)
        self._open.pop()
        reads |= inner
        return value

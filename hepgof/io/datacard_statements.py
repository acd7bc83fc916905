"""The statements below a datacard's rates: nuisances, rateParams, groups, edits and autoMCStats."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from hepgof.errors import HepgofError, suggest
from hepgof.io.datacard_text import CardText, Line, require_count

_SHAPE = re.compile(r"shapeN?(2a?)?U?\??")
_KINDS = ("lnN", "lnU", "gmN", "shape", "shapeN", "shape?", "param", "rateParam", "extArg", "flatParam")
_OTHERS = ("gmM", "trG", "unif", "dFD", "dFD2", "constr", "discrete", "shapeL")


@dataclass(frozen=True)
class Systematic:
    """A line with an effect on each column: a κ, a (κ down, κ up), a scale factor or a gmN's weight."""

    line: Line
    name: str
    kind: str
    stem: str  # of its histograms' names, which a renaming leaves alone
    effects: dict[int, tuple[float, ...]]
    count: float = -1  # a gmN's events


@dataclass
class Statements:
    """The statements of a card, with its edits made."""

    card: CardText
    systematics: list[Systematic] = field(default_factory=list)
    params: dict[str, Line] = field(default_factory=dict)
    variables: dict[str, Line] = field(default_factory=dict)  # the first rateParam or extArg of each name
    scaled: list[tuple[str, int]] = field(default_factory=list)  # a rateParam and a column
    renamed: dict[str, str] = field(default_factory=dict)  # the params
    groups: dict[str, list[str]] = field(default_factory=dict)
    frozen: set[str] = field(default_factory=set)
    mc_stats: dict[str, tuple[float, bool, int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        readers = {
            "param": self._param,
            "rateParam": self._rate_param,
            "extArg": self._external,
            "flatParam": lambda line: None,  # it only tells Combine's limits that a parameter is free
            "group": self._group,
            "edit": self._edit,
            "autoMCStats": self._mc_stats,
        }
        for line in self.card.statements:
            with line.blamed():
                readers.get(line.words[1], self._systematic)(line)
        kinds = [line.words[1] for line in self.card.statements]
        if self.card.kmax and "edit" not in kinds:
            require_count([self.card.kmax], len(self.systematics) + kinds.count("param"), "nuisances")
        known = self.names() | set(self.renamed) | {line.words[0] for line in self.card.statements}
        for line in (line for line in self.card.statements if line.words[1] == "group"):
            for name in set(line.words[3:]) - known:
                raise line.error(f"there is no nuisance {name!r}; {suggest(name, known)}")

    def names(self) -> set[str]:
        """The nuisances and rateParams so far."""
        own = (self.renamed.get(name, name) for name in (*self.params, *self.variables))
        return {*own, *(systematic.name for systematic in self.systematics)}

    def _systematic(self, line: Line) -> None:
        name, kind, *words = line.words
        if kind not in ("lnN", "lnU", "gmN") and not _SHAPE.fullmatch(kind):
            if kind in _OTHERS:
                raise HepgofError(f"hepgof does not take {kind}; it takes {', '.join(_KINDS)}")
            hint = suggest(kind, (*_KINDS, "group", "autoMCStats"))
            raise HepgofError(f"{kind!r} is no kind of nuisance, and a comment starts with #; {hint}")
        count = line.number(words.pop(0)) if kind == "gmN" and words else -1
        if kind == "gmN" and (count < 0 or count % 1):
            raise HepgofError("a gmN starts with its whole number of events")
        size = len(self.card.columns)
        if len(words) < size:
            raise HepgofError(f"it has {len(words)} values for {size} processes")
        effects = {c: found for c, word in enumerate(words[:size]) if (found := _effect(line, kind, word))}
        name = name.removesuffix("[nofloat]")
        name = f"theta{name}" if name[:1].isdigit() else name
        self.systematics.append(Systematic(line, name, kind, name, effects, count))

    def _param(self, line: Line) -> None:
        if len(line.words) < 4:
            raise HepgofError("write: name param mean sigma [low,high]")
        if self.params.setdefault(line.words[0], line).words[2:4] != line.words[2:4]:
            raise HepgofError("an earlier param of this name has another mean or width")

    def _rate_param(self, line: Line) -> None:
        if len(line.words) not in (5, 6):
            raise HepgofError(
                "write: name rateParam bin process value [low,high], or a formula and its arguments, "
                "each without spaces"
            )
        _refuse_workspace(line.words[4])
        name, _, channel, process = line.words[:4]
        channels = _matching(channel, self.card.channels, "bin")
        processes = _matching(process, {process for _, process in self.card.columns}, "process")
        self.variables.setdefault(name, line)
        self.scaled += [
            (name, c) for c, (b, p) in enumerate(self.card.columns) if b in channels and p in processes
        ]

    def _external(self, line: Line) -> None:
        if len(line.words) not in (3, 4):
            raise HepgofError("write: name extArg value [low,high]")
        _refuse_workspace(line.words[2])
        self.variables[line.words[0]] = line

    def _group(self, line: Line) -> None:
        name, sign = line.words[0], "".join(line.words[2:3])
        if sign != ("+=" if name in self.groups else "="):
            raise HepgofError("start a group with 'name group = a b', and extend it with 'name group += c'")
        self.groups.setdefault(name, []).extend(line.words[3:])

    def _mc_stats(self, line: Line) -> None:
        if not 3 <= len(line.words) <= 5:
            raise HepgofError("write: bin autoMCStats threshold [include-signal] [hist-mode]")
        given = [line.number(word) for word in line.words[2:]]
        threshold, signal, mode = given + [0, 0, 1][len(given) :]
        if mode not in (1, 2):
            raise HepgofError("the hist-mode of autoMCStats is 1 or 2")
        for channel in _matching(line.words[0], self.card.channels, "bin"):
            self.mc_stats[channel] = threshold, bool(signal), int(mode)

    def _edit(self, line: Line) -> None:
        optional = line.words[-1] == "ifexists"
        match line.words[2 : len(line.words) - optional]:
            case ("freeze", pattern):
                self.frozen |= (found := set(matches(pattern, self.names())))
            case ("rename", old, new):
                found = self._move(".*", ".*", old, new)
                if old in self.params:
                    self.renamed[old], found = new, {old}
                if old in self.frozen:
                    self.frozen.add(new)
            case ("rename", process, channel, old, new):
                found = self._move(process, channel, old, new)
            case ("drop", process, channel, pattern):
                names = matches(pattern, self.names())
                found = {name for old in names for name in self._move(process, channel, old, None)}
                optional |= channel == "*"
            case _:
                raise HepgofError(
                    "hepgof takes the edits 'rename [process bin] old new', 'freeze name' and "
                    "'drop process bin name'; make any other in the lines themselves"
                )
        if not found and not optional:
            raise HepgofError("it matches no nuisance above it; correct it, or end it with ifexists")

    def _move(self, process: str, channel: str, old: str, new: str | None) -> set[str]:
        """Give a nuisance's effects on some columns to another name, or to none."""
        channels = set(matches(channel.replace("+", r"\+"), self.card.channels))
        processes = set(matches(process, {process for _, process in self.card.columns}))
        chosen = [c for c, (b, p) in enumerate(self.card.columns) if b in channels and p in processes]
        found = [systematic for systematic in self.systematics if systematic.name == old and chosen]
        for systematic in found:
            effects = {c: systematic.effects.pop(c) for c in chosen if c in systematic.effects}
            self.systematics += [replace(systematic, name=new, effects=effects)] if new else []
        return {systematic.name for systematic in found}


def matches(pattern: str, names: Iterable[str]) -> list[str]:
    """The names that a regular expression matches in full. A lone * matches all."""
    try:
        return list(filter(re.compile(".*" if pattern == "*" else pattern).fullmatch, names))
    except re.error as error:
        raise HepgofError(f"{pattern!r} is no regular expression ({error}); any text is written .*") from None


def _matching(pattern: str, names: Iterable[str], what: str) -> set[str]:
    """The names that a pattern with wildcards matches."""
    if not (found := {name for name in names if name == pattern or fnmatchcase(name, pattern)}):
        raise HepgofError(f"no {what} matches {pattern!r}; {suggest(pattern, sorted(names))}")
    return found


def _effect(line: Line, kind: str, word: str) -> tuple[float, ...]:
    """One entry of a systematic; empty if it has no effect."""
    if not word.strip("-"):
        return ()
    values = tuple(line.number(part) for part in word.split("/"))
    if len(values) > (2 if kind in ("lnN", "lnU") or "?" in kind else 1):
        raise HepgofError(f"{word!r} has too many parts; only lnN and lnU take down/up")
    if min(values) < 0 or (len(values) > 1 and not min(values)):
        raise HepgofError(f"{word!r} must be positive; an effect of -5% is written 0.95")
    return () if values == (0,) or (values == (1,) and kind in ("lnN", "lnU")) else values


def _refuse_workspace(word: str) -> None:
    if ".root:" in word:
        raise HepgofError("hepgof cannot read a parameter from a RooWorkspace; give its value or its formula")

"""The lines of a Combine datacard: its table of rates, and the statements below it."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from hepgof.errors import HepgofError, suggest

_HEADS = ("imax", "jmax", "kmax", "shapes", "bin", "observation", "process", "rate")
_WHOLE = re.compile(r"[-+]?\d+")
_RANGE = re.compile(r"(?<!\S)\[[^\]]*\]")
_DASHES = str.maketrans(dict.fromkeys("–—−", "-"))  # what word processors make of a minus


class LineError(HepgofError):
    """A fault that already names its line."""


@dataclass(frozen=True)
class Line:
    """The words of one line, without its comment."""

    place: str
    words: tuple[str, ...]

    def error(self, message: str) -> LineError:
        """The error that blames this line."""
        text = " ".join(self.words)
        return LineError(f"{self.place} ({text if len(text) <= 60 else text[:57] + '...'}): {message}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Name this line in any error within the block."""
        try:
            yield
        except LineError:
            raise
        except HepgofError as error:
            raise self.error(str(error)) from None

    def number(self, word: str) -> float:
        """A word as a finite number."""
        try:
            if math.isfinite(value := float(word)):
                return value
        except ValueError:
            pass
        raise self.error(f"{word!r} is not a number" + "; write decimals with a point" * ("," in word))

    def numbers(self, count: int, what: str) -> list[float]:
        """The words after the first, which must be this many numbers."""
        if len(self.words) - 1 != count:
            raise self.error(f"it has {len(self.words) - 1} values for {count} {what}")
        return [self.number(word) for word in self.words[1:]]

    def limits(self, word: str) -> tuple[float, float]:
        """A range such as [0,5]."""
        if not (match := re.fullmatch(r"\[([^,]+),([^,]+)\]", word)):
            raise self.error(f"{word!r} is not a range such as [0,5]")
        low, high = (float(end) if end.lstrip("+-") == "inf" else self.number(end) for end in match.groups())
        if low > high:
            raise self.error(f"the range {word} must have its lower end first")
        return low, high


@dataclass
class CardText:
    """What a card states. A column is one process in one channel."""

    channels: list[str]
    observed: list[float]  # -1 leaves it to the histogram
    columns: list[tuple[str, str]]
    signals: list[bool]
    rates: list[float]  # likewise
    observation_line: Line
    rate_line: Line
    shapes: dict[tuple[str, str], Line]  # by channel and process, either of which may be *
    statements: list[Line]  # below the rates
    kmax: Line | None = field(default=None)


def parse_card(text: str, label: str) -> CardText:
    """Split a card. As in Combine, lines above the rates that start with no keyword are comments."""
    heads: dict[str, list[Line]] = {head: [] for head in _HEADS}
    statements, others = list[Line](), list[Line]()
    for number, row in enumerate(text.translate(_DASHES).splitlines(), 1):
        words = _RANGE.sub(lambda match: "".join(match[0].split()), row.partition("#")[0]).split()
        if not words or words[0].startswith("--"):
            continue
        line, head = Line(f"{label}, line {number}", tuple(words)), words[0].replace("Observ", "observ")
        if heads["rate"]:
            statements += [line] * (len(words) > 1)
        else:
            heads.get(head, others).append(line)
    for head in ("rate", "process", "bin"):
        if not heads[head]:
            for line in others:
                if line.words[0].lower() == head:
                    raise line.error(f"write {head!r} in lower case")
            raise HepgofError(
                f"{label} has no {head!r} line, so it is no Combine datacard; a table of events needs a "
                "reference to be tested against"
            )
    for line in others:
        if line.words[1:2] in (("lnN",), ("lnU",), ("gmN",), ("rateParam",), ("autoMCStats",)):
            raise line.error("Combine would skip a nuisance above the rates; move it below them")
    return _table(heads, statements)


def _table(heads: dict[str, list[Line]], statements: list[Line]) -> CardText:
    bins, rate = heads["bin"][-1], heads["rate"][0]
    if len(heads["process"]) != 2:
        raise heads["process"][-1].error("a card needs two process lines, of names and of numbers")
    names, numbers = heads["process"]
    if not all(map(_WHOLE.fullmatch, numbers.words[1:])):
        names, numbers = numbers, names
    for line in (names, numbers):
        if len(line.words) != len(bins.words) or len(line.words) < 2:
            raise line.error(
                f"it has {len(line.words) - 1} processes for {len(bins.words) - 1} bins above it"
            )
    if not all(map(_WHOLE.fullmatch, numbers.words[1:])):
        raise heads["process"][1].error("one of the two process lines must hold whole numbers")
    columns = list(zip(bins.words[1:], names.words[1:], strict=True))
    if len(set(columns)) < len(columns):
        channel, process = next(column for column in columns if columns.count(column) > 1)
        raise names.error(f"the process {process!r} is in the bin {channel!r} twice")
    signals = [float(word) <= 0 for word in numbers.words[1:]]
    kinds = dict(zip(names.words[1:], signals, strict=True))
    for process, signal in zip(names.words[1:], signals, strict=True):
        if kinds[process] != signal:
            raise numbers.error(f"{process!r} is a signal in one bin and a background in another")
    used = dict.fromkeys(bins.words[1:])
    declared = heads["bin"][-2] if len(heads["bin"]) > 1 else None
    channels = list(used if declared is None else declared.words[1:])
    for channel in used.keys() - set(channels):
        raise bins.error(f"the bin {channel!r} has no observation; {suggest(channel, channels)}")
    if declared is not None and len(channels) != len(used):
        raise declared.error("each of these bins must be named once, and have a process")
    require_count(heads["imax"], len(channels), "bins")
    require_count(heads["jmax"], len(kinds) - 1, "processes less one")
    seen = heads["observation"][-1] if heads["observation"] else None
    observed = seen.numbers(len(channels), "bins") if seen else [-1.0] * len(channels)
    shapes: dict[tuple[str, str], Line] = {}
    for line in heads["shapes"]:
        if len(line.words) < 5 and line.words[3:] != ("FAKE",):
            raise line.error("write: shapes process channel file histogram [histogram_of_a_systematic]")
        if shapes.setdefault((line.words[2], line.words[1]), line) is not line:
            raise line.error("an earlier line gives the shapes of this process and channel")
    rates = rate.numbers(len(columns), "processes")
    kmax = heads["kmax"][-1] if heads["kmax"] else None
    return CardText(channels, observed, columns, signals, rates, seen or rate, rate, shapes, statements, kmax)


def require_count(lines: list[Line], count: int, what: str) -> None:
    """Check an imax, jmax or kmax."""
    for line in lines[-1:]:
        if line.words[1:2] not in ((), ("*",)) and line.number(line.words[1]) != count:
            raise line.error(f"the card has {count} {what}; write that number, or *")

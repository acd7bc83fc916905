"""A Combine datacard and its shapes, read into a `Datacard`."""

import gzip
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.inputs.histogram import Histogram
from hepgof.io import locations
from hepgof.io.datacard_parameters import Parameter, Parameters, signal_strength
from hepgof.io.datacard_shapes import Shapes
from hepgof.io.datacard_statements import Statements, Systematic, matches
from hepgof.io.datacard_text import CardText, parse_card
from hepgof.io.opening import readable
from hepgof.model.histograms.datacard import MAX_PARAMETERS, SIGNAL, Datacard
from hepgof.types import Array

MAX_BYTES = 100_000_000
MAX_ENTRIES = 20_000_000  # nuisances times columns
# How far Combine lets the text differ from a histogram's sum, and the least change of a sum that it keeps.
_RATE_TOLERANCE, _DATA_TOLERANCE, _GMN_TOLERANCE, _LEAST_CHANGE = 0.01, 0.005, 0.05, 1e-3
_DATA = "data_obs"


def read_datacard(
    path: str | os.PathLike[str],
    *,
    mass: float | str | None = None,
    signal: float | Sequence[float] | None = None,
    freeze: Sequence[str] = (),
    keywords: Mapping[str, Any] | None = None,
) -> Datacard:
    """A Combine datacard of counts or TH1 shapes, as both the reference and the data of a test.

    Args:
        mass: What $MASS stands for, and MH in formulas.
        signal: A number fixes the signal strength r, and (low, high) is its range. By default it floats
            from 0 upwards.
        freeze: Nuisances to fix at their starting values: names, regular expressions, the card's groups,
            or "autoMCStats".
        keywords: What other $WORDs in the shapes lines stand for.
    """
    location = os.fspath(path)
    location = location if locations.is_url(location) else str(Path(location).expanduser())
    known, words = (
        {SIGNAL: signal_strength(signal)},
        {key: str(text) for key, text in (keywords or {}).items()},
    )
    if mass is not None:
        try:
            value = float(mass)
        except (TypeError, ValueError):
            raise HepgofError(f"mass must be a number, not {mass!r}") from None
        words["MASS"], known["MH"] = str(value).removesuffix(".0"), Parameter(value, value, value)
    card = parse_card(_text(location), location)
    statements = Statements(card)
    if (count := len(statements.names())) > MAX_PARAMETERS or count * len(card.columns) > MAX_ENTRIES:
        raise HepgofError(
            f"{location} has {count:,} nuisances and {len(card.columns):,} columns; the limits are "
            f"{MAX_PARAMETERS:,} nuisances, and {MAX_ENTRIES:,} for the product"
        )
    parameters = Parameters(statements, known)
    with ExitStack() as files:
        reading = _Reading(card, statements, Shapes(card, location, words, files))
    return reading.datacard(parameters, (freeze,) if isinstance(freeze, str) else freeze)


def _text(location: str) -> str:
    with readable(location, "datacard"), locations.open_file(location, True) as file:
        content = (gzip.GzipFile(fileobj=file) if location.endswith(".gz") else file).read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise HepgofError(f"{location} is larger than {MAX_BYTES:,} bytes, the limit for a datacard")
    if b"\0" in content:
        raise HepgofError(f"{location} is not UTF-8 text; give the datacard itself, saved with that encoding")
    return content.decode("utf-8-sig", "replace")  # comments may be in any encoding


@dataclass
class _Column:
    """One process in one channel."""

    channel: str
    process: str
    signal: bool
    template: Array
    variances: Array
    factors: list[str]
    kappas: list[tuple[str, float, float]] = field(default_factory=list)  # their logarithms, down and up
    morphs: dict[tuple[str, float], Array] = field(default_factory=dict)  # by nuisance and scale factor
    logarithmic: bool | None = None


class _Reading:
    """The card's histograms, checked against its text as Combine checks them."""

    def __init__(self, card: CardText, statements: Statements, shapes: Shapes) -> None:
        self.card, self.statements, self.shapes = card, statements, shapes
        self.notes: list[str] = []
        self.observations = {
            name: self._observed(name, n) for name, n in zip(card.channels, card.observed, strict=True)
        }
        factors: dict[int, list[str]] = {}
        for name, c in statements.scaled:
            factors.setdefault(c, []).append(name)
        columns = (self._column(c, factors.get(c, [])) for c in range(len(card.columns)))
        self.columns = [column for column in columns if column is not None]
        for channel in set(card.channels) - {column.channel for column in self.columns}:
            raise card.rate_line.error(f"every rate in the bin {channel!r} is 0")

    def _observed(self, channel: str, stated: float) -> Histogram:
        line = self.card.observation_line
        if self.shapes.line_for(channel, _DATA) is None:
            if stated < 0:
                raise line.error(f"the bin {channel!r} has no observed count; give it in an observation line")
            return Histogram([stated])
        found = self.shapes.read(channel, _DATA)
        total = found.values.sum()
        if stated != -1 and abs(total - stated) > max(_DATA_TOLERANCE * stated, 0.01):
            raise line.error(
                f"{_DATA} of {channel!r} has {total:g} events, not {stated:g}; write that, or -1"
            )
        return replace(found, variances=None)

    def _histogram(self, channel: str, process: str, variation: str = "") -> Histogram:
        found, data = self.shapes.read(channel, process, variation), self.observations[channel]
        if found.shape != data.shape:
            line = self.shapes.line_for(channel, process) or self.card.rate_line
            raise line.error(
                f"{f'{process} {variation}'.strip()} has {found.shape[0]} bins in {channel!r}, "
                f"and the data have {data.shape[0]}"
            )
        return found

    def _column(self, c: int, factors: list[str]) -> _Column | None:
        (channel, process), rate, line = self.card.columns[c], self.card.rates[c], self.card.rate_line
        acting = [(s, s.effects[c]) for s in self.statements.systematics if c in s.effects]
        gammas = [(s, effect[0]) for s, effect in acting if s.kind == "gmN"]
        if not rate and not gammas:
            return None
        if rate < 0 and (rate != -1 or self.shapes.line_for(channel, process) is None):
            raise line.error(f"the rate of {process!r} in {channel!r} is negative; -1 needs a histogram")
        nominal = Histogram([rate or 1.0], [0.0])
        if self.shapes.line_for(channel, process) is not None:
            nominal = self._histogram(channel, process)
        elif self.observations[channel].shape != (1,):
            raise line.error(f"{process!r} needs a shape, since the data of {channel!r} have one")
        total = nominal.values.sum()
        if not total > 0:
            raise line.error(
                f"the histogram of {process!r} in {channel!r} sums to {total:g}; give it the rate 0"
            )
        if rate > 0 and abs(total - rate) > _RATE_TOLERANCE * max(rate, 1):
            raise line.error(
                f"the histogram of {process!r} in {channel!r} sums to {total:g}, not {rate:g}; "
                "write that, or -1"
            )
        rate = total if rate == -1 else rate
        stats = self.statements.mc_stats.get(channel)
        scale = (total if stats else rate) / total
        for k, (gamma, weight) in enumerate(gammas):
            if k:
                raise gamma.line.error(f"{process!r} in {channel!r} already has a gmN")
            if abs(weight * gamma.count - rate) > max(_GMN_TOLERANCE * max(rate, 1), weight):
                raise gamma.line.error(
                    f"{gamma.count:g} × {weight:g} is not the rate {rate:g} of {process!r} in {channel!r}"
                )
            scale, factors = (
                1 / gamma.count if stats and gamma.count else weight / total,
                [*factors, gamma.name],
            )
        signal = self.card.signals[c]
        column = _Column(
            channel,
            process,
            signal,
            nominal.values * scale,
            nominal.variances * scale**2,
            factors + [SIGNAL] * signal,
        )
        for systematic, effect in acting:
            kind = systematic.kind
            if kind in ("lnN", "lnU") or (
                "?" in kind and not self.shapes.has(channel, process, f"{systematic.stem}Up")
            ):
                logs = np.log(effect)
                column.kappas.append((systematic.name, logs[0] if len(logs) > 1 else -logs[0], logs[-1]))
            elif kind != "gmN":
                self._morph(
                    column, systematic, effect, total, as_they_are=stats is not None and stats[2] == 2
                )
        return column

    def _morph(
        self,
        column: _Column,
        systematic: Systematic,
        effect: tuple[float, ...],
        total: float,
        as_they_are: bool,
    ) -> None:
        """Add a shape nuisance. It changes the sum as a lnN does, unless the hist-mode is 2."""
        channel, process, line, name = column.channel, column.process, systematic.line, systematic.name
        where = f"{process!r} in {channel!r}"
        if self.shapes.line_for(channel, process) is None:
            self.notes.append(
                f"The shape nuisance {name} has no effect where there are only counts, as in Combine."
            )
            return
        if len(effect) > 1:
            raise line.error(f"{where} has histograms for it, so it takes one scale factor and no down/up")
        if column.logarithmic not in (None, logarithmic := "N" in systematic.kind):
            raise line.error(f"{where} has both shape and shapeN nuisances; give it one kind")
        if (name, effect[0]) in column.morphs:
            raise line.error(f"another line gives {where} the shape nuisance {name!r}; keep one")
        ends = np.array(
            [self._histogram(channel, process, systematic.stem + side).values for side in ("Down", "Up")]
        )
        kappas = ends.sum(axis=1) / total
        if not as_they_are:
            if not (kappas > 0).all():
                raise line.error(
                    f"a varied histogram of {where} has no positive sum; drop the nuisance there"
                )
            ends /= kappas[:, None]
            if (np.abs(kappas - 1) >= _LEAST_CHANGE).any():
                down, up = effect[0] * np.log(kappas)
                column.kappas.append((name, down, up))
        column.morphs[name, effect[0]], column.logarithmic = ends * column.template.sum() / total, logarithmic

    def datacard(self, parameters: Parameters, freeze: Sequence[str]) -> Datacard:
        """The arrays, with the parameters that act on anything."""
        columns, statements = self.columns, self.statements
        used = {parameters.meaning(name) for column in columns for name in column.factors}
        used |= {name for column in columns for name, *_ in column.kappas}
        used |= {name for column in columns for name, _ in column.morphs}
        for name in reversed(parameters.formulas):
            used |= set(parameters.arguments(name)) if name in used else set()
        names = [name for name in parameters.known if name in used]
        formulas = [name for name in parameters.formulas if name in used]
        place = {name: k for k, name in enumerate((*names, *formulas))}
        frozen = statements.frozen | self._frozen(freeze, list(parameters.known))
        known = [parameters.known[name] for name in names]
        ends = [
            (p.value, p.value) if name in frozen else (p.low, p.high)
            for name, p in zip(names, known, strict=True)
        ]
        kappas, morphs = np.zeros((2, len(names), len(columns))), []
        for c, column in enumerate(columns):
            for name, down, up in column.kappas:
                kappas[:, place[name], c] += down, up
            if column.morphs:
                owners, scales = zip(*((place[name], scale) for name, scale in column.morphs), strict=True)
                varied = np.stack(list(column.morphs.values()), axis=1)
                morphs.append((c, np.array(owners), np.array(scales), varied, bool(column.logarithmic)))
        factors = [
            (place[parameters.meaning(name)], c)
            for c, column in enumerate(columns)
            for name in column.factors
        ]
        stats = (
            {} if "autoMCStats" in freeze else {name: own[:2] for name, own in statements.mc_stats.items()}
        )
        return Datacard(
            observations=self.observations,
            columns=tuple((column.channel, column.process) for column in columns),
            signals=np.array([column.signal for column in columns]),
            templates=tuple(column.template for column in columns),
            variances=tuple(column.variances for column in columns),
            normalised=np.array([column.channel not in statements.mc_stats for column in columns]),
            names=tuple(names),
            values=np.array([p.value for p in known], float),
            sigmas=np.array([p.sigma for p in known], float),
            sidebands=np.array([p.sideband for p in known], float),
            bounds=np.array(ends, float).reshape(-1, 2).T,
            log_kappas=kappas,
            formulas=tuple(
                (
                    *parameters.formulas[name],
                    tuple(place[argument] for argument in parameters.arguments(name)),
                )
                for name in formulas
            ),
            factors=np.array(factors, np.int64).reshape(-1, 2),
            morphs=tuple(morphs),
            mc_stats=stats,
            notes=tuple(dict.fromkeys(self.notes)),
        )

    def _frozen(self, freeze: Sequence[str], names: list[str]) -> set[str]:
        groups, frozen = {"autoMCStats": [], **self.statements.groups}, set[str]()
        for word in freeze:
            found = groups[word] if word in groups else matches(word, names)
            if not found and word not in groups:
                raise HepgofError(
                    f"there is no nuisance or group {word!r} to freeze; {suggest(word, [*groups, *names])}"
                )
            frozen.update(self.statements.renamed.get(name, name) for name in found)
            frozen.update(s.name for s in self.statements.systematics if word in groups and s.stem in found)
        return frozen

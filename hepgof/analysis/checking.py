"""A trial on the first entries of each sample, which finds mistakes and tells what a run will cost."""

from dataclasses import dataclass

import psutil

from hepgof.analysis.assembly import require_yield
from hepgof.analysis.config import Simulated
from hepgof.analysis.inputs import Inputs
from hepgof.errors import HepgofError
from hepgof.inputs.simulation import MAX_EVENTS
from hepgof.processors.joining import join
from hepgof.processors.pieces import NOMINAL, SEARCH, Chunk, Piece

_TRIAL_ENTRIES = 10_000  # read in a moment, and enough to know an efficiency of 1% to a tenth of itself
_RECOMMENDED = 4  # unbinned methods, at most
# Orders of magnitude for one CPU core, for each event of the reference and each method.
_BASE_BYTES, _BINNED_BYTES, _UNBINNED_BYTES = 7e8, 100, 1300
_ENTRY_SECONDS, _BINNED_TOY_SECONDS, _UNBINNED_TOY_SECONDS = 5e-7, 1e-8, 1e-7


@dataclass(frozen=True)
class Estimate:
    """What a check found, and roughly what the run needs."""

    samples: tuple[str, ...]  # a line about each
    events: int  # in the reference; none where that is a histogram
    bytes: float
    extraction_seconds: float
    toy_seconds: float

    def __str__(self) -> str:
        cost = (
            f"Rough cost on one core: {_duration(self.extraction_seconds)} to extract, "
            f"{_duration(self.toy_seconds)} for the toys, {self.bytes / 1e9:.1f} GB of memory."
        )
        thinned = [f"The reference will be subsampled to {MAX_EVENTS:,} events."] * (self.events > MAX_EVENTS)
        return "\n".join([*self.samples, *thinned, cost])


def check(inputs: Inputs, toys: int, values: bool) -> Estimate:
    """Run every recipe on a little simulation, and on no events of the data.

    Invalid `values` can be left to the full run, which counts them all.
    """
    extraction, sources = inputs.extraction, inputs.sources()
    unbinned = sum(not method.binned for method in inputs.stated_methods)
    unbinned += _RECOMMENDED * inputs.takes_recommended
    _ = inputs.constraints
    trials = []
    for source in sources:
        if files := extraction.survey(source).readable:
            file = max(files, key=lambda file: file.entries)
            stop = min(file.entries, _TRIAL_ENTRIES) if isinstance(source.sample, Simulated) else 0
            trials.append(Chunk(source.label, file.path, file.uuid, file.tree, 0, stop))
    pieces: dict[str, Piece | None] = {}
    extraction.process(sources, trials, lambda chunk, piece: pieces.update({chunk.dataset: piece}))
    lines, events, stored, work = inputs.described(), 0.0, 0.0, 0.0
    for source in sources:
        survey, piece = extraction.survey(source), pieces.get(source.label)
        count = len(survey.readable)
        line = f"{source.label}: {survey.entries:,} entries in {count} file{'s' * (count != 1)}"
        work += survey.entries * (1 + len(source.recipe.changes))
        if piece is not None and (tried := piece.chunk.stop):
            require_yield(extraction.config, source, piece.rows[SEARCH, NOMINAL].weights is not None)
            if values:
                join([piece], f"a trial on {tried:,} entries of {source.label}", extraction.config.policy)
            share = survey.entries / tried
            selected = share * len(piece.rows[SEARCH, NOMINAL].values)  # type: ignore[arg-type]
            line += (
                f", about {selected:,.0f} selected" if selected else f", none of the first {tried:,} selected"
            )
            events += 0 if source.variation or inputs.lone_histogram else selected
            stored += share * sum(
                part.nbytes for rows in piece.rows.values() for part in rows if part is not None
            )
        lines += [line, *survey.notes, *(f"Skipped: {why}" for why, _ in survey.lost.values())]
    if stored > (memory := psutil.virtual_memory().total):
        raise HepgofError(
            f"the selected events would take about {stored / 1e9:.0f} GB and this machine has "
            f"{memory / 1e9:.0f} GB; "
            "use fewer files, columns or shifts"
        )
    used = min(events, MAX_EVENTS)
    return Estimate(
        tuple(lines),
        round(events),
        _BASE_BYTES + 2 * stored + used * (_BINNED_BYTES + unbinned * _UNBINNED_BYTES),
        work * _ENTRY_SECONDS,
        toys * used * (_BINNED_TOY_SECONDS + unbinned * _UNBINNED_TOY_SECONDS),
    )


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.0f} h"

"""A trial on the first entries of each sample, which finds mistakes and tells what memory a run needs."""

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
_RECOMMENDED = 4  # unbinned methods that hold a basis or windows for each event
# Orders of magnitude: of the libraries, of each event of the reference, and of that for each unbinned method.
_BASE_BYTES, _BINNED_BYTES, _UNBINNED_BYTES = 7e8, 100, 1300
_TOY_BYTES = 21  # of each channel's entry in the table of toys, where an unbinned method has about five


@dataclass(frozen=True)
class Estimate:
    """What a check found, and roughly what the run needs."""

    samples: tuple[str, ...]  # a line about each
    events: int  # in the reference; none where that is a histogram
    bytes: float

    def __str__(self) -> str:
        cost = f"The run needs about {self.bytes / 1e9:.1f} GB of memory."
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
    lines, events, stored = inputs.described(), 0.0, 0.0
    for source in sources:
        survey, piece = extraction.survey(source), pieces.get(source.label)
        count = len(survey.readable)
        line = f"{source.label}: {survey.entries:,} entries in {count} file{'s' * (count != 1)}"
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
                part.nbytes
                for (region, _), rows in piece.rows.items()
                for part in rows
                if part is not None and (region != SEARCH or not inputs.only_bins)
            )
        lines += [line, *survey.notes, *(f"Skipped: {why}" for why, _ in survey.lost.values())]
    if stored > (memory := psutil.virtual_memory().total):
        raise HepgofError(
            f"the selected events would take about {stored / 1e9:.0f} GB and this machine has "
            f"{memory / 1e9:.0f} GB; "
            "use fewer files, columns or shifts"
        )
    used = min(events, MAX_EVENTS)
    held = used * (_BINNED_BYTES + unbinned * _UNBINNED_BYTES) + toys * (1 + 5 * unbinned) * _TOY_BYTES
    return Estimate(tuple(lines), round(events), _BASE_BYTES + 2 * stored + held)

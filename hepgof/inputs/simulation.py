"""A reference of events as one weighted table, with what each nuisance does to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.inputs.nuisance import Nuisance
from hepgof.inputs.partners import partners
from hepgof.inputs.reference import Reference
from hepgof.inputs.sample import Sample, join, weights_of
from hepgof.inputs.units import representatives
from hepgof.numerics.neighbourhoods import effective_size
from hepgof.numerics.ordering import ranked, shuffled
from hepgof.numerics.randomness import fixed_stream
from hepgof.progress import step_done
from hepgof.types import Array

MAX_EVENTS = 20_000_000  # a larger reference is subsampled
_FEWEST = 30  # effective events in any weighted reference; fewer do not show how the weights are spread
DATA_PER_EVENT = 50  # expected events for each effective one, at most: the heaviest that the study has


@dataclass(frozen=True, eq=False)
class Side:
    """The simulation at one end of a variation: the nominal's rows with new weights, and other events."""

    weights: Array  # 0 on the rows that `added` replaces
    added: Sample | None = None
    partner: Array | None = None  # for each added event, the nominal row that is the same event, or -1
    process: Array | None = None  # of each added event

    @property
    def total(self) -> float:
        """The yield."""
        return float(self.weights.sum() + (0 if self.added is None else weights_of(self.added).sum()))


@dataclass(frozen=True, eq=False)
class Variation:
    """A change that is not the same for all events."""

    name: str
    at: float
    sides: dict[int, Side]  # by sign, +1 or -1
    exponent: Array | None = None  # where a process is scaled: each row's log ratio at 1σ


@dataclass(frozen=True, eq=False)
class Simulation:
    """Independent events whose weights sum to the expected yield.

    Each process's rows stand together, shuffled in a way that does not depend on the one they came in.
    """

    sample: Sample
    weights: Array
    process: Array  # of each row, as an index of `processes`
    processes: tuple[str, ...]
    expected: float
    norms: tuple[tuple[str, float], ...]  # the nuisances that scale everything
    variations: tuple[Variation, ...]
    notes: tuple[str, ...] = ()


def read_simulation(reference: Reference, thin: bool = False) -> Simulation:
    """Join the processes, scale their weights, pair varied samples with the nominal, and merge repeats.

    A `thin` one is only counted, so it may have few events or none.
    """
    source = reference.source
    parts = {"": source} if isinstance(source, Sample) else {part.name: part.events for part in source}
    scales = {"": 1.0} if isinstance(source, Sample) else {part.name: part.scale for part in source}
    first = next(iter(parts.values()))
    parts = {name: part.aligned(first, f"process {name!r}") for name, part in parts.items()}
    notes = []
    events = sum(map(len, parts.values()))
    kept = min(1.0, MAX_EVENTS / max(events, 1))
    if kept < 1:
        notes.append(f"The reference's {events:,} events were subsampled to about {MAX_EVENTS:,}.")
    full_total = sum(weights_of(part).sum() * scales[name] for name, part in parts.items())
    if not (full_total > 0 or thin):
        raise HepgofError(f"the reference's weights sum to {full_total:.4g}; the total must be positive")
    expected = float(reference.expected or reference.size or full_total)

    def weighted(events: Sample, name: str) -> Sample:
        """A process's nominal or varied events, on the final weight scale."""
        weights = weights_of(events) * (scales[name] * expected / full_total if full_total else scales[name])
        if events.weights is None and len(parts[name]):
            weights *= weights_of(parts[name]).mean()
        return _thinned(Sample(events, weights), kept)

    def others(name: str) -> Array:
        """Some rows of the other processes."""
        rows = [part.values[:: 1 + len(part) // 2000] for key, part in parts.items() if key != name]
        return np.concatenate([first.values[:0], *rows])

    nominal = {
        name: _Process.of(weighted(part, name), others(name), reference.exact) for name, part in parts.items()
    }
    if (merged := sum(len(part.given) - len(part.events) for part in nominal.values())) > 0.01 * events:
        notes.append(
            f"{merged:,} simulated rows repeat another or share its id, so each such group is one event."
        )
    sample = (
        join([part.events for part in nominal.values()])
        if len(nominal) > 1
        else nominal[next(iter(parts))].events
    )
    weights, sizes = weights_of(sample), [len(part.events) for part in nominal.values()]
    process, starts = (
        np.repeat(np.arange(len(sizes)), sizes),
        dict(zip(nominal, np.cumsum([0, *sizes]), strict=False)),
    )

    def side(varied: Sample | Mapping[str, Sample], what: str) -> Side:
        changed, added, paired, owners = weights.copy(), [], [], []
        for name, events in ({"": varied} if isinstance(varied, Sample) else varied).items():
            own, start = nominal[name].side(weighted(events, name)), starts[name]
            changed[start : start + len(own.weights)] = own.weights
            if own.added is not None and own.partner is not None:
                added.append(own.added)
                paired.append(np.where(own.partner < 0, -1, own.partner + start))
                owners.append(np.full(len(own.added), list(parts).index(name)))
        whole = (
            Side(
                changed,
                join(added) if len(added) > 1 else added[0],
                np.concatenate(paired),
                np.concatenate(owners),
            )
            if added
            else Side(changed)
        )
        if not (whole.total > 0 or thin):
            raise HepgofError(f"{what} has a yield of {whole.total:.4g}; a variation must leave some events")
        return whole

    norms, variations = [], []
    for nuisance in reference.nuisances:
        if nuisance.norm is not None:
            scaled = scaled_processes(nuisance, list(parts))[process]
            if scaled.all():
                norms.append((nuisance.name, nuisance.norm))
            else:
                exponent = nuisance.norm * scaled
                sides = {sign: Side(weights * np.exp(sign * exponent)) for sign in (1, -1)}
                variations.append(Variation(nuisance.name, 1.0, sides, exponent))
        if nuisance.has_shape:
            ends = ((1, "up", nuisance.up), (-1, "down", nuisance.down))
            sides = {
                sign: side(varied, f"the {word} variation of {nuisance.name!r}")
                for sign, word, varied in ends
                if varied is not None
            }
            variations.append(Variation(nuisance.name, nuisance.at, sides))
            step_done()
    return Simulation(
        sample, weights, process, tuple(parts), expected, tuple(norms), tuple(variations), tuple(notes)
    )


@dataclass(frozen=True, eq=False)
class _Process:
    """A process's rows as they were given, and the independent events that they make."""

    given: Sample
    events: Sample
    place: Array  # of each given row among the events
    factor: Array  # on its weight there
    others: Array  # some rows of the other processes

    @classmethod
    def of(cls, given: Sample, others: Array, exact: bool = False) -> "_Process":
        """An `exact` prediction has no error that its rows could share."""
        weights = weights_of(given)
        order, rank = ranked(given.values.T)
        if tied := len(given) > 0 and rank[order[-1]] < len(given) - 1:
            order = ranked([rank, weights, *([] if given.ids is None else [given.ids])])[0]
        target, factor = np.arange(len(given)), np.ones(len(given))
        if not exact and (tied or given.ids is not None):
            target, factor = representatives(given.values, weights, given.ids, order, rank, others)
        order = shuffled(given.values, order, rank)
        rows = order[((target == np.arange(len(given))) & (factor > 0))[order]]
        place = np.zeros(len(given), np.intp)
        place[rows] = np.arange(len(rows))
        place = place[target]
        return cls(
            given, Sample(given[rows], np.bincount(place, weights * factor, len(rows))), place, factor, others
        )

    def side(self, varied: Sample) -> Side:
        """These varied events, on the rows of `events`."""
        size, weights = len(self.events), weights_of(varied)
        if np.array_equal(varied.values, self.given.values):
            return Side(np.bincount(self.place, weights * self.factor, size))
        partner = partners(self.given, varied)
        alone, paired = (
            varied[partner < 0],
            np.flatnonzero((partner >= 0) & (self.factor[partner] > 0) if size else []),
        )
        rows = self.place[partner[paired]]
        sums = np.bincount(rows, weights[paired] * self.factor[partner[paired]], size)
        if not len(alone) and all(
            np.array_equal(varied.values[paired[some]], self.events.values[rows[some]])
            for some in (slice(100), slice(None))
        ):
            return Side(sums)
        source = np.full(size, -1)
        source[rows] = paired
        rows, alone = np.flatnonzero(source >= 0), _Process.of(alone, self.others).events
        added = Sample(varied[source[rows]], sums[rows])
        added = join([added, alone]) if len(alone) else added
        return Side(np.zeros(size), added, np.append(rows, np.full(len(alone), -1)))


def require_effective_size(simulation: Simulation, reference: Reference) -> None:
    """Refuse events that are too few to make toys of. A control region only counts its own, so any do."""
    weights, process, names = simulation.weights, simulation.process, simulation.processes
    uneven, expected = np.ptp(weights) > 0, simulation.expected
    if reference.exact or not (uneven or reference.size is None):
        return
    has, needs = effective_size(weights), max(_FEWEST * uneven, expected / DATA_PER_EVENT)
    if has < needs * (1 - 1e-9):
        noisiest = names[int(np.bincount(process, weights**2).argmax())]
        raise HepgofError(
            f"the reference's {len(weights):,} events are worth {has:.1f} effective events, and a "
            f"test of {expected:.0f} expected events needs {np.ceil(needs):.0f}; simulate more"
            + (f", above all of the process {noisiest!r}" if len(names) > 1 else "")
        )


def scaled_processes(nuisance: Nuisance, names: Sequence[str]) -> Array:
    """Which processes a normalisation scales."""
    for name in nuisance.processes or ():
        if name not in names:
            hint = suggest(name, filter(None, names))
            raise HepgofError(f"nuisance {nuisance.name!r} names the unknown process {name!r}; {hint}")
    return np.array([nuisance.processes is None or name in nuisance.processes for name in names])


def _thinned(sample: Sample, kept: float) -> Sample:
    """A random share of the events, with the same total weight on average. Equal rows are kept alike."""
    if kept == 1:
        return sample
    sample = sample[fixed_stream("subsample").random(len(sample)) < kept]
    return Sample(sample, weights_of(sample) / kept)

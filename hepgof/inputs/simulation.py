"""A reference of events as one weighted table, with what each nuisance does to it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.inputs.nuisance import Nuisance
from hepgof.inputs.reference import Reference
from hepgof.inputs.sample import Sample, join, weights_of
from hepgof.numerics.neighbourhoods import effective_size
from hepgof.numerics.randomness import stream
from hepgof.types import Array

MAX_EVENTS = 20_000_000  # a larger reference is subsampled
_FEWEST = 30  # effective events in any weighted reference
_DATA_PER_EVENT = 5  # expected events for each effective one, at most


@dataclass(frozen=True, eq=False)
class Side:
    """The simulation at one end of a variation: the nominal's rows with new weights, and other events."""

    weights: Array  # 0 on the rows that `added` replaces
    added: Sample | None = None
    partner: Array | None = None  # for each added event, the nominal row that is the same event, or -1


@dataclass(frozen=True, eq=False)
class Variation:
    """A change that is not the same for all events."""

    name: str
    at: float
    sides: dict[int, Side]  # by sign, +1 or -1
    exponent: Array | None = None  # where a process is scaled: each row's log ratio at 1σ


@dataclass(frozen=True, eq=False)
class Simulation:
    """Events whose weights sum to the expected yield."""

    sample: Sample
    weights: Array
    expected: float
    norms: tuple[tuple[str, float], ...]  # the nuisances that scale everything
    variations: tuple[Variation, ...]
    notes: tuple[str, ...]


def read_simulation(reference: Reference, seed: int = 0) -> Simulation:
    """Join the processes, scale their weights, and pair each varied sample with its nominal."""
    source = reference.source
    parts = {"": source} if isinstance(source, Sample) else {part.name: part.events for part in source}
    scales = {"": 1.0} if isinstance(source, Sample) else {part.name: part.scale for part in source}
    first = next(iter(parts.values()))
    parts = {name: part.aligned(first, f"process {name!r}") for name, part in parts.items()}
    notes = []
    events = sum(map(len, parts.values()))
    kept = min(1.0, MAX_EVENTS / events)
    if kept < 1:
        notes.append(f"The reference's {events:,} events were subsampled to about {MAX_EVENTS:,}.")
    full_total = sum(weights_of(part).sum() * scales[name] for name, part in parts.items())
    if not full_total > 0:
        raise HepgofError(f"the reference's weights sum to {full_total:.4g}; the total must be positive")
    expected = float(reference.expected or reference.size or full_total)
    scales = {name: scale * expected / full_total for name, scale in scales.items()}

    def weighted(events: Sample, name: str) -> Sample:
        """A process's nominal or varied events, on the final weight scale."""
        weights = weights_of(events) * scales[name]
        if events.weights is None and len(parts[name]):
            weights *= weights_of(parts[name]).mean()
        return _thinned(Sample(events, weights), kept, seed)

    nominal = {name: weighted(part, name) for name, part in parts.items()}
    sample = join(list(nominal.values())) if len(nominal) > 1 else next(iter(nominal.values()))
    weights = weights_of(sample)
    uneven = np.ptp(weights) > 0
    if not reference.exact and (uneven or reference.size is None):
        _require_effective_size(weights, expected, _FEWEST if uneven else 0)
    edges = np.cumsum([0, *map(len, nominal.values())])
    rows = {name: slice(edges[k], edges[k + 1]) for k, name in enumerate(nominal)}

    def side(varied: Sample | Mapping[str, Sample], what: str) -> Side:
        changed, added, partners = weights.copy(), [], []
        for name, events in ({"": varied} if isinstance(varied, Sample) else varied).items():
            events = weighted(events, name)
            if np.array_equal(events.values, nominal[name].values):
                changed[rows[name]] = weights_of(events)
            else:
                changed[rows[name]] = 0
                partner = _partners(nominal[name], events)
                added.append(events)
                partners.append(np.where(partner < 0, -1, partner + rows[name].start))
        total = changed.sum() + sum(weights_of(events).sum() for events in added)
        if not total > 0:
            raise HepgofError(f"{what} has a yield of {total:.4g}; a variation must leave some events")
        return Side(changed, join(added), np.concatenate(partners)) if added else Side(changed)

    norms, variations = [], []
    for nuisance in reference.nuisances:
        if nuisance.norm is not None:
            scaled = _scaled_rows(nuisance, rows, len(sample))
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
    return Simulation(sample, weights, expected, tuple(norms), tuple(variations), tuple(notes))


def _require_effective_size(weights: Array, expected: float, fewest: int) -> None:
    has, needs = effective_size(weights), max(fewest, expected / _DATA_PER_EVENT)
    if has < needs * (1 - 1e-9):
        raise HepgofError(
            f"the reference's {len(weights):,} events are worth {has:.1f} effective events, and a "
            f"test of {expected:.0f} expected events needs {np.ceil(needs):.0f}; simulate more"
        )


def _scaled_rows(nuisance: Nuisance, rows: Mapping[str, slice], count: int) -> Array:
    scaled = np.full(count, nuisance.processes is None)
    for name in nuisance.processes or ():
        if name not in rows:
            hint = suggest(name, filter(None, rows))
            raise HepgofError(f"nuisance {nuisance.name!r} names the unknown process {name!r}; {hint}")
        scaled[rows[name]] = True
    return scaled


def _thinned(sample: Sample, kept: float, seed: int) -> Sample:
    """A random share of the events, with the same total weight on average. Equal rows are kept alike."""
    if kept == 1:
        return sample
    sample = sample[stream(seed, "subsample").random(len(sample)) < kept]
    return Sample(sample, weights_of(sample) / kept)


def _partners(nominal: Sample, varied: Sample) -> Array:
    """The nominal row of each varied event: by id, by a column that is unchanged, or by position.

    Pairs only sharpen the estimate of a variation's noise. False pairs among unordered rows do no harm.
    """
    keys = [(old, new) for old, new in zip(nominal.values.T, varied.values.T, strict=True)]
    if nominal.ids is not None and varied.ids is not None:
        keys = [(nominal.ids, varied.ids)]
    partner = np.full(len(varied), -1)
    for old, new in keys:
        probe = new[:200]
        if len(np.unique(probe)) < 0.9 * len(probe) or np.isin(probe, old[:2000]).mean() < 0.1:
            continue
        _, theirs, ours = np.intersect1d(old, new, return_indices=True)
        if len(ours) > (partner >= 0).sum():
            partner = np.full(len(varied), -1)
            partner[ours] = theirs
        if len(ours) > 0.9 * len(varied):
            break
    ordered = any(
        np.all(np.diff(column) >= 0) and np.ptp(column) > 0 for column in nominal.values.T if len(column)
    )
    if (partner < 0).mean() > 0.5 and len(varied) == len(nominal) and not ordered:
        return np.arange(len(varied))
    return partner

"""A reference as a flat list of regions, with the classes of `split_by`, and which of them are small."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.nuisance import Nuisance
from hepgof.inputs.partners import paired_ids
from hepgof.inputs.reference import Reference
from hepgof.inputs.regions import by_process, in_region, processes_of
from hepgof.inputs.sample import Process, Sample, weights_of
from hepgof.inputs.simulation import DATA_PER_EVENT, read_simulation
from hepgof.numerics.neighbourhoods import effective_size
from hepgof.types import Array

MAX_CLASSES = 10_000  # ATLAS's general search has 704; more are mostly a continuous column given by mistake
_FEWEST = 50  # effective simulated events, below which a search has too few to choose its scales from
# Setting the methods up in a region costs about as much as their toys on 20,000 simulated events. So only
# that many events, or a place among the largest ten, earn a region its own, and time grows with the events.
_LARGEST, _MANY = 10, 20_000


@dataclass(frozen=True, eq=False)
class Part:
    """One region. A `small` one is counted in cells, together with the other small ones."""

    name: str
    reference: Reference
    parent: str  # the region that it is a class of, or its own name; "" for a reference that is split
    small: bool = False


def stated_regions(reference: Reference) -> Mapping[str, Reference]:
    """The regions as the user gave them. A reference that is only split has one, named ""."""
    return reference.source if reference.kind == "regions" else {"": reference}


def parts_of(reference: Reference) -> list[Part]:
    """The classes of every region that is not masked."""
    parts = []
    for parent, region in stated_regions(reference).items():
        if parent not in reference.masked:
            with in_region(parent):
                classes = _classes(region, parent) if region.split_by else {parent: region}
            parts += [Part(name, own, parent) for name, own in classes.items()]
    sizes = {part: _sizes(part.reference) for part in parts if _can_be_counted(part.reference)}
    largest = sorted(sizes, key=lambda part: -sizes[part][1])[:_LARGEST]
    small = {
        part
        for part, (events, effective, expected) in sizes.items()
        if (events < _MANY and part not in largest)
        or part.reference.features == ()
        or _independent(part, events, effective) < max(_fewest(part.reference), expected / DATA_PER_EVENT)
    }
    return [replace(part, small=part in small) for part in parts]


def split(sample: Sample, columns: Sequence[str], parent: str) -> dict[str, Sample]:
    """The events of each class, by its name, in the order of the columns' values."""
    values = sample.values[:, [sample.index(name) for name in columns]]
    for name, column in zip(columns, values.T, strict=True):
        if (column % 1).any():
            raise HepgofError(
                f"split_by needs whole numbers, and {name!r} has {column[column % 1 != 0][0]:g}; "
                "split by a count or a comparison"
            )
    order = np.lexsort(values.T[::-1])
    starts = np.flatnonzero(np.diff(values[order], axis=0, prepend=np.nan).any(axis=1))
    if len(starts) > MAX_CLASSES:
        raise HepgofError(
            f"split_by makes {len(starts):,} classes, and the limit is {MAX_CLASSES:,}; cap the larger counts"
        )
    groups = np.split(order, starts[1:]) if len(order) else []
    return {_name(parent, columns, values[rows[0]]): sample[rows] for rows in groups}


def _name(parent: str, columns: Sequence[str], key: Array) -> str:
    own = ", ".join(f"{name}={int(value)}" for name, value in zip(columns, key, strict=True))
    return f"{parent}: {own}" if parent else own


def _classes(reference: Reference, parent: str) -> dict[str, Reference]:
    """A reference for each simulated class. Where only the shape is tested, they share one free rate."""
    processes, columns = processes_of(reference), reference.split_by
    first = next(iter(processes.values()))[0]
    none = Sample(first[:0], np.empty(0))
    moved = any(
        events.values is not processes[name][0].values
        for nuisance in reference.nuisances
        for varied in (nuisance.up, nuisance.down)
        for name, events in by_process(varied).items()
    )

    def by_class(events: Sample, process: str) -> dict[str, Sample]:
        nominal, scale = processes[process]
        if events.weights is None and len(nominal):
            scale *= weights_of(nominal).mean()
        events, ids = events.aligned(first, f"process {process!r}"), events.ids
        if moved:  # pairs that go by position would not outlast the split
            ids = paired_ids(nominal, events)
        return split(Sample(events, weights_of(events) * scale, ids=ids).released(), columns, parent)

    def end(varied: Any) -> dict[str, dict[str, Sample]] | None:
        return {name: by_class(events, name) for name, events in by_process(varied).items()} or None

    def within(name: str, varied: dict[str, dict[str, Sample]] | None) -> Any:
        own = {process: classes.get(name, none) for process, classes in (varied or {}).items()}
        return own.get("", own or None)

    nominal = {process: by_class(events, process) for process, (events, _) in processes.items()}
    nuisances = [(nuisance, end(nuisance.up), end(nuisance.down)) for nuisance in reference.nuisances]
    if reference.size:
        nuisances.append(
            (Nuisance(f"rate of {parent}" if parent else "rate", norm=1.0, free=True), None, None)
        )
    features = tuple(
        name
        for name in (first.labels if reference.features is None else reference.features)
        if name not in columns
    )
    found = {}
    for name in dict.fromkeys(name for classes in nominal.values() for name in classes):
        source = within(name, nominal)
        found[name] = replace(
            reference,
            source=source if "" in nominal else tuple(Process(*item) for item in source.items()),
            nuisances=tuple(
                replace(n, up=within(name, up), down=within(name, down)) for n, up, down in nuisances
            ),
            expected=None,
            size=None,
            auxiliary=(),
            split_by=(),
            features=features,
            fit_in=None,
            test_in=None,
            masked=(),
        )
    return found


def _independent(part: Part, events: int, effective: float) -> float:
    """The effective events once repeats are merged, which can matter only where they are few."""
    if events >= _MANY or not effective:
        return effective
    with in_region(part.name):
        return effective_size(read_simulation(replace(part.reference, nuisances=()), thin=True).weights)


def _fewest(reference: Reference) -> float:
    """Shapes are learned in at least four functions of each column, and each needs ten events."""
    columns = len(next(iter(processes_of(reference).values()))[0].labels)
    return max(_FEWEST, 10 * (1 + 4 * columns) * any(nuisance.has_shape for nuisance in reference.nuisances))


def _can_be_counted(reference: Reference) -> bool:
    return reference.kind == "events" and reference.size is None


def _sizes(reference: Reference) -> tuple[int, float, float]:
    """The simulated events, how many they are worth, and their yield."""
    weights = np.concatenate(
        [weights_of(events) * scale for events, scale in processes_of(reference).values()]
    )
    return len(weights), effective_size(weights) if weights.sum() > 0 else 0.0, float(weights.sum())

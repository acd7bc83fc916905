"""From the name of a region or a class to what the user stated, for any reference."""

import re
from collections.abc import Mapping
from typing import Any

from hepgof.errors import HepgofError, suggest
from hepgof.inputs.reference import Reference, is_histogram, processes_in
from hepgof.inputs.sample import Sample
from hepgof.model.regions.parts import stated_regions

Window = Mapping[str, tuple[float, float]]


def origin_of(reference: Reference, region: str) -> tuple[str, Window]:
    """The stated region that it is or is a class of, and that class as a window. A histogram's is ""."""
    stated = stated_regions(reference)
    if region in stated:
        return region, {}
    for parent, own in stated.items():
        pattern = ", ".join(f"{re.escape(column)}=(-?[0-9]+)" for column in own.split_by)
        if pattern and (found := re.fullmatch(re.escape(f"{parent}: ") * bool(parent) + pattern, region)):
            values = map(int, found.groups())
            return parent, {name: (n, n + 1) for name, n in zip(own.split_by, values, strict=True)}
    if "" in stated and reference.binned:
        return "", {}
    hint = suggest(region, stated) if any(stated) else "the reference has none of that name"
    raise HepgofError(f"there is no region {region!r}; {hint}")


def by_region(reference: Reference, given: Any, nested: bool = False) -> dict[str, Any]:
    """Data by stated region. If `nested`, columns of them: those of a lone region need not name it."""
    stated = stated_regions(reference)
    named = isinstance(given, Mapping) and "" not in stated
    if named and not (nested and any(not isinstance(own, Mapping) for own in given.values())):
        return {str(name): own for name, own in given.items()}
    if len(stated) > 1:
        raise HepgofError(f"with several regions, give the data and their columns by region: {list(stated)}")
    return dict.fromkeys(stated, given)


def simulated(reference: Reference) -> dict[str, Sample]:
    """Each process's events; none unless the reference is one of events."""
    if reference.kind != "events":
        return {}
    return {part.name: part.events for part in processes_in(reference.source)} or {"": reference.source}


def events_in(reference: Reference, data: Any) -> Sample | None:
    """The data of a stated region with its columns, unless they are bins."""
    if reference.binned or is_histogram(data):
        return None
    if (like := next(iter(simulated(reference).values()), None)) is None:
        return Sample(data)
    return Sample(Sample(data).aligned(like, "the data"), names=like.names)


def columns_in(reference: Reference, region: str) -> list[str]:
    """The simulated columns that vary in a region, its features first."""
    own = stated_regions(reference)[origin_of(reference, region)[0]]
    labels = [name for events in list(simulated(own).values())[:1] for name in events.labels]
    return [name for name in dict.fromkeys([*(own.features or ()), *labels]) if name not in own.split_by]

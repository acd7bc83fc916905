"""The data of several regions: sorted into them, and checked for events that are in two."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from hepgof.errors import HepgofError, suggest
from hepgof.inputs.overlap import shared_events
from hepgof.inputs.reference import Reference, kind_of
from hepgof.inputs.regions import in_region, processes_of, sidebands_of
from hepgof.inputs.sample import Sample
from hepgof.inputs.sorting import refuse_ambiguous
from hepgof.model.auxiliary.measurements import Auxiliary
from hepgof.model.regions.parts import Part, split, stated_regions
from hepgof.types import Array

_SINGLE = 1e-7  # the chance that two values in single precision are equal
_SURE = 4e-3  # of equal rows by chance, times the square of the regions: 0.1% for two


def sort_data(
    data: Any, reference: Reference, parts: Sequence[Part], auxiliary: Auxiliary
) -> tuple[dict[str, Any], dict[str, str]]:
    """Each part's data, and the parent of each class that only the data have."""
    regions = stated_regions(reference)
    given = _by_region(data, reference) if reference.kind == "regions" else {"": data}
    found, events, unknown = {}, {}, dict[str, str]()
    for parent, own in given.items():
        region = regions[parent]
        with in_region(parent):
            refuse_ambiguous(own, region)
            if region.kind != "histogram" and kind_of(own) == "events":
                events[f"the region {parent!r}" if parent else "the tested data"] = own = read_events(
                    own, region
                )
                auxiliary.require_disjoint(own)
            elif region.split_by:
                raise HepgofError("split_by needs the data as events, not as a histogram")
            if not region.split_by:
                found[parent] = own
                continue
            if region.size not in (None, len(own)):
                raise HepgofError(
                    f"the data have {len(own)} events, but the reference has size={region.size}"
                )
            simulated = {part.name: own[:0] for part in parts if part.parent == parent}
            found |= (classes := simulated | split(own, region.split_by, parent))
            unknown |= {name: parent for name in classes if name not in simulated}
    for parent in given:
        for name, sample in sidebands_of(regions[parent]).items():
            events[f"the sideband of {name!r}" + f" in {parent!r}" * bool(parent)] = sample
    _require_disjoint(events)
    return found, unknown


def _by_region(data: Any, reference: Reference) -> dict[str, Any]:
    wanted = [name for name in reference.source if name not in reference.masked]
    if not isinstance(data, Mapping) and len(reference.source) == 1:
        return {wanted[0]: data}
    if not isinstance(data, Mapping):
        raise HepgofError(f"the data must map the regions {wanted} to their events or histograms")
    given = {str(name): own for name, own in data.items()}
    for name in given.keys() - reference.source.keys():
        raise HepgofError(f"the data have the unknown region {name!r}; {suggest(name, reference.source)}")
    if missing := [name for name in wanted if name not in given]:
        raise HepgofError(f"the regions {missing} are missing from the data; give them, or mask them")
    return {name: given[name] for name in wanted}


def read_events(data: Any, region: Reference) -> Sample:
    """Events with a region's columns."""
    if region.kind != "events":
        return Sample(data)
    first = next(iter(processes_of(region).values()))[0]
    if isinstance(data, list | tuple) and not data:
        return Sample(first.values[:0], names=first.names)
    sample = Sample(data).aligned(first, "the data")
    return sample if first.names is None else Sample(sample, names=first.names)


def _require_disjoint(events: Mapping[str, Sample]) -> None:
    """Only regions with a key in common are compared, so that the time does not grow with their pairs."""
    names, samples = list(events), list(events.values())
    if len(names) < 2:
        return
    sizes, by_ids = np.array([len(s) for s in samples], float), all(s.ids is not None for s in samples)
    keys, owners = _keys(samples), np.repeat(np.arange(len(names)), sizes.astype(int))
    order = np.argsort(keys, kind="stable")
    pairs = np.column_stack([owners[order[:-1]], owners[order[1:]]])[np.diff(keys[order]) == 0]
    within = pairs[:, 0] == pairs[:, 1]
    # Among many regions, some rounded rows are equal by chance, about as often as they are within them.
    single = any(s.values.shape[1] == 1 and (s.values == s.values.astype(np.float32)).all() for s in samples)
    rate = 0 if by_ids else 4 * within.sum() / max(sizes @ sizes, 1) + _SINGLE * single
    for first, second in np.unique(pairs[~within], axis=0):
        count = shared_events(samples[first], samples[second])
        if count and special.pdtrc(count - 1, rate * sizes[first] * sizes[second]) * len(names) ** 2 < _SURE:
            raise HepgofError(
                f"{count} data events are in both {names[first]} and {names[second]}, judged by their "
                f"{'ids' if by_ids else 'equal rows'}; make the selections exclusive"
            )


def _keys(samples: Sequence[Sample]) -> Array:
    """The ids or, without them, a mix of the columns that all samples have."""
    if all(sample.ids is not None for sample in samples):
        return np.concatenate([sample.ids for sample in samples])
    common = [name for name in samples[0].labels if all(name in sample.labels for sample in samples)]
    if not common:
        return np.arange(sum(map(len, samples)))
    bits = np.concatenate([np.ascontiguousarray(s.select(common).values) for s in samples]).view(np.uint64)
    return (bits * (2 * np.arange(len(common), dtype=np.uint64) + 1)).sum(axis=1)

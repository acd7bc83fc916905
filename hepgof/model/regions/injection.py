"""A signal or an alternative, put into the toys of the regions that it reaches."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from hepgof.errors import HepgofError, suggest
from hepgof.inputs.histogram import Histogram
from hepgof.inputs.reference import kind_of
from hepgof.inputs.regions import in_region
from hepgof.inputs.sample import Sample, weights_of
from hepgof.model.regions.batch import CombinedBatch
from hepgof.model.regions.data import read_events
from hepgof.model.regions.parts import split, stated_regions
from hepgof.model.regions.small import SMALL
from hepgof.model.views.injection import Injection, Ratio


@dataclass(frozen=True, eq=False)
class RegionalInjection(Injection):
    """The regions share the events as the sums of their sources' weights do."""

    members: Mapping[str, Injection]

    @classmethod
    def of(cls, model: Any, source: Any, events: float, instead: bool) -> "RegionalInjection":
        """From a mapping of regions to their sources or, for a reference that is only split, from events."""
        sources = _by_part(model, source)
        if instead and (missing := [name for name in model.roles if name not in sources]):
            raise HepgofError(f"the alternative has no events in the region {missing[0]!r}; give it some")
        sizes = {name: _size(own) for name, own in sources.items()}
        if not (total := sum(sizes.values())) > 0:
            raise HepgofError("the injected sample has no events in any region; check its selection")
        members = {}
        for name in sources.keys() & model.members.keys():
            with in_region(name):
                if sizes[name] > 0:
                    share = events * sizes[name] / total
                    members[name] = model.members[name].injection(sources[name], share, instead)
        small = [region for region in model.small.regions if sizes.get(region.name, 0) > 0]
        if small:
            cells = {region.name: Histogram(region.sums(sources[region.name]).clip(0)) for region in small}
            share = events * sum(sizes[name] for name in cells) / total
            members[SMALL] = model.members[SMALL].injection(cells, share, instead)
        return cls(events, instead, members)

    def __call__(self, model: Any, batch: CombinedBatch) -> CombinedBatch:
        given = {name: own(model.members[name], batch.drawn(name)) for name, own in self.members.items()}
        return replace(batch, given=given)

    def divergence(self, model: Any, ratio: Ratio | None) -> float | None:
        parts = [own.divergence(model.members[name], None) for name, own in self.members.items()]
        return None if None in parts else sum(filter(None, parts))


def _by_part(model: Any, source: Any) -> dict[str, Any]:
    """The source of each region or class. Events in a class that was never simulated are left out."""
    regions, found = stated_regions(model.reference), dict[str, Any]()
    if "" not in regions and not isinstance(source, Mapping):
        raise HepgofError(f"the injection must map some of the regions {list(regions)} to their sources")
    for name, own in ({"": source} if "" in regions else source).items():
        if name not in regions:
            raise HepgofError(f"the injection names the unknown region {name!r}; {suggest(name, regions)}")
        with in_region(name):
            if regions[name].kind == "events" and kind_of(own) == "events":
                named, stated = regions[name].split_by, regions[name].features or ()
                own = read_events(Sample(own).weighted((*named, *stated), bool(stated)), regions[name])
            found |= split(own, regions[name].split_by, name) if regions[name].split_by else {name: own}
    return {name: own for name, own in found.items() if name in model.roles}


def _size(source: Any) -> float:
    if (kind := kind_of(source)) == "density":
        return 1.0
    return float((Histogram.of(source).values if kind == "histogram" else weights_of(Sample(source))).sum())

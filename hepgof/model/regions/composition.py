"""Each region's processes in bins, as functions of the parameters of all."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from hepgof.inputs.sample import Sample
from hepgof.model.regions.small import SMALL
from hepgof.model.views.composing import in_columns
from hepgof.model.views.composition import Binner, Composition
from hepgof.types import Array


def compositions(model: Any, data: Mapping[str, Any], binner: Binner) -> Iterator[Composition]:
    """Without `data`, which are by member, they are blind."""

    def placed(own: Composition, name: str, place: Array) -> Composition:
        refined = own.refined and partial(_at, own.refined, place)
        own = replace(own, contents=partial(_at, own.contents, place), refined=refined)
        return replace(own.renamed(name), role=model.roles[name].name)

    for name, region in model.regions().items():
        for own in region.model.compositions(data.get(name), partial(_in_region, binner, name)):
            yield placed(own, name, model.places[name])
    references = {part.name: part.reference for part in model.parts}
    for small in model.small.regions:
        name, simulation = small.name, small.simulation
        x = Sample(data[name]).aligned(simulation.sample, "the data").values if data else None
        edges: Binner = partial(_in_region, binner, name) if simulation.expected > 0 else lambda *_: None
        for _, own in in_columns(
            references.get(name, model.reference), simulation, model.small.names, x, edges
        ):
            yield placed(replace(own, size=None), name, model.places[SMALL])


def _in_region(binner: Binner, region: str, _: str, *arguments: Any) -> Array | None:
    return binner(region, *arguments)


def _at(contents: Callable[[Array], Array], place: Array, nu: Array) -> Array:
    return contents(nu[place])

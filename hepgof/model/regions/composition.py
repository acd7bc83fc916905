"""Each region's processes in bins, as functions of the parameters of all."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hepgof.inputs.histogram import Histogram
from hepgof.model.bins.bin_layout import BinLayout
from hepgof.model.regions.small import SMALL
from hepgof.model.views.composition import Binner, Composition
from hepgof.types import Array

_ROLES = {"predicted": "search"}  # for a plot, a region that is tested is a search


def compositions(model: Any, data: Mapping[str, Any], binner: Binner) -> Iterator[Composition]:
    """A small region is one bin. Without `data`, which are by member, they are blind."""

    def placed(own: Composition, name: str, place: Array) -> Composition:
        role = model.roles[name].name
        refined = own.refined and partial(_at, own.refined, place)
        own = replace(own, contents=partial(_at, own.contents, place), refined=refined)
        return replace(own.renamed(name), role=_ROLES.get(role, role))

    for name, region in model.regions().items():
        for own in region.model.compositions(data.get(name), partial(_in_region, binner, name)):
            yield placed(own, name, model.places[name])
    one = BinLayout.of(Histogram(np.zeros(1)))
    for small in model.small.regions:
        parts, count = small.parts, data[SMALL][small.name].sum(keepdims=True) if data else None
        variances = parts.nominal.variances.sum(axis=1, keepdims=True) * (not small.exact)
        own = Composition(one, parts.processes, partial(_summed, parts.contents), variances, count)
        yield placed(own, small.name, model.places[SMALL])


def _in_region(binner: Binner, region: str, _: str, *arguments: Any) -> Array | None:
    return binner(region, *arguments)


def _at(contents: Callable[[Array], Array], place: Array, nu: Array) -> Array:
    return contents(nu[place])


def _summed(contents: Callable[[Array], Array], nu: Array) -> Array:
    return contents(nu).sum(axis=1, keepdims=True)

"""The parameters of all regions, under one fit to the auxiliary measurements."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from hepgof.inputs.nuisance import Nuisance
from hepgof.inputs.reference import Reference
from hepgof.model.auxiliary.measurements import Auxiliary, fit_auxiliary
from hepgof.model.base import Model
from hepgof.model.regions.parts import Part, stated_regions
from hepgof.types import Array


def joint_auxiliary(
    reference: Reference, parts: Sequence[Part], members: Mapping[str, Model]
) -> tuple[Auxiliary, dict[str, Array]]:
    """That fit, and where each member's parameters are in it.

    Nuisances of one name are one parameter. A function's own free parameters belong to its region alone.
    """
    stated = {part.name: {nuisance.name for nuisance in part.reference.nuisances} for part in parts}
    names, starts = {}, dict[str, float]()
    for region, member in members.items():
        own = member.auxiliary
        names[region] = [n if n in stated.get(region, own.names) else f"{region}: {n}" for n in own.names]
        starts |= {n: value for n, value in zip(names[region], own.values, strict=True) if n not in own.names}
    sources = [*(part.reference for part in parts), *stated_regions(reference).values()]
    nuisances = [nuisance for source in sources for nuisance in source.nuisances]
    auxiliary = fit_auxiliary(reference, [*nuisances, *(Nuisance(n, norm=0.0, free=True) for n in starts)])
    index, values = {name: k for k, name in enumerate(auxiliary.names)}, auxiliary.values.copy()
    values[[index[name] for name in starts]] = list(starts.values())
    places = {region: np.array([index[name] for name in own], np.intp) for region, own in names.items()}
    return replace(auxiliary, values=values), places

"""The model for each kind of reference. Each is imported on use, so that a plain χ² starts quickly."""

from functools import partial

from hepgof.inputs.reference import Reference
from hepgof.inputs.regions import roles_of
from hepgof.model.base import Model


def build_model(reference: Reference, seed: int, *, binned: bool = False, reserve: int = 0) -> Model:
    """The model that draws this reference's toys, for methods that are all `binned` or not."""
    if reference.kind == "regions" or reference.split_by:
        from hepgof.model.regions.model import CombinedModel

        return CombinedModel(reference, seed, partial(build_model, binned=binned, reserve=reserve))
    if reference.kind == "histogram":
        from hepgof.model.histograms.model import HistogramModel

        return HistogramModel(reference, seed)
    roles_of(reference, {"": ""})  # refuses any that are stated
    if reference.kind == "density":
        from hepgof.model.density.model import DensityModel

        return DensityModel(reference, seed)
    from hepgof.model.events.model import EventModel

    return EventModel(reference, seed, reserve, exact=reference.exact and binned)

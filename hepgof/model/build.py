"""The model for each kind of reference. Each is imported on use, so that a plain χ² starts quickly."""

from hepgof.inputs.reference import Reference
from hepgof.model.base import Model


def build_model(reference: Reference, seed: int, *, binned: bool = False, reserve: int = 0) -> Model:
    """The model that draws this reference's toys, for methods that are all `binned` or not."""
    if reference.kind == "histogram":
        from hepgof.model.histograms.model import HistogramModel

        return HistogramModel(reference, seed)
    if reference.kind == "density":
        from hepgof.model.density.model import DensityModel

        return DensityModel(reference, seed)
    from hepgof.model.events.model import EventModel

    return EventModel(reference, seed, reserve, exact=reference.exact and binned)
